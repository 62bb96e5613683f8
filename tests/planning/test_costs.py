"""Plans follow the data's sizes, in classes, and machine code is shared where the loops are."""

import numpy as np
from scipy import sparse

import sparsenb as snb

rng = np.random.default_rng(0)


def matrix(rows, columns, each):
    at = np.repeat(np.arange(rows), each), rng.integers(0, columns, rows * each)
    return sparse.csr_array((rng.uniform(0.5, 1.5, rows * each), at), shape=(rows, columns))


def test_a_graph_layer_multiplies_on_the_narrow_side():
    kernel, A = snb.kernel("H(i,f) = A(i,j) * X(j,k) * W(k,f)"), matrix(2000, 2000, 40)
    first_sums = []
    for inputs, outputs in (200, 8), (8, 200):
        X, W = rng.random((2000, inputs)), rng.random((inputs, outputs))
        plan = str(kernel.explain(A=A, X=X, W=W).plan)
        first_sums.append("+= X(j,k) * W(k,f)" in plan)
    assert first_sums == [True, False]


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
