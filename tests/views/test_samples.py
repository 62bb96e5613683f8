import numpy as np
import pytest

import sparsenb as snb
from sparsenb.samples.inputs import sample_inputs
from sparsenb.storage.packing import coordinates_of, to_dense
from tests.kernels import cases

AWKWARD = [
    "y(i) = x(2*i+k) * w(k)",
    "y(i) = x(i-k+2) * w(k)",
    "y(i) = x(4-i)",
    "n: int\ny(i) = x(n-i) * b(i)",
    "A: csr\nsource: int\ny(j) = A(source,j) + A(9,j)",
    "A: csr\nd(i) = A(i,i)",
    "A: bsr(2,3)\nB: bsr(4,2)\nC(i,j) = A(i,k) * B(k,j)",
    "x: dense 100\nt(i) = x(i+1) - x(i)\ny(i) = t(i) * b(i)",
    "b: dense 20\nt(i) = x(i+1) - x(i)\ny(i) = t(i) * b(i)",
    "t(i) = a(i) * 2\ny(i) = t(i+10)",
    "x(i) = x(i+1)\ny(i) = x(i) + b(i)",
    "y: dense 11\ny(i) = x(i+k) * w(k)",
    "x: dense 4\ny(i) = x(i+k) * w(k)",
    "A, B: dcsr 4000000000000000000x4000000000000000000\nC(i,j) = A(i,j) * B(i,j)",
    "W: csr fill=inf f32\nd(i) = min[j](W(i,j) + e(j))",
    "A: csr crd=8 pos=8 bool\nx: c64\ny(i) += alpha * A(i,j) * x(j)",
    "y(i) += 1",
    "T: csf\ns = T(a,b,c,d,e,f,g,h,i,j,k,l)",
    "A: (i, j) -> (j: dense, i: dense)\nB(i,j) = A(i,j) + A(j,i)",
]


@pytest.mark.parametrize("source", AWKWARD)
def test_samples_fit_the_program(source):
    kernel = snb.kernel(source)
    inputs = sample_inputs(kernel.program)
    assert kernel.explain(**inputs).loops
    for name, value in inputs.items():
        declared = kernel.program.declaration(name)
        assert declared.shape is None or value.shape == declared.shape
        if declared.format and declared.format.is_sparse:
            assert value.format == declared.format and value.values.size


@pytest.mark.parametrize(
    "source",
    [
        "y(i) = l(l(i)) + x(3 * p(i) - 1)",
        "K: csr [n, n]\nK(node(e,a), node(e,b)) = Ke(e,a,b)",
        "let s(label(i)) = x(i)\ny(c) = s(c) / w(c)",
        "A: csr\ny(i) = x(argmax[j](A(i,j))) * x((i + 1) % m)",
    ],
)
def test_sample_index_arrays_stay_inside_what_they_select(source):
    kernel = snb.kernel(source)
    assert np.any(kernel(**sample_inputs(kernel.program)).sum())


def test_samples_fit_every_case():
    for case in cases("kernels"):
        kernel = snb.kernel(case["kernel"], formats=case["formats"])
        assert kernel.explain(**sample_inputs(kernel.program)).statements


def test_every_lattice_point_has_an_entry():
    program = snb.kernel("a, b, c: compressed\ny(i) = a(i) + b(i) + c(i)").program
    stored = np.array([to_dense(value) != 0 for value in sample_inputs(program).values()])
    assert len({tuple(column) for column in stored.T}) == 8


def test_a_matrix_has_an_empty_row_and_is_the_same_each_time():
    program = snb.kernel("A: csr\ny(i) = A(i,j) * x(j)").program
    first, second = (to_dense(sample_inputs(program)["A"]) for _ in range(2))
    assert np.array_equal(first, second) and not first.any(axis=1).all()


def test_entries_of_huge_tensors_meet():
    inputs = sample_inputs(snb.kernel(AWKWARD[13]).program)
    a, b = (set(zip(*coordinates_of(inputs[name])[0])) for name in "AB")
    assert a & b and a - b and b - a


@pytest.mark.parametrize("layout", ["csr", "(i,j)->(i: compressed, j: dense)", "bsr(2,2)"])
@pytest.mark.parametrize("typed", ["i32 fill=inf", "i64 fill=nan", "i32 fill=0.5", "bool fill=2"])
def test_a_fill_that_the_type_cannot_hold_is_refused(layout, typed):
    kernel = snb.kernel(f"A: {layout} {typed}\ny(i) = A(i,j) * x(j)")
    with pytest.raises(snb.SparseError, match="Cannot use `A`. The type .* cannot hold the fill"):
        kernel.explore()
