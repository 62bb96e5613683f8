"""Times sparsenb against other libraries. Install them with `pip install -e ".[bench]"`.

Numba needs an older NumPy than sparsenb does. To time it too, run `pip install --target FOLDER
numba`, and put that folder on PYTHONPATH.
"""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path

from tests.benchmarks import text
from tests.benchmarks.processes import in_new_process, set_environment
from tests.benchmarks.rows import ROWS
from tests.benchmarks.scores import CONTESTANTS
from tests.benchmarks.workloads import MATRICES, SIZES

SUITES = ["table", "latency", "wide", "scaling", "memory", "loops"]


def main():
    options = parser().parse_args()
    set_environment()
    machine = in_new_process("machine:describe")
    print(
        f"{machine['processor']}, {machine['threads']} threads, load {machine['load']:.1f}, "
        f"memory read at {machine['bandwidth'] / 1e9:.0f} GB/s, BLAS for {machine['blas'][0]}"
    )
    settings = {name: value for name, value in vars(options).items() if name != "json"}
    results = {"arguments": sys.argv[1:], "options": settings, "machine": machine}
    faults = []
    for name in options.suites:
        suite = import_module(f"{__package__}.suites.{name}")
        records = results[name] = []
        # A suite has defaults of its own, and the command line overrides them.
        defaults = argparse.Namespace(**getattr(suite, "DEFAULTS", {}))
        for record in suite.measure(parser().parse_args(namespace=defaults)):
            records.append(record)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1), encoding="utf-8")
        problems = text.problems(records)
        print("", suite.show(records, machine), *problems, sep="\n")
        faults += [line for line in problems if line.startswith(("! sparsenb", "! tensor"))]
    return 1 if faults else 0


def parser():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument

    def add_list(flags, choices, default=None, **more):
        default = default or list(choices)
        help = (
            f"all, or some of {','.join(choices)} (default: {'all' if default[1:] else default[0]})"
        )
        add(*flags, type=subset_of(choices), default=default, help=help, **more)

    add_list(["suites"], SUITES, ["table"], nargs="?")
    add_list(["-r", "--rows"], ROWS)
    add_list(["-p", "--patterns"], [*MATRICES, "tensor"])
    add_list(["-s", "--sizes"], SIZES, ["large"])
    add_list(["-c", "--contestants"], CONTESTANTS)
    add("-k", "--only", default="", help="runs only the cases whose names hold this text")
    add("--seed", type=int, default=0, help="draws other matrices and spellings")
    add("--scale", type=float, default=1.0, help="multiplies the number of rows")
    add("--respell", action="store_true", help="other names, factor order and brackets")
    add("--rounds", type=int, default=5, help="turns that each contestant takes")
    add("--seconds", type=float, default=0.03, help="the length of a turn (default: 0.03)")
    add("--json", type=Path, help="writes every time to this file")
    return parser


def subset_of(choices):
    def parse(listed):
        names = list(choices) if listed == "all" else listed.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(choices)}")
        return names

    return parse


if __name__ == "__main__":
    sys.exit(main())
