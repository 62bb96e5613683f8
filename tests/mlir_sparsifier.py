"""Runs MLIR's own sparsifier on the `linalg` stage, and reads its loops back."""

import itertools
import re
import subprocess

import sparsenb as snb
from sparsenb.compiler.linalg.generics import generics_of
from sparsenb.compiler.linalg.printer import print_linalg
from sparsenb.notation.tree import Guard
from sparsenb.notation.types import apply, cast
from sparsenb.planning.plan import Assign, Nest
from sparsenb.planning.rewrites.regrouping import share_sums
from tests.helpers import require_program

NAMED = (
    "none",
    "dense-outer-loop",
    "any-storage-outer-loop",
    "dense-any-loop",
    "any-storage-any-loop",
)
_SPLIT = "// -----\n"

FORMATS = {
    1: ["dense", "compressed", "(i) -> (i: dense)"],
    2: ["dense", "csr", "csc", "dcsr", "dcsc", "coo", "(i, j) -> (i: compressed, j: dense)"],
    3: [
        "dense",
        "csf",
        "coo",
        "(i, j, k) -> (i: dense, j: compressed, k: compressed)",
        "(i, j, k) -> (k: compressed, i: dense, j: compressed)",
    ],
}


def run_batch(modules, *passes):
    return subprocess.run(
        [require_program("mlir-opt-22"), "--split-input-file", "--mlir-disable-threading", *passes],
        input=_SPLIT.join(modules),
        capture_output=True,
        encoding="utf-8",
    )


def transformed(modules, *passes):
    """Each module after the passes: empty if MLIR refuses it, and None if MLIR crashes."""
    done = run_batch(modules, *passes)
    if done.returncode in (0, 1):
        return done.stdout.split(_SPLIT) if modules else []
    if len(modules) == 1:
        return [None]
    half = len(modules) // 2
    return transformed(modules[:half], *passes) + transformed(modules[half:], *passes)


def sparsified(modules, strategy):
    option = f"--sparsification=parallelization-strategy={strategy}"
    return transformed(modules, "--sparse-reinterpret-map", option)


def scheduled(modules):
    """With each generic's loops in their final order. The last pass only loads a dialect."""
    passes = "--sparse-reinterpret-map", "--empty-tensor-to-alloc-tensor"
    return transformed(modules, *passes, "--mlir-print-local-scope")


def as_written(plan):
    """The plan as one assignment, with no loop order and no conversion."""
    is_subtracted = plan.statement.update == "sub"
    value = share_sums(apply("neg", plan.expression)) if is_subtracted else plan.expression
    return plan.with_steps({Nest(Assign(plan.result, cast(value, plan.result.dtype))): 0.0})


def without_conversions(kernel, compilation):
    """The `linalg` stage, leaving it to MLIR to find its own transposes."""
    return print_linalg(kernel.program, list(map(as_written, compilation.plans))).text


def skeleton_of(text):
    """MLIR marks the loops that come from a generic. The others are housekeeping."""
    open_loops = [(-1, "", [])]
    for line in text.splitlines():
        code, indent = line.strip(), len(line) - len(line.lstrip())
        if found := re.search(r"\bscf\.(for|while|parallel) ", code):
            open_loops.append((indent, found[1] + "+reduce" * (" init (" in code), []))
        elif indent == open_loops[-1][0] and code.startswith("}") and not code.endswith("{"):
            _, kind, inner = open_loops.pop()
            if "Emitted from" in code:
                open_loops[-1][2].append(f"{kind}({' '.join(inner)})" if inner else kind)
    return " ".join(open_loops[0][2])


