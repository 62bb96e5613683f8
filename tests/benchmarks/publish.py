"""Makes the table and the chart for docs/performance.md, with a column for each processor.

The figures are kept in published.json. A run's JSON replaces its own processor's column there.
"""

import argparse
import json
import math
import shlex
from pathlib import Path

import jinja2

from tests.benchmarks import text
from tests.benchmarks.rows import ROWS
from tests.benchmarks.scores import mean, overall_goal, scores

PUBLISHED = Path(__file__).with_name("published.json")
LEFT, RIGHT = 170, 660


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.publish", description=__doc__)
    parser.add_argument("json", type=Path, nargs="?", help="a run of the whole table")
    parser.add_argument("--svg", type=Path, help="where to write the chart")
    options = parser.parse_args()
    columns = json.loads(PUBLISHED.read_text(encoding="utf-8"))
    if options.json:
        results = json.loads(options.json.read_text(encoding="utf-8"))
        found = scores(results.get("table", []), "large")
        if not overall_goal(found) or not all(score.mean() for score in found):
            parser.error(f"{options.json} lacks a figure for some kernel or pattern")
        columns[results["machine"]["vectors"]] = column(found, results)
        PUBLISHED.write_text(json.dumps(columns, indent=1) + "\n", encoding="utf-8")
    methods = (f"- **{name}:** {each['method']}" for name, each in columns.items())
    print(markdown(columns), "", *methods, sep="\n")
    if options.svg:
        options.svg.write_text(chart(columns), encoding="utf-8")


def column(found, results):
    """What is kept of a run: each kernel's ratios and best libraries, and how they were got."""
    kernels = {
        score.row.name: {
            "ratios": {pattern: round(ratio, 3) for pattern, ratio in score.ratios().items()},
            "libraries": score.winners(),
        }
        for score in found
    }
    return {"method": method(results), "kernels": kernels}


def method(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    command = shlex.join(["python", "-m", "tests.benchmarks", *results["arguments"]])
    return (
        f"`{command}` at commit {machine['commit']}, on {machine['threads']} "
        f"{machine['processor']} cores that read memory at {machine['bandwidth'] / 1e9:.0f} GB/s, "
        f"with {machine['system']}, Python {machine['python']}, {versions}."
    )


def ratios_of(column, name):
    return list(column["kernels"][name]["ratios"].values())


def overall(column):
    return mean(mean(ratios_of(column, name)) for name in ROWS)


def markdown(columns):
    """Beside each mean are the least and the greatest of its patterns' figures."""

    def cells(column, name):
        ratios = ratios_of(column, name)
        spread = f" ({text.ratio(min(ratios))} to {text.ratio(max(ratios))})" if ratios[1:] else ""
        libraries = ", ".join(column["kernels"][name]["libraries"])
        return [f"**{text.ratio(mean(ratios))}**{spread}", libraries]

    def line(title, pairs):
        return f"| {' | '.join([title, *(cell for pair in pairs for cell in pair)])} |"

    kept = columns.values()
    return "\n".join(
        [
            line("Kernel", ([name, "Best library"] for name in columns)),
            line("---", (["---", "---"] for _ in columns)),
            *(line(row.title, (cells(each, name) for each in kept)) for name, row in ROWS.items()),
            line("**Geometric mean**", ([f"**{text.ratio(overall(each))}**", ""] for each in kept)),
        ]
    )


def chart(columns):
    """Bars grow both ways from parity on a log scale, so a loss looks as large as a win."""
    kept = columns.values()
    groups = [(row.title, [ratios_of(each, name) for each in kept]) for name, row in ROWS.items()]
    groups.append(("Geometric mean", [[overall(each)] for each in kept]))
    values = [0.5, 2, *(value for _, bars in groups for bar in bars for value in bar)]
    low, high = math.floor(math.log2(min(values))), math.ceil(math.log2(max(values)))

    def x(value):
        return round(LEFT + (RIGHT - LEFT) * (math.log2(value) - low) / (high - low), 1)

    source = Path(__file__).with_name("chart.svg.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    ticks = [2.0**power for power in range(low, high + 1)]
    helpers = {"x": x, "mean": mean, "ratio": text.ratio}
    return template.render(names=list(columns), groups=groups, ticks=ticks, right=RIGHT, **helpers)


if __name__ == "__main__":
    main()
