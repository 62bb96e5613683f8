import os
from random import Random

import pytest

import sparsenb as snb
from sparsenb.samples.inputs import sample_inputs
from tests.kernels import cases
from tests.mlir_sparsifier import NAMED, disagreements, random_kernel, run_batch
from tests.random_kernels.generator import draw_case
from tests.views.test_samples import AWKWARD

KERNELS = int(os.environ.get("SPARSENB_KERNELS", 25))
MLIR_STAGES = ("linalg", "scf", "parallel", "lowered", "vectorized", "cfg")
UNUSUAL = [
    "A: (i, j) -> (i mod 2: dense, j: compressed, i floordiv 2: compressed)\ny(i) = A(i,j)",
    "A: bsr(1,3)\ny(i) = A(i,j)",
    "A: coo\nn = sum[i,j](where(stored(A(i,j)), i * j, 0))",
    "a: i8\nα(ι) = a(ι) ** 3 // 2 * β(mod)",
    "s = 2",
]


def linalg(source, **options):
    kernel = snb.kernel(source, **options)
    return kernel.explain(**sample_inputs(kernel.program)).text("linalg")


def assert_accepted(modules):
    done = run_batch(list(dict.fromkeys(modules)))
    assert done.returncode == 0, done.stderr[:4000]


def test_matvec_is_one_generic():
    text = linalg("A: csr pos=32 crd=16\ny(i) = A(i,j) * x(j)")
    assert "(i, j) -> (i : dense, j : compressed), posWidth = 32, crdWidth = 16" in text
    assert text.count("linalg.generic") == 1 and '["parallel", "reduction"]' in text


def test_the_plan_that_runs_is_printed():
    text = linalg("A: csr\ny(i) = b(i) + A(i,j) * x(j)")
    assert text.count("linalg.generic") == 1 and "outs(%b : " in text
    chain = "A, B: csr\ny(i) = A(i,j) * B(j,k) * x(k)"
    assert "// sum_k(j) += B(j,k) * x(k)" in linalg(chain)
    assert "// y(i) += A(i,j) * B(j,k) * x(k)" in linalg(chain, strategy="none")


def test_mlir_accepts_random_kernels():
    def text(case):
        try:
            kernel = case.kernel()
            names = kernel.program.inputs + kernel.program.updated
            return kernel.explain(**{n: v for n, v in case.inputs.items() if n in names}).text(
                "linalg"
            )
        except snb.SparseError:
            return None

    texts = list(filter(None, map(text, map(draw_case, range(KERNELS)))))
    assert len(texts) > KERNELS / 2
    assert_accepted(texts)


def test_an_update_writes_into_its_target():
    kernel = snb.kernel("A: csr\ny(i) += A(i,j)")
    text = kernel.explain(**sample_inputs(kernel.program), y=[1.0] * 6).text("linalg")
    assert "outs(%y : " in text and "linalg.fill" not in text


@pytest.mark.parametrize(
    ("source", "expected", "count"),
    [
        ("y(i) = b(i) + tanh(sum[j](A(i,j))) * max[k](B(i,k))", "linalg.generic", 3),
        ("A: csr\nB: csc\nC(i,j) = A(i,j) + B(i,j)", "sparse_tensor.convert", 1),
        ("A: csr\nB(i,j) = where(i > j, A(i,j), 0)", "linalg.index", 2),
        ("W: csr fill=inf\nd(i) = min[j](W(i,j))", 'sparsenb.fill = "inf"', 1),
        ("s = sum[i](x(2*i))", "%shape = tensor.empty", 1),
        ("y(i) = x(i) + x(i+1)", "tensor.extract_slice", 1),
    ],
)
def test_what_a_kernel_needs_is_printed(source, expected, count):
    assert linalg(source).count(expected) == count


def test_mlir_accepts_unusual_kernels():
    assert_accepted(map(linalg, AWKWARD + UNUSUAL))


def test_mlir_accepts_every_stage():
    """Strategies that make the same parallel loops agree on the later stages too."""
    compilations = (
        snb.kernel(case["kernel"], formats=case["formats"], strategy=strategy).explain()
        for case in cases("skeletons") + cases("kernels")
        for strategy in ("auto", *NAMED)
    )
    distinct = {compilation.text("parallel"): compilation for compilation in compilations}
    assert_accepted(c.text(stage) for c in distinct.values() for stage in MLIR_STAGES)


@pytest.mark.parametrize("strategy", NAMED)
def test_mlir_makes_the_same_loops(strategy):
    random = Random(strategy)
    kernels = [(case["kernel"], case["formats"]) for case in cases("skeletons")]
    kernels += [random_kernel(random) for _ in range(12)]
    compared, differing = disagreements(kernels, strategy)
    assert compared > 60 and not differing
