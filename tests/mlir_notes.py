"""Has mlir-opt confirm what we say about MLIR, on random kernels and loop nests.

The suite makes a short run. For a long one: python -m tests.mlir_notes COUNT [SEED]
"""

import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np

import sparsenb as snb
from sparsenb.samples.inputs import sample_inputs
from tests.helpers import require_program
from tests.mlir_sparsifier import FORMATS, NAMED, skeleton_of, with_races
from tests.pyloops.random_functions import RandomFunction

KINDS = {
    "lose updates": "race",
    "crashes": "crash",
    "subtraction in the reduce block": "subtraction",
    "sparse result on one thread": "sparse result",
    "leaves this loop sequential": "sequential",
    "verifier rejects": "invalid",
}
_LOOP = re.compile(r"\b(?:affine|scf)\.(for|parallel|while)\b")


def claims(compilation):
    """Each decision that speaks of MLIR, with its kind. A kind that is not known is an error."""
    for decision in compilation.decisions:
        if decision.topic == "mlir" or "MLIR" in decision.reason:
            (kind,) = (kind for words, kind in KINDS.items() if words in decision.reason)
            yield kind, decision


def mlir_opt(text, *options):
    command = [require_program("mlir-opt-22"), "--mlir-disable-threading", *options]
    quietly = {"LLVM_DISABLE_SYMBOLIZATION": "1"}  # or a crash takes seconds
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", env=quietly)


def kernel_verdicts(compilation):
    """For each claim, its kind and whether MLIR's sparsifier bears it out on the `linalg` stage."""
    if not (made := list(claims(compilation))):
        return []

    def sparsify(strategy):
        option = f"--sparsification=parallelization-strategy={strategy}"
        return mlir_opt(compilation.text("linalg"), "--sparse-reinterpret-map", option)

    done = sparsify(compilation.options.strategy)
    theirs = skeleton_of(done.stdout)
    racing = {decision.subject for kind, decision in made if kind == "race"}
    racing_parts = [p for p in compilation.parts if any(d.subject in racing for d in p.decisions)]

    def has_loops_of(part):
        alone = replace(compilation, parts=[part])
        return f" {with_races(alone)} " in f" {theirs} "

    holds = {
        "race": lambda: all(map(has_loops_of, racing_parts)),
        "crash": lambda: done.returncode < 0 and sparsify("none").returncode == 0,
        "subtraction": lambda: re.search(r"scf\.reduce\(.*\n.*\n.*\.sub", done.stdout),
        "sparse result": lambda: not _inserts_in_parallel(done.stdout),
    }
    return [(kind, bool(holds[kind]())) for kind, _ in made]


def _inserts_in_parallel(text):
    bodies = re.finditer(r"^( *)(?:\S+ = )?scf\.parallel .*\n((?:\1 .*\n)*)", text, re.MULTILINE)
    return any(re.search(r"tensor\.(insert|compress|expand)", body[2]) for body in bodies)


def nest_verdicts(compilation):
    """The same for `affine-parallelize`, with reductions, on the `affine` stage."""
    if not (made := list(claims(compilation))):
        return []
    listing = compilation.listing("affine")
    options = "--affine-parallelize=parallel-reductions", "--mlir-print-ir-after-failure"
    done = mlir_opt(listing.text, *options)
    is_invalid = "cannot match reduction attribute" in done.stderr
    output = done.stderr.partition("IR Dump After")[2] if is_invalid else done.stdout
    labels = [line.op.label for line in listing.lines if _LOOP.search(line.code)]
    kinds = dict(zip(labels, _LOOP.findall(output), strict=True))
    holds = {
        "sequential": lambda label: kinds[label] == "for",
        "invalid": lambda label: kinds[label] == "parallel" and is_invalid,
    }
    return [(kind, holds[kind](decision.subject)) for kind, decision in made]


