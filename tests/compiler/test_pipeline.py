"""Each pass fires on an example, and keeps its values.

The interpreter runs the IR, so every target is tested whatever this machine's processor is.
"""

import copy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.target import TARGETS
from sparsenb.compiler import pipeline
from sparsenb.compiler.pipeline import PIPELINE, Pass, Stage, Unit
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.verifier import VerificationError
from sparsenb.support.hardware import Tuning
from tests.kernels import dense, interpreted
from tests.loop_nests import python_function

PASSES = [step for step in PIPELINE if isinstance(step, Pass)]
WIDEST = TARGETS["x86-64-v4"]

rng = np.random.default_rng(0)
# Small integers add up exactly in any order. The rows' lengths lie around every unrolled count.
LENGTHS = np.array([[0], [1], [3], [4], [7], [9], [17], [35]])
A = rng.permuted(np.arange(36) < LENGTHS, axis=1) * rng.integers(1, 5, (8, 36)).astype(float)
B = rng.integers(0, 3, (36, 6)).astype(float)
DENSE = {
    name: rng.integers(-3, 4, shape).astype(float)
    for name, shape in {"x": 36, "u": 8, "X": (36, 11), "U": (8, 11), "D": (8, 36)}.items()
}

DENSE["V"] = DENSE["X"][:, :1].copy()
DENSE["T"] = DENSE["X"][:, :6].reshape(36, 2, 3)

SPMV, SCATTER = "y(i) = A(i,j) * x(j)", "y(j) = A(i,j) * u(i)"
SPMM, SDDMM = "Y(i,k) = A(i,j) * X(j,k)", "S(i,j) = A(i,j) * U(i,k) * X(j,k)"
SPGEMM, SCALE, GEMV = "Z(i,k) = A(i,j) * B(j,k)", "S(i,j) = A(i,j) * 2", "y(i) = D(i,j) * x(j)"
SUM, PRODUCT = "S(i,j) = A(i,j) + C(i,j)", "S(i,j) = A(i,j) * C(i,j)"
MASKED = "y(i) = sum[k](M(i,k) * abs(sum[j](A(i,j) * C(k,j))))"
COLUMN = "Y(i,k) = A(i,j) * V(j,k)"
LOWER = "S(i,j) = where(i > j, A(i,j), 0)"
LISTED = "A: coo\nY(i,k) = A(i,j) * X(j,k)"
ARGMAX = "y(i) = argmax[j](D(i,j))"
RING = "x: pad=wrap\ny(i) = x(i-2) - x(i+23)"
PADDED, SHIFTED = "x: pad=0\ny(i) = x(i-2)", "S(i,j) = A(i,j) + D(i,j)"
REFLECTED = "y(i) = sum[j](((i == j) - 2 * x(i) * x(j)) * x(j))"
GEMM = "Y(i,k) = D(i,j) * X(j,k)"
BAND, BLOCKS = "S(i,j) = D(i,j) * (abs(i - j) <= 1)", "Y(i,h,k) = A(i,j) * T(j,h,k)"
HEADS = "Y(i,h,k) = h + sum[j](A(i,j) * T(j,h,k))"
EXPECTED = {
    BAND: np.triu(np.tril(DENSE["D"], 1), -1),
    BLOCKS: np.tensordot(A, DENSE["T"], 1),
    HEADS: np.tensordot(A, DENSE["T"], 1) + np.arange(2)[:, None],
    LISTED: A @ DENSE["X"],
    LOWER: np.tril(A, -1),
    RING: np.roll(DENSE["x"], 2) - np.roll(DENSE["x"], -23),
    PADDED: np.pad(DENSE["x"], 2)[:36],
    SHIFTED: A + DENSE["D"],
    REFLECTED: DENSE["x"] * (1 - 2 * DENSE["x"] @ DENSE["x"]),
    GEMM: DENSE["D"] @ DENSE["X"],
    COLUMN: A @ DENSE["V"],
    ARGMAX: DENSE["D"].argmax(axis=1),
    MASKED: ((1 + A[:, :8]) * (A @ A[::-1].T)).sum(axis=1),
    SUM: A + A[::-1],
    PRODUCT: A * A[::-1],
    SPMV: A @ DENSE["x"],
    SCATTER: DENSE["u"] @ A,
    SPMM: A @ DENSE["X"],
    SDDMM: A * (DENSE["U"] @ DENSE["X"].T),
    SPGEMM: A @ B,
    SCALE: 2 * A,
    GEMV: DENSE["D"] @ DENSE["x"],
}
NEST = """
def f(a, b, k):
    for i in range(5):
        for j in range(7):
            unused = a[i, j] / 3
            b[i, j] = a[i + 1, j] + k * k * k
"""
PREFIX = "def f(a, b, k):\n  for j in range(k, 7):\n    b[k, j] = b[k, j - 1] + a[k, j]"
TOTAL = "def f(a, s):\n  for i in range(len(a)):\n    s += a[i]\n  return s"

