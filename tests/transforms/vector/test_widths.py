"""Nests that are compiled for a class of dense widths, on every target."""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.target import TARGETS
from sparsenb.compiler.pipeline import Stages
from sparsenb.support.widths import PERIOD, WIDEST, width_class
from tests.kernels import dense, interpreted

EVERY = bool(os.environ.get("SPARSENB_WIDTHS"))  # tries each kernel at far more widths
rng = np.random.default_rng(0)
A = rng.permuted(np.arange(7) < np.array([[0], [1], [3], [6]]), axis=1) * rng.integers(1, 5, (4, 7))

# For each kernel, NumPy's result. Small integers add up exactly in any order.
KERNELS = {
    "Y(i,k) = A(i,j) * X(j,k)": lambda U, X: A @ X,
    "Y(j,k) = A(i,j) * U(i,k)": lambda U, X: A.T @ U,
    "S(i,j) = A(i,j) * U(i,k) * X(j,k)": lambda U, X: A * (U @ X.T),
    "A: coo\nY(i,k) = A(i,j) * X(j,k)": lambda U, X: A @ X,
    "S(i,j) = A(i,j) * argmax[k](U(i,k) * X(j,k))": lambda U, X: A * (U[:, None] * X).argmax(2),
    "y(i) = sum[k](abs(sum[j](A(i,j) * X(j,k))) * k)": lambda U, X: (
        abs(A @ X) @ np.arange(X.shape[1])
    ),
    "Y(i,k) = where(U(i,k) > 0, sum[j](A(i,j) * X(j,k)), k)": lambda U, X: np.where(
        U > 0, A @ X, np.arange(X.shape[1])
    ),
}


def inputs_of(kernel, width, dtype):
    U, X = (rng.integers(-3, 4, (rows, width)).astype(dtype) for rows in A.shape)
    given = {"A": sparse.csr_array(A.astype(dtype)), "U": U, "X": X}
    return {name: given[name] for name in kernel.program.inputs}, U, X


def test_each_width_lies_in_its_class():
    for extent in range(1, WIDEST + 1):
        least, most, repeats = width_class(extent)
        assert least <= (least + (extent - least) % PERIOD if repeats else extent) <= most
    assert width_class(0) is width_class(WIDEST + 1) is None


@pytest.mark.parametrize(("number", "cpu"), list(enumerate(TARGETS)))
@pytest.mark.parametrize(("turn", "source"), list(enumerate(KERNELS)))
def test_every_target_gives_numpys_values(turn, source, number, cpu):
    def on_target(part):
        settings = replace(part.stages.settings, target=TARGETS[cpu])
        return Stages(part.stages.source, settings).vectorized

    kernel, some = snb.kernel(source), [3, 7, 10, 21, 35, 38, 77]
    for width in range(1, 80) if EVERY else [some[(turn + 2 * number) % len(some)]]:
        inputs, U, X = inputs_of(kernel, width, "f4" if (width + number) % 2 else "f8")
        result = interpreted(kernel, on_target, inputs)
        np.testing.assert_array_equal(dense(result), KERNELS[source](U, X), err_msg=f"{width}")


@pytest.mark.parametrize("source", KERNELS if EVERY else list(KERNELS)[:3:2])
def test_a_kernel_that_is_called_often_follows_a_change_of_width(source):
    kernel = snb.kernel(source)
    for width in range(1, 140) if EVERY else [12, 12, 12, 9, 13, 1, 1, 1, 44, 44, 44, 73, 10]:
        inputs, U, X = inputs_of(kernel, width, "f8")
        np.testing.assert_array_equal(dense(kernel(**inputs)), KERNELS[source](U, X))


def test_widths_in_one_class_share_their_code():
    kernel = snb.kernel("Y(i,k) = A(i,j) * X(j,k)")
    found = [kernel.explain(**inputs_of(kernel, width, "f8")[0]) for width in (9, 12, 13)]
    nine, twelve, thirteen = (compilation.parts[0].stages for compilation in found)
    assert nine is twelve is not thirteen
    assert any("a width of 9 to 12" in decision.reason for decision in found[0].decisions)


def test_an_infinity_in_a_repeated_lane_is_added_once():
    U, X = np.ones((4, 7)), np.ones((7, 7))
    X[:, 3] = np.inf
    S = snb.kernel("S(i,j) = A(i,j) * U(i,k) * X(j,k)")(A=sparse.csr_array(A * 1.0), U=U, X=X)
    assert np.isposinf(S.data).all()


def test_a_large_dense_nest_follows_its_short_rows():
    kernel = snb.kernel("y(i) = X(i,j) * x(j)")
    for shape in [(9, 3)] * 3 + [(9000, 3)] * 3 + [(9000, 2), (9, 2), (9000, 70)]:
        X, x = np.arange(np.prod(shape) * 1.0).reshape(shape), np.arange(shape[1]) + 1.0
        np.testing.assert_array_equal(kernel(X=X, x=x), X @ x)
        reasons = "".join(decision.reason for decision in kernel.explain(X=X, x=x).decisions)
        assert (f"a width of {shape[1]}" in reasons) == (shape in [(9000, 3), (9000, 2)])