def random_kernel(rng):
    """Mostly sums of products, and now and then whatever MLIR might treat differently."""
    indices = list("ijk"[: rng.choice([1, 2, 2, 2, 3])])
    names, formats = iter("ABCDEFGHJKLMNPQRSTUV"), {}
    dtype = rng.choice(["", "", "", "", " f32", " i32", " i8", " u8", " c128", " bool"])

    def sometimes(usual, *unusual):
        return rng.choice(unusual) if rng.random() < 0.12 else usual

    def access(subscripts):
        name, choices = next(names), FORMATS[len(subscripts)]
        odd = ["bsr(2,2)", "csr pos=32 crd=16"] if len(subscripts) == 2 else choices
        formats[name] = sometimes(rng.choice(choices), *odd) + sometimes(dtype, " f32", " i64")
        is_whole = re.search(r" ([iu]\d+|bool)$", formats[name])
        formats[name] += sometimes("", " fill=1", "" if is_whole else " fill=inf", "")
        first = subscripts[0]
        first = sometimes(first, first, f"{first}+1", f"2*{first}", "0", subscripts[-1])
        return f"{name}({','.join([first, *subscripts[1:]])})"

    def factor(subscripts):
        functions = "-{}", "abs({})", "exp({})", "sin({})", "({} + 1)", "{} ** 2", "2 * {}"
        functions += "{} / 3", "({} > 0)", "max({}, 0)", "where(i > 0, {}, 0)", "c * {}", "i * {}"
        return sometimes("{}", *functions).format(access(subscripts))

    def term():
        groups = [rng.sample(indices, len(indices))]
        groups += [rng.sample(indices, rng.randint(1, len(indices))) for _ in "ab"]
        first = rng.choice([0, 0, 0, 1])
        return " * ".join(map(factor, groups[first : rng.randint(first + 1, 3)]))

    value = term() + rng.choice(["", "", "", " + {}", " - {}"]).format(term())
    used = [index for index in indices if re.search(rf"\b{index}\b", value)]
    free = rng.sample(used, rng.randint(0, max(0, len(used) - 1)))
    if summed := ",".join(index for index in used if index not in free):
        forms = "sum[{}]({})", "sum[{}](-({}))", "max[{}]({})", "prod[{}]({})", "-sum[{}]({})"
        forms += "2 * sum[{}]({})", "sqrt(sum[{}]({}))", "any[{}]({})", "1 + sum[{}]({})"
        value = rng.choice(["{1}"] * 9 + [forms[0]] * 6 + list(forms)).format(summed, value)
    if free:
        formats["X"] = sometimes("dense", *FORMATS[len(free)]) + sometimes("", " f32", " f64")
    target = f"X({','.join(free)})" if free else "X"
    update = sometimes(rng.choice(["=", "=", "+=", "-="]), "*=", "max=")
    options = sometimes({}, {"order": used[::-1]}, {"tile": {"i": 2}}, {"order": used})
    source = f"{target} {update} {value}"
    formats = {name: format for name, format in formats.items() if f"{name}(" in source}
    return source, {"formats": formats, "strategy": rng.choice(NAMED[1:]), **options}


def random_reduction(rng):
    """A loop nest that accumulates, in one of the ways that people write."""
    index = rng.choice(
        ["i"] * 5 + ["2 * i + 1", "i // 2", "b[i]", "i * m", "n - 1 - i", "b[0] + i"]
    )
    term = rng.choice(["a[{}]"] * 4 + ["a[{}] * c[i]", "i", "-a[{}]", "a[{}] // m"]).format(index)
    forms = ["s += {}", "s -= {}", "s ^= {}", "s |= {}", "s *= {}", "s = s + {} + c[i]"]
    forms += ["s = max(s, {})", "s = min({}, s)", "s = np.maximum(s, {})", "s = np.minimum({}, s)"]
    forms += ["c[i] = {}", "if c[i] > 0: s += {}", "if {0} > s: s = {0}", "t += {}", "t ^= {}"]
    body = [rng.choice(forms).format(term) for _ in range(rng.choice([1, 1, 1, 2]))]
    ranges = ["n"] * 5 + ["len(a)", "1, n, 2", "n, 0, -1", "0, n, m", "b[0], b[1]", "n * m", "1"]
    loops = [f"for i in range({rng.choice(ranges)}):"]
    if rng.random() < 0.3:
        loops.insert(rng.randint(0, 1), f"for j in range({rng.choice(ranges)}):")
    lines = [" " * depth + line for depth, line in enumerate(loops)]
    lines += [" " * len(loops) + line for line in body]
    start = f"s, t = {rng.choice(['0', '0', 'a[0]', '0.0'])}, 0"
    return "\n ".join(["def f(a, b, c, n, m):", start, *lines, "return s, t"])


def random_kernel_case(rng):
    source, options = random_kernel(rng)
    kernel = snb.kernel(source, **options)
    supplied = {}
    if re.match(r"X (.|max)= ", source) and rng.random() < 0.5:
        supplied = {"X": 1.0}
    elif re.match(r"X\(\w\) (.|max)= ", source) and rng.random() < 0.5:
        supplied = {"X": np.ones(6)}
    inputs = sample_inputs(kernel.program) | supplied if supplied else {}
    return (source, options, list(supplied)), kernel_verdicts(kernel.explain(**inputs))


def random_nest_case(rng):
    if rng.random() < 0.3:
        function = RandomFunction(rng.getrandbits(32))
        source, arguments = function.source, function.arguments(0)
    else:
        data = np.ones(9, rng.choice(["i8", "i8", "i4", "u2", "f8", "f4", "?"]))
        source, arguments = random_reduction(rng), (data, np.arange(9), data.copy(), 3, 1)
    compilation = snb.loops(source, parallel_reductions=True).explain(*arguments)
    return (source, arguments[0].dtype), nest_verdicts(compilation)


def check(random_case, count, seed):
    """Counts the claims that MLIR confirms, by kind, and lists the cases where it does not."""
    rng, confirmed, refuted = Random(seed), Counter(), []
    for _ in range(count):
        try:
            case, verdicts = random_case(rng)
        except snb.SparseError:
            continue  # such as a bitwise operator on floats
        confirmed.update(kind for kind, holds in verdicts if holds)
        if false := {kind for kind, holds in verdicts if not holds}:
            refuted.append((false, case))
    return confirmed, refuted


if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:], 1][:2])
    failures = 0
    for random_case in (random_kernel_case, random_nest_case):
        confirmed, refuted = check(random_case, count, seed)
        summary = f"{len(refuted)} refuted; confirmed: {dict(confirmed)}"
        print(*refuted, summary, sep="\n", flush=True)
        failures += len(refuted)
    sys.exit(failures > 0)
