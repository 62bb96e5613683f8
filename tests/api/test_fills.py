"""A format that names no fill keeps the one that a tensor has, through every conversion."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense

ROADS = sparse.csr_array([[0, 5.0, 9, 0], [0, 0, 1, 0], [0, 0, 0, 0], [2, 0, 0, 0]])
DISTANCES = np.where(ROADS.toarray() != 0, ROADS.toarray(), np.inf)
START = np.array([0, np.inf, np.inf, np.inf])
RELAXED = np.minimum(START, (START[:, None] + DISTANCES).min(axis=0))
RELAX = "d(j) min= d(i) + W(i,j)"
FORMATS = ["dense", "csr", "csc", "dcsr", "dcsc", "coo", "bsr(2,2)", "csr crd=8"]
FORMATS += ["(i, j) -> (j: compressed, i: dense)"]


@pytest.mark.parametrize("fill", [np.inf, -np.inf, np.nan, 1, 2j])
def test_a_tensor_keeps_its_fill_through_any_two_formats(fill):
    array = np.where(ROADS.toarray() != 0, ROADS.toarray() + 1, fill)
    start = snb.Tensor(array, f"csr fill={fill}")
    for first, second in itertools.product(FORMATS, repeat=2):
        halfway = pickle.loads(pickle.dumps(snb.Tensor(start, first)))
        end = snb.Tensor(halfway, second)
        np.testing.assert_equal((end.to_numpy(), end.fill), (array, fill))
        assert (
            snb.Tensor(end, "csr").nnz == 4 or "dense" in first + second or "bsr" in first + second
        )


@pytest.mark.parametrize("format", FORMATS)
def test_a_declaration_keeps_the_operands_fill(format):
    W, kernel = snb.Tensor(ROADS, "csr fill=inf"), snb.kernel(f"W: {format}\n{RELAX}")
    for _ in range(4):  # later calls take the fast entry
        assert np.array_equal(kernel(W=W, d=START), RELAXED)
    assert kernel(W=ROADS, d=START).tolist() == [0, 5, 9, 0]


@pytest.mark.parametrize("format", FORMATS)
def test_an_override_keeps_the_sources_fill(format):
    kernel = snb.kernel(f"W: csr fill=inf\n{RELAX}").replace(formats={"W": format})
    assert np.array_equal(kernel(W=ROADS, d=START), RELAXED)


@pytest.mark.parametrize("format", ["csc fill=0", "dense fill=0", "csr fill = 0"])
def test_a_fill_that_is_named_wins(format):
    W = snb.Tensor(ROADS, "csr fill=inf")
    assert np.array_equal(snb.Tensor(W, format).to_numpy(), ROADS.toarray())
    kernel = snb.kernel("W: csr fill=inf\nt = W(i,j)", formats={"W": format})
    assert kernel(W=W) == ROADS.sum()


@pytest.mark.parametrize(
    "source, formats",
    [
        ("D: csc\nD(i,j) = min[k](W(i,k) + W(k,j))", {}),
        ("D: csr fill=inf\nD(i,j) = min[k](W(i,k) + W(k,j))", {"D": "coo"}),
    ],
)
def test_a_result_keeps_the_fill_that_its_operands_pass_on(source, formats):
    D = snb.kernel(source, formats=formats)(W=snb.Tensor(ROADS, "csr fill=inf"))
    expected = (DISTANCES[:, :, None] + DISTANCES).min(axis=1)
    assert np.array_equal(dense(D), expected)
    assert (D.fill, D.nnz) == (np.inf, np.isfinite(expected).sum())


def test_an_update_keeps_its_targets_fill():
    W = snb.Tensor(ROADS, "csr fill=inf")
    result = snb.kernel("W: csc\nW(i,j) += x(i)")(W=W, x=np.ones(4))
    assert (result.format, result.nnz) == ("csc fill=inf", 4)
    assert np.array_equal(dense(result), DISTANCES + 1)


@pytest.mark.parametrize("formats", [{"W": "csc"}, {"W": "coo f64"}, {"W": "f32"}, {"d": "dense"}])
def test_replacing_formats_keeps_a_fill_that_the_old_ones_named(formats):
    kernel = snb.kernel("y(j) = min[i](d(i) + W(i,j))", formats={"W": "csr fill=inf"})
    inputs = {"W": sparse.csr_array([[0, 5.0], [0, 0]]), "d": np.array([0, np.inf])}
    assert kernel.replace(formats=formats)(**inputs).tolist() == [np.inf, 5]
    assert kernel.replace(formats={"W": "csc fill=0"})(**inputs).tolist() == [0, 5]
