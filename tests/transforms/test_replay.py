"""Rows that repeat the last one, shifted, are replayed. The results must not show it."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.target import TARGETS
from sparsenb.compiler.pipeline import Stages
from sparsenb.execution import size_guards
from tests.kernels import dense, interpreted
from tests.random_kernels.checks import replaying, sharing_every_loop
from tests.random_kernels.guard_pages import Guards

ROUNDS = int(os.environ.get("SPARSENB_KERNELS", "0")) or 4
SIZE = 70
x = np.arange(1.0, SIZE + 1)


def min_plus(A, B):
    terms = np.where(A[:, :, None] * B, A[:, :, None] + B, np.inf)
    return np.nan_to_num(terms.min(axis=1), posinf=0)


SUM, PRODUCT = "S(i,j) = A(i,j) + B(i,j)", "S(i,j) = A(i,k) * B(k,j)"
KERNELS = {  # all values are positive, so a result stores exactly what is not zero
    SUM: lambda A, B: A + B,
    "S(i,j) = A(i,j) * (B(i,j) + C(i,j)) * x(j) * x(i)": (
        lambda A, B, C, x: A * (B + C) * x * x[:, None]
    ),
    "S: coo\nS(i,j) = A(i,j) * B(i,j) * (j + 1)": lambda A, B: A * B * x,
    PRODUCT: lambda A, B: A @ B,
    "A: csr fill=inf\nB: csr fill=inf\nS(i,j) = min[k](A(i,k) + B(k,j))": min_plus,
}


def nearly_regular(rng, steps):
    """Each row is the last one moved by its step, but a few are spoiled, or start a new pattern."""
    array, columns = np.zeros((SIZE, SIZE)), []
    for row, step in enumerate(steps):
        if row == 0 or rng.random() < 0.04:
            columns = rng.choice(SIZE // 2, rng.choice([0, 1, 3, 5, 8, 9, 17]), replace=False)
        columns = (columns + step) % SIZE
        array[row, columns] = rng.integers(1, 9, len(columns))
        if rng.random() < 0.04:  # the row keeps its length, and most often its ends
            array[row, 5:-5] = np.roll(array[row, 5:-5], 1)
    return array


def check(kernel, call, seed, convert=sparse.csr_array):
    rng = np.random.default_rng(seed)
    steps = np.resize([[1], [0, 2], [0], [0, 0, 3], [2]][seed % 5], SIZE)
    arrays = {n: x if n == "x" else nearly_regular(rng, steps) for n in kernel.program.inputs}
    result = call({n: a if n == "x" else convert(a) for n, a in arrays.items()})
    is_tensor = isinstance(result, snb.Tensor)
    found = sparse.csr_array(np.nan_to_num(dense(result), posinf=0) if is_tensor else result)
    wanted = sparse.csr_array(KERNELS[kernel.source](**arrays))
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, part), getattr(wanted, part))


@pytest.mark.parametrize("source", KERNELS)
def test_replayed_rows_match_numpy(source):
    def call(inputs):
        if seed == 0:
            assert "replay" in {decision.topic for decision in kernel.explain(**inputs).decisions}
        return Guards(at_start=seed % 2).call(kernel, inputs) if seed % 3 else kernel(**inputs)

    with sharing_every_loop(), replaying():
        kernel = snb.kernel(source, threads=3)
        for seed in range(5 * ROUNDS):
            check(kernel, call, seed)


@pytest.mark.parametrize("source", [SUM, PRODUCT])
@pytest.mark.parametrize(
    ("target", "format"), [("x86-64", "csr"), ("aarch64", "csr crd=8"), ("x86-64-v4", "csr crd=64")]
)
def test_any_processor_stays_inside_the_arrays(source, target, format):
    """The interpreter refuses an access past an array's end, or to what was never written."""

    def functions(part):
        settings = replace(part.stages.settings, target=TARGETS[target], may_replay=True)
        return Stages(part.stages.source, settings).vectorized

    kernel = snb.kernel(source)
    call = partial(interpreted, kernel, functions)
    check(kernel, call, 1, lambda array: snb.Tensor(array, format))


def test_only_large_regular_inputs_are_compiled_for_replay():
    def is_replayed(source, A, B=None):
        decisions = snb.kernel(source).explain(A=A, B=A if B is None else B).decisions
        return any(decision.topic == "replay" for decision in decisions)

    stencil = sparse.diags_array([1.0] * 4, offsets=[-99, 0, 1, 99], shape=(20_000,) * 2).tocsr()
    band = sparse.diags_array([1.0] * 20, offsets=range(20), shape=(5_000,) * 2).tocsr()
    scattered = sparse.random_array(stencil.shape, density=2e-4, format="csr", rng=0)
    assert is_replayed(SUM, stencil) and is_replayed(SUM, band) and is_replayed(PRODUCT, stencil)
    assert not is_replayed(SUM, scattered) and not is_replayed(SUM, stencil[:500])
    assert not is_replayed(PRODUCT, band)  # its rows are added as dense ones
    rows = np.arange(20_000)
    assert not is_replayed(SUM, stencil, stencil[2 * rows % 20_000])  # they move by 1 and by 2
    assert not is_replayed(SUM, stencil[(rows + rows % 3 * 1000) % 20_000])  # three kinds in turn


def test_a_reordered_matrix_leaves_the_fast_entry_of_a_regular_one(monkeypatch):
    A = sparse.diags_array([1.0] * 4, offsets=[-99, 0, 1, 99], shape=(20_000,) * 2).tocsr()
    shuffled = A[np.random.default_rng(0).permutation(np.arange(20_000, dtype=A.indices.dtype))]
    kernel = snb.kernel(SUM)
    for _ in range(3):
        kernel(A=A, B=A)
    (entry,) = kernel._dispatcher.fast_entries
    assert (entry({"A": A, "B": A}) != 2 * A).nnz == 0
    assert entry({"A": shuffled, "B": shuffled}) is NotImplemented
    monkeypatch.delattr(size_guards, "are_regular")  # neither is sampled a second time
    assert entry({"A": A, "B": A}).nnz == A.nnz


@pytest.mark.parametrize("spoiled", [-5, 2**31 - 1])
def test_sampling_leaves_a_malformed_input_to_be_refused(spoiled):
    kernel, A = snb.kernel(SUM), sparse.eye_array(100_000, format="csr")
    for _ in range(3):  # the last call takes the fast entry
        np.testing.assert_array_equal(kernel(A=A, B=A).data, 2)
    A.indptr[1:-1] = spoiled
    with pytest.raises(snb.SparseError, match="`A`.*malformed"):
        kernel(A=A, B=A)