# For each pass, its examples: a source, and an opcode that the pass makes more or less common.
EXAMPLES = {
    "simplify-emitted": [(SPGEMM, "fewer load")],
    "remove-dead-arithmetic": [(NEST, "fewer div")],
    "apply-strategy": [(SPMV, "more parallel"), (SCATTER, "more worker")],
    "parallelize": [(NEST, "more parallel")],
    "check-overflow": [(NEST, "more assert")],
    "check-subscripts": [(NEST, "more assert")],
    "simplify-checked": [(NEST, "fewer load")],
    "fuse-bands": [(NEST, "fewer parallel")],
    "widen-totals": [(TOTAL, "more cast")],
    "specialize-widths": [(COLUMN, "fewer for")],
    "cut-between-runs": [(LISTED, "more while")],
    "look-up-rows": [(MASKED, "more worker")],
    "replay-rows": [(SUM, "more worker"), (SPGEMM, "more masked_load")],
    "outline": [(SPMV, "more launch"), (NEST, "more launch")],
    "parallel-to-for": [(SPMV, "fewer parallel"), (NEST, "fewer parallel")],
    "simplify-lowered": [(SPMV, "fewer shr")],
    "carry-recurrences": [(PREFIX, "more if")],
    "collapse-loops": [(BLOCKS, "fewer for")],
    "write-backgrounds": [(SHIFTED, "more for")],
    "speculate": [(REFLECTED, "more store")],
    "cut-at-wraps": [(RING, "more while")],
    "split-off-interiors": [(PADDED, "more for")],
    "write-out-bands": [(BAND, "more store")],
    "jam-narrow-rows": [(HEADS, "more store")],
    "jam-dense-nests": [(GEMM, "more mul")],
    "search-by-blocks": [(ARGMAX, "more for")],
    "coalesce-loops": [(SCALE, "fewer for")],
    "appends-to-merges": [(LOWER, "more merge")],
    "prefetch": [(SPMV, "more prefetch"), (SPMM, "more prefetch"), (SPGEMM, "more prefetch")],
    "find-stretches": [(SPGEMM, "more for")],
    "unroll-and-jam": [(SDDMM, "more mul")],
    "simplify-transformed": [(SDDMM, "fewer load")],
    "vectorize": [(SPMV, "more assemble"), (NEST, "more masked_store"), (SUM, "more compress")],
    "simplify-vectorized": [(SDDMM, "fewer broadcast")],
    "hoist-vector-loads": [(SDDMM, "more if")],
    "unroll": [(SCATTER, "more store")],
    "lower-merges": [(PRODUCT, "fewer merge")],
    "lower-places": [(ARGMAX, "fewer argmax")],
    "to-blocks": [(SPMV, "more branch"), (NEST, "more branch")],
}


def run_passes(part, passes, target):
    units = [Unit(part.stages.source)]
    may_replay = any(step.name == "replay-rows" for step in passes[-1:])  # it hides later passes
    settings = replace(part.stages.settings, target=target, may_replay=may_replay)
    for step in passes:
        units = pipeline.run_pass(step, units, settings)
    return units


