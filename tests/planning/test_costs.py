"""Plans follow the data's sizes, in classes, and machine code is shared where the loops are."""

import os
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.execution.binding import bind
from tests.kernels import dense

rng = np.random.default_rng(0)


def matrix(rows, columns, each):
    at = np.repeat(np.arange(rows), each), rng.integers(0, columns, rows * each)
    return sparse.csr_array((rng.uniform(0.5, 1.5, rows * each), at), shape=(rows, columns))


def steps(kernel, inputs):
    """The steps that the last statement is planned in. Nothing is compiled."""
    (*_, sized), _ = kernel._dispatcher.executor.plan(
        bind(kernel.program, stored_inputs(inputs)), {}
    )
    return sized.plan.steps


def test_a_graph_layer_multiplies_on_the_narrow_side():
    kernel, A = snb.kernel("H(i,f) = A(i,j) * X(j,k) * W(k,f)"), matrix(2000, 2000, 40)
    first_sums = []
    for inputs, outputs in (200, 8), (8, 200):
        X, W = rng.random((2000, inputs)), rng.random((inputs, outputs))
        plan = str(steps(kernel, {"A": A, "X": X, "W": W})[0])
        first_sums.append("+= X(j,k) * W(k,f)" in plan)
    assert first_sums == [True, False]


def test_a_small_convolution_passes_over_its_result_once():
    kernel = snb.kernel("v(i,j) = D(i+k,j+l) * w(k,l)")
    (nest,) = steps(kernel, {"D": np.ones((1000, 1000)), "w": np.ones((3, 3))})
    assert list(map(str, nest.loops)) == ["i", "j"]


@pytest.mark.parametrize("picks", [700, 1500, 5000])
def test_picking_columns_transposes_nothing(picks):
    inputs = {"A": matrix(5000, 5000, 12), "c": rng.integers(0, 5000, picks)}
    *_, last = steps(snb.kernel("Z(i,q) = A(i, c(q))"), inputs)
    assert str(last.loops[0]) == "i"


def test_drifting_sizes_share_one_machine_code():
    kernel = snb.kernel("drift(i) = A(i,j) * x(j)")
    stages = set()
    for size, each in (5, 2), (100, 3), (100, 40), (3000, 1), (70_000, 2):
        A, x = matrix(size, size, each), rng.random(size)
        for _ in range(3):
            np.testing.assert_allclose(kernel(A=A, x=x), A @ x)
        stages.add(id(kernel.explain(A=A, x=x).parts[0].stages))
    assert len(stages) == len(kernel._dispatcher.fast_entries) == 1


def test_bits_do_not_depend_on_earlier_calls():
    source = "y(i,l) = B(i,j) * C(j,k) * D(k,l)"
    shapes = {"wide": (70, 4, 300, 4), "narrow": (4, 300, 4, 70)}
    operands = {
        name: {n: rng.random(sizes[at : at + 2]) for at, n in enumerate("BCD")}
        for name, sizes in shapes.items()
    }
    kernel = snb.kernel(source)
    assert str(kernel.explain(**operands["wide"]).plan) != str(
        kernel.explain(**operands["narrow"]).plan
    )
    first = kernel(**operands["narrow"])
    for _ in range(3):
        kernel(**operands["wide"])
    np.testing.assert_array_equal(kernel(**operands["narrow"]), first)


def chain(length, turned=()):
    """The product of so many matrices, of which those in `turned` are stored transposed."""
    links = list(enumerate(pairwise("ijklmnopq"[: length + 1])))
    factors = (f"M{n}({b},{a})" if n in turned else f"M{n}({a},{b})" for n, (a, b) in links)
    return f"Z(i,{links[-1][1][1]}) = {' * '.join(factors)}"


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPARSENB_CHAINS", "2"))))
def test_a_random_chain_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    length = 3 + seed * 2 % 5
    sizes, turned = rng.choice([2, 9, 70, 300], length + 1), rng.choice(length, 1)
    arrays, inputs = [], {}
    for n, shape in enumerate(pairwise(sizes)):
        arrays.append(rng.random(shape) * (rng.random(shape) < rng.choice([0.02, 0.2, 1])))
        form = rng.choice([np.ascontiguousarray, sparse.csr_array, sparse.csc_array])
        inputs[f"M{n}"] = form(arrays[n].T if n in turned else arrays[n])
    result = snb.kernel(chain(length, turned))(**inputs)
    np.testing.assert_allclose(dense(result), np.linalg.multi_dot(arrays))


