"""The benchmarks' kernels on other processors than this one."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.target import TARGETS, host_target
from sparsenb.execution.operands import ordering, validation
from tests.kernels import dense

KERNELS = {
    "y(i) = A(i,j) * x(j)": lambda A, x: A @ x,
    "y(j) = A(i,j) * x(i)": lambda A, x: x @ A,
    "s = x(i) * A(i,j) * x(j)": lambda A, x: x @ A @ x,
    "Y(i,k) = A(i,j) * X(j,k)": lambda A, X: A @ X,
    "S(i,j) = A(i,j) * X(i,k) * X(j,k)": lambda A, X: A * (X @ X.T),
    "S(i,j) = A(i,j) + B(i,j)": lambda A, B: A + B,
    "S(i,j) = A(i,j) * B(i,j)": lambda A, B: A * B,
    "S(i,j) = A(i,j) + B(i,j) + C(i,j)": lambda A, B, C: A + B + C,
    "S(i,j) = A(i,k) * B(k,j)": lambda A, B: A @ B,
    "Y(i,r) = T(i,j,k) * X(j,r) * X(k,r)": lambda T, X: np.einsum("ijk,jr,kr->ir", T, X, X),
    "S(i,j) = T(i,j,k) * x(k)": lambda T, x: T @ x,
}
SIZE = 50
rng = np.random.default_rng(0)
ARRAYS = {name: rng.random((SIZE, SIZE)) * (rng.random((SIZE, SIZE)) < 0.4) for name in "ABC"}
ARRAYS |= {"T": 1.0 * (rng.random((SIZE,) * 3) < 0.2)}
OPERANDS = {name: sparse.csr_array(ARRAYS[name]) for name in "ABC"}
OPERANDS |= {"T": snb.Tensor(ARRAYS["T"], "csf")}
ARRAYS |= {"x": rng.random(SIZE), "X": rng.random((SIZE, 37))}


@pytest.mark.parametrize("cpu", TARGETS)
def test_they_run_right_or_at_least_assemble(monkeypatch, cpu):
    monkeypatch.setenv("SPARSENB_CPU", cpu)
    target = TARGETS[cpu]
    can_run = target.is_native and target.vector_bits <= host_target().vector_bits
    for source, expected in KERNELS.items():
        kernel = snb.kernel(f"{source}  # for {cpu}")  # the same text would share its machine code
        arrays = {name: ARRAYS[name] for name in kernel.program.inputs}
        inputs = {name: OPERANDS.get(name, array) for name, array in arrays.items()}
        if can_run:
            np.testing.assert_allclose(dense(kernel(**inputs)), expected(**arrays), err_msg=source)
        else:
            assert "\tret" in kernel.explain(**inputs).text("assembly")


def test_operands_are_checked_and_sorted_here_whatever_kernels_are_for(monkeypatch):
    monkeypatch.setenv("SPARSENB_CPU", "aarch64" if TARGETS["x86-64"].is_native else "x86-64")
    for cached in (validation.compiled_validator, ordering._compiled):
        cached.cache_clear()
    np.testing.assert_array_equal(snb.Tensor(OPERANDS["A"], "csc").to_numpy(), ARRAYS["A"])


def test_code_for_wider_registers_is_refused(monkeypatch):
    monkeypatch.setitem(TARGETS, "wide", replace(host_target(), vector_bits=1024))
    monkeypatch.setenv("SPARSENB_CPU", "wide")
    with pytest.raises(snb.SparseError, match="cannot run"):
        snb.kernel("y(i) = x(i) * 2  # for wider registers")(x=ARRAYS["x"])
