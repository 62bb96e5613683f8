"""Whatever we say about MLIR, `mlir-opt` must confirm."""

import numpy as np
import pytest

import sparsenb as snb
from tests import mlir_notes

SCATTER = "y(i) = A(i,j) * x(j)"


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        (f"A: csc\n{SCATTER}", ["race"]),
        (f"A: csc f32\nx: f32\n{SCATTER}", ["race"]),
        (f"A: csc fill=inf\n{SCATTER}", []),
        (f"A: csc\nx: c128\n{SCATTER}", []),
        ("y(i) = A(j,i) * x(j)", []),
        ("A: csr i32\nt = sum[i,j](-A(i,j))", []),
        ("A: csr\nt = A(i,j)", ["crash"]),
        ("A: csr\nt -= A(i,j)", ["crash"]),
        ("t = A(i,j)", []),
        ("a: compressed\nt -= a(i)", ["subtraction"]),
        ("a: compressed\nt = sum[i](-a(i))", []),
        ("t -= a(i)", []),
        ("A, C: csr\nC(i,j) = 2 * A(i,j)", ["sparse result"]),
    ],
)
def test_notes_on_kernels(source, kinds):
    compilation = snb.kernel(source, strategy="any-storage-outer-loop").explain()
    verdicts = mlir_notes.kernel_verdicts(compilation)
    assert verdicts == [(kind, True) for kind in kinds]


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        ("s = max(s, a[i])", "sequential", "Python's `max`"),
        ("s = np.maximum(s, a[i])", "invalid", "integer max"),
        ("s ^= a[i]", "invalid", "integer xor"),
        ("s ^= a[i * n]", "sequential", "subscript that is not affine"),
        ("s -= a[i]", "sequential", "subtraction"),
    ],
)
def test_notes_on_integer_reductions(step, kind, words):
    source = f"def f(a, n):\n s = a[0]\n for i in range(n):\n  {step}\n return s"
    compilation = snb.loops(source, parallel_reductions=True).explain(np.arange(9), 3)
    assert mlir_notes.nest_verdicts(compilation) == [(kind, True)]
    assert words in next(d.reason for d in compilation.decisions if d.topic == "mlir")


@pytest.mark.parametrize(
    ("random_case", "count", "kinds"),
    [
        (mlir_notes.random_kernel_case, 40, {"race", "crash"}),
        (mlir_notes.random_nest_case, 25, {"sequential", "invalid"}),
    ],
)
def test_notes_on_random_programs(random_case, count, kinds):
    confirmed, refuted = mlir_notes.check(random_case, count, seed=3)
    assert not refuted and kinds <= set(confirmed)