def test_a_long_chain_is_multiplied_outwards_from_its_narrowest_index():
    sizes = 500, 500, 500, 500, 2, 500, 500
    inputs = {f"M{n}": np.ones(shape) for n, shape in enumerate(pairwise(sizes))}
    *temporaries, _ = steps(snb.kernel(chain(6)), inputs)
    assert ["m" in map(str, step.target.indices) for step in temporaries] == [True] * 4


@pytest.mark.parametrize("half", [1, 20, 100])
def test_a_triple_product_is_two_products_of_rows(half):
    offsets = range(-half, half + 1)
    band = sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(3000, 3000)).tocsr()
    nests = steps(snb.kernel(chain(3)), {f"M{n}": band for n in range(3)})
    assert [(nest.assembly.mode, len(nest.loops)) for nest in nests] == [("workspace", 3)] * 2


def test_an_infinity_times_an_empty_row_is_still_no_term():
    A, B = sparse.csr_array([[np.inf, 2.0], [0, 1]]), sparse.csr_array([[0, 0], [3.0, 4]])
    result = snb.kernel("y(i) = A(i,j) * B(j,k) * x(k)")(A=A, B=B, x=np.ones(2))
    np.testing.assert_array_equal(result, [14, 7])


VERTICES = 500_000


@pytest.fixture(scope="module")
def graph():
    return snb.Tensor(matrix(VERTICES, VERTICES, 2))


@pytest.mark.parametrize(
    "step, expected",
    [
        ("any[i](stored(f(i)) & stored(A(i,j))) & (w(j) < 0.5)", lambda y, w: (y > 0) & (w < 0.5)),
        ("sum[i](f(i) * A(i,j)) * (w(j) < 0.5)", lambda y, w: y * (w < 0.5)),
        ("f(i) * A(i,j) * w(j)", lambda y, w: y * w),
    ],
)
def test_a_small_frontier_makes_no_array_as_long_as_the_graph(graph, step, expected):
    at, w = np.unique(rng.integers(0, VERTICES, 50)), rng.random(VERTICES)
    f = snb.Tensor.from_coordinates([at], w[at], (VERTICES,))
    kernel, inputs = snb.kernel(f"g: compressed\ng(j) = {step}"), {"A": graph, "f": f, "w": w}
    kernel(**inputs)
    tracemalloc.start()
    result = kernel(**inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(dense(result), expected(w[at] @ graph.to_scipy()[at], w))
    assert peak < VERTICES
    assert max(nest.entries for nest in steps(kernel, inputs)) < VERTICES / 100


def test_a_small_frontier_checks_only_its_own_rows_of_a_scipy_graph(graph):
    A, at = graph.to_scipy().copy(), np.array([3, 70_000])
    f = snb.Tensor.from_coordinates([at], [1.0, 2.0], (VERTICES,))
    kernel = snb.kernel("g: compressed\ng(j) = f(i) * A(i,j) ** 2")
    own = slice(*A.indptr[3:5])
    for change in [None, A.indices[own][::-1].copy(), [9, 9]]:  # sorted, unsorted, repeated
        A.indices[own] = A.indices[own] if change is None else change
        for _ in range(3):
            expected = [1, 2] @ A[at].toarray() ** 2
            np.testing.assert_allclose(dense(kernel(f=f, A=A)), expected)
    for bad in -1, VERTICES:
        A.indices[own] = 5, bad
        with pytest.raises(snb.SparseError, match="malformed"):
            kernel(f=f, A=A)
    A.indices[own], A.indices[-1] = (5, 6), -1
    assert snb.kernel("h: compressed\nh(j) = f(i) * A(i,j)")(f=f, A=A).nnz == 4


@pytest.mark.parametrize("scales", [(1e200, 1e200, 1e-250), (1e-200, 1e-200, 1e250)])
def test_a_long_product_still_notices_extreme_values(scales):
    A, B, x = rng.random((3, 70, 70))
    kernel = snb.kernel("Z(i,l) = a(i,j) * b(j,k) * c(k,l)")
    assert steps(kernel, {"a": A, "b": B, "c": x})[-1].modest
    for first, second, third in scales[::-1], (scales[0], scales[2], scales[1]):
        result = kernel(a=A * first, b=B * second, c=x * third)
        np.testing.assert_allclose(result, A @ B @ x * (first * second * third))


def test_a_later_statement_knows_that_a_frontier_is_small(graph):
    kernel = snb.kernel("g, h: compressed\ng(j) = f(i) * A(i,j)\nh(k) = g(j) * A(j,k)")
    f = snb.Tensor.from_coordinates([[7]], [1.0], (VERTICES,))
    nests = steps(kernel, {"f": f, "A": graph})
    assert [nest.assembly.mode for nest in nests] == ["unordered"]