def order_of(text, plan):
    """The loop order of a `scheduled` module, with None where only a transposed operand tells."""
    generic = generics_of(as_written(plan))[-1]
    line = next(line for line in text.splitlines() if "linalg.generic" in line)
    maps = re.findall(r"affine_map<\(.*?\) -> \((.*?)\)>", line.split("iterator_types")[0])
    names = re.findall(r"%\w+", line.split("=", 1)[1])
    moved = set(re.findall(r"(%\w+) = sparse_tensor.convert", text))
    views = re.findall(r"(%\w+) = sparse_tensor.reinterpret_map (%\w+)", text)
    moved |= {view for view, source in views if source in moved}
    operands = [*(a for a in generic.body.accesses if a.subscripts), generic.target]
    order = [None] * len(generic.indices)
    for access, name, results in zip(operands, names, maps):
        if name not in moved:
            levels = access.subscripts if access.format.plain else [s for _, s in access.levels]
            for subscript, loop in zip(levels, re.findall(r"d(\d+)", results)):
                order[int(loop)] = subscript.plain and subscript.plain.name
    return order


def random_kernel(rng):
    """A product, or a sum of products over the same indices, with random formats."""
    indices = list("ijkl"[: rng.choice([1, 2, 2, 3, 3, 3, 4])])
    names, formats = iter("ABCDEFGHJKLMN"), {}

    def access(name, subscripts, dense_share):
        choices = FORMATS.get(len(subscripts))
        if choices:
            formats[name] = "dense" if rng.random() < dense_share else rng.choice(choices)
        return f"{name}({','.join(subscripts)})" if subscripts else name

    def product():
        factors = []
        while set(itertools.chain(*factors)) != set(indices) or rng.random() < 0.2:
            factors.append(rng.sample(indices, rng.randint(1, min(3, len(indices)))))
            factors = factors[-3:]
        return " * ".join(access(next(names), factor, 0.25) for factor in factors)

    value = " + ".join(product() for _ in range(rng.choice([1, 1, 1, 2])))
    target = access("X", rng.sample(indices, rng.randint(0, min(3, len(indices)))), 0.65)
    return f"{target} = {value}", formats


def is_comparable(compilation):
    """Leaves out where we differ on purpose, or where MLIR is known to crash.

    We never transpose into a dense level below the first, which could store what was absent. And
    a sparse result of a dense expression keeps only what differs from its fill.
    """
    (plan,), place = compilation.plans, compilation.loop_order.index
    inputs = (access for access in plan.expression.accesses if not access.format.plain)
    pads = any(
        any(not level.is_sparse for level in access.format.levels[1:])
        and (order := [str(subscript.plain) for _, subscript in access.levels])
        != sorted(order, key=place)
        for access in inputs
    )
    filters = any(isinstance(part.nest.assignment.value, Guard) for part in compilation.parts)
    crashes = any("crashes" in decision.reason for decision in _notes(compilation))
    return not (pads or filters or crashes)


def with_races(compilation):
    """Our skeleton, with the loops made parallel of which we say that MLIR would race."""
    racing = {decision.subject for decision in _notes(compilation) if decision.evidence}
    kinds = ("parallel" if loop.label in racing else loop.kind for loop in compilation.loops)
    return re.sub(r"[a-z+]+", lambda _: next(kinds), compilation.skeleton)


def _notes(compilation):
    return [d for d in compilation.decisions if d.topic == "mlir"]


def disagreements(kernels, strategy):
    """Compares (source, formats) pairs. Returns how many MLIR sparsified, and those that differ."""
    compiled = [snb.kernel(source, formats=f, strategy=strategy) for source, f in kernels]
    pairs = [(without_conversions(k, c), c) for k in compiled if is_comparable(c := k.explain())]
    pairs = [(module, compilation) for module, compilation in pairs if "#sparse_tensor" in module]
    modules, compared, differing = [module for module, _ in pairs], 0, []
    outputs = zip(pairs, scheduled(modules), sparsified(modules, strategy), strict=True)
    for (module, compilation), ordered, loops in outputs:
        if not loops or "= linalg.generic" in loops:
            continue  # MLIR crashed, or gave up
        compared += 1
        order = order_of(ordered, compilation.plans[0])
        theirs = skeleton_of(loops), [i or ours for i, ours in zip(order, compilation.loop_order)]
        if theirs != (ours := (with_races(compilation), list(compilation.loop_order))):
            differing.append((module, theirs, ours))
    return compared, differing