def check(source, passes, target=WIDEST):
    """Compares the IR after these passes with NumPy or Python, and returns it."""
    if source in (NEST, PREFIX):
        ours = [DENSE["U"], np.zeros((5, 7)), 3]
        (part,) = snb.loops(source).explain(*ours).parts
        theirs, units = copy.deepcopy(ours), run_passes(part, passes, target)
        python_function(source)(*theirs)
        interpret([unit.function for unit in units], *ours, threads=3)
        np.testing.assert_array_equal(ours[1], theirs[1])
        return units
    if source == TOTAL:
        arguments = DENSE["x"].astype("f4"), np.float32(2)
        (part,) = snb.loops(source, parallel_reductions=True).explain(*arguments).parts
        units = run_passes(part, passes, target)
        assert DENSE["x"].sum() + 2 in interpret([unit.function for unit in units], *arguments)
        return units

    def functions(part):
        units.extend(made := run_passes(part, passes, target))
        return [unit.function for unit in made]

    units, kernel = [], snb.kernel(source)
    given = {"A": sparse.csr_array(A), "B": sparse.csr_array(B), **DENSE}
    given |= {"C": sparse.csr_array(A[::-1]), "M": sparse.csr_array(1 + A[:, :8])}
    result = interpreted(kernel, functions, {name: given[name] for name in kernel.program.inputs})
    np.testing.assert_array_equal(dense(result), EXPECTED[source])
    return units


def opcodes(units):
    return Counter(op.name for unit in units for op in unit.function.walk())


def up_to(stage):
    return [step for step in PIPELINE[: PIPELINE.index(Stage(stage))] if step in PASSES]


@pytest.mark.parametrize("step", PASSES, ids=lambda step: step.name)
def test_each_pass_fires_and_keeps_the_values(step):
    earlier = PASSES[: PASSES.index(step)]
    target = TARGETS["x86-64-v3"] if step.name == "look-up-rows" else WIDEST
    for source, change in EXAMPLES[step.name]:
        direction, opcode = change.split()
        before = opcodes(check(source, earlier, target))[opcode]
        after = opcodes(check(source, [*earlier, step], target))[opcode]
        assert after > before if direction == "more" else after < before, source


@pytest.mark.parametrize("cpu", TARGETS)
@pytest.mark.parametrize("source", [SPMV, SPMM, SDDMM, SCALE, GEMV])
def test_each_target_runs_loops_on_its_own_lanes(source, cpu):
    units = check(source, up_to("vectorized"), TARGETS[cpu])
    decisions = [decision for unit in units for decision in unit.decisions]
    lanes = 4 if source == SPMV else TARGETS[cpu].vector_bits // 64  # gathers have one width
    assert any(f"on {lanes} vector lanes" in decision.reason for decision in decisions)
    is_jammed = any(decision.outcome == "jammed" for decision in decisions)
    assert is_jammed == (source == SDDMM and cpu == "x86-64-v4")


@pytest.mark.parametrize(
    ("source", "array", "figure"),
    [
        (SPMV, "A.values", "stream_distance"),
        (SPMM, "X", "dense_row_distance"),
        (SDDMM, "U", "outer_row_distance"),
        (SPGEMM, "B.crd1", "sparse_row_distance"),
    ],
)
def test_prefetches_go_as_far_ahead_as_the_target_says(source, array, figure):
    passes = PASSES[: [step.name for step in PASSES].index("prefetch") + 1]
    units = check(source, passes, replace(WIDEST, tuning=Tuning(**{figure: 1234})))
    ops = [op for unit in units for op in unit.function.walk()]
    assert array in {op.operands[0].name for op in ops if op.name == "prefetch"}
    assert any(op.name in ("add", "min") and op.operands[1].constant == 1234 for op in ops)


@pytest.mark.parametrize("source", [SPMV, SCATTER, SDDMM])
def test_other_tuning_figures_give_the_same_values(source):
    tuning = Tuning(jam_factor=2, unroll_factor=2, unroll_min_trips=3, accumulators=2)
    check(source, PASSES, replace(WIDEST, tuning=replace(tuning, gather_min_trips=4)))


def test_a_pass_that_breaks_the_ir_is_named():
    def misspell(function, settings):
        (copied,) = pipeline.run_pass(PASSES[0], [Unit(function)], settings)
        next(op for op in copied.function.walk() if op.name == "for").attrs["dens"] = True
        return copied.function

    with pytest.raises(VerificationError, match="After the pass misspell: .* `dens`"):
        check(SPMV, [Pass("misspell", misspell)])
