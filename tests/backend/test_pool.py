"""Loops on threads: the same answer and the same error, whatever the timing."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import sparsenb as snb
from sparsenb.backend import pool
from sparsenb.backend.allocation import using_allocator
from sparsenb.backend.pool import chunk_bounds
from sparsenb.backend.processors import processors
from sparsenb.backend.records import SHARED
from sparsenb.ir.builder import Builder
from sparsenb.ir.types import BOOL, F32, F64, I32, INDEX, U8, MemRef, scalar_type
from sparsenb.support.promotion import DTYPES
from tests.backend.guarded import guarded_copy, guarded_empty
from tests.backend.programs import compiled, parallel, spmv

MATRIX = scipy.sparse.random_array((5000, 300), density=0.05, format="csr", rng=0)
X = np.linspace(-1, 1, 300)
OPERANDS = MATRIX.indptr, MATRIX.indices, MATRIX.data, X


@pytest.mark.parametrize("threads", [1, 2, 3, 64, 1024, 5000])
def test_any_thread_count(threads):
    with using_allocator(guarded_empty):
        y = compiled(spmv())(threads, *map(guarded_copy, OPERANDS))
    np.testing.assert_allclose(y, MATRIX @ X, atol=1e-12)
    workers = [each for each in threading.enumerate() if each.name.startswith("sparsenb")]
    assert len(workers) < max(os.cpu_count(), 2)


def test_the_first_bad_row_is_the_one_reported():
    call, coordinates = compiled(spmv()), MATRIX.indices.copy()
    coordinates[MATRIX.indptr[[2400, 2600, 4999]]] = [-5, 300, 301]
    for threads in [1, 2, 4] * 20:
        with pytest.raises(IndexError) as caught:
            call(threads, MATRIX.indptr, coordinates, MATRIX.data, X)
        assert caught.value.args == (2400, -5)


@pytest.mark.parametrize("dtype", ["i32", "i64", "u32"])
def test_corrupt_positions_are_reported(dtype):
    call, random = compiled(spmv(scalar_type(DTYPES[dtype]))), np.random.default_rng(1)
    limits, coordinates = np.iinfo(DTYPES[dtype]), MATRIX.indices.astype(DTYPES[dtype])
    for trial in range(30):
        positions = guarded_copy(MATRIX.indptr.astype(DTYPES[dtype]), at_start=trial % 2)
        wrong = random.integers(5001, size=1 + trial**2)
        positions[wrong] = random.integers(limits.min, limits.max, len(wrong))
        with pytest.raises(IndexError):
            call(2, positions, coordinates, MATRIX.data, X)


def test_cuts_balance_stored_entries():
    lengths = (100_000 / np.arange(1, 2001)).astype(int)
    positions = np.append(0, np.cumsum(lengths))
    cuts = chunk_bounds(2000, 2, positions, shares=4)
    weights = np.diff(positions[cuts] + cuts)
    assert len(weights) == 4 and np.ptp(weights) < 0.2 * weights.mean()
    assert chunk_bounds(10, 3, shares=3) == [0, 3, 6, 10]
    assert chunk_bounds(10**6, 1) == chunk_bounds(10**6, 8, work=100) == [0, 10**6]
    assert np.ptp(np.diff(chunk_bounds(2**62 + 5, 1024))) == 1


def test_cuts_are_a_partition_whatever_the_positions():
    random = np.random.default_rng(2)
    for length in (0, 1, 2, 50, 101, 300):
        for high in (5, 1000, 2**63):
            cuts = chunk_bounds(100, 4, random.integers(-high, high, length))
            assert cuts[0] == 0 and cuts[-1] == 100 and cuts == sorted(cuts)


def test_reductions_of_several_types_in_one_band():
    builder = Builder("band")
    a = builder.argument(MemRef(F64, 3), "a")
    complex_type = scalar_type(DTYPES["c128"])

    def body(i, j, k):
        x = builder.load(a, i, j, k)
        whole = builder.cast(builder.mul(x, 1000), I32)
        number = builder.pure("complex", [x, builder.op("neg", x)], complex_type)
        narrow = builder.op("or", builder.cast(whole, U8), 1)
        return [x, builder.cast(x, F32), whole, narrow, builder.op("ge", x, 0), number]

    types = [F64, F32, I32, U8, BOOL, complex_type]
    initial = [builder.constant(start, type) for start, type in zip([5, -1, 9, 3, 1, 2j], types)]
    ranges = [(0, builder.dim(a, 0), 1), (1, builder.dim(a, 1), 2), (2, builder.dim(a, 2), 3)]
    kinds = ["add", "max", "xor", "mul", "and", "add"]
    call = compiled(builder.finish(*parallel(builder, ranges, body, initial, kinds)))
    for shape in [(3, 101, 700), (1, 2, 90_000), (40_000, 2, 3), (2, 3, 4), (0, 5, 5), (5, 5, 2)]:
        array = np.random.default_rng(3).random(shape)
        x = array[:, 1::2, 2::3].ravel()
        whole = (x * 1000).astype(np.int32)
        expected = [
            5 + x.sum(),
            x.astype(np.float32).max(initial=-1),
            np.bitwise_xor.reduce(whole, initial=9),
            np.prod(whole.astype(np.uint8) | 1, dtype=np.uint8, initial=3),
            True,
            2j + (x - 1j * x).sum(),
        ]
        for threads in (1, 2, 7):
            (results,) = {call(threads, array) for _ in range(10)}
            np.testing.assert_allclose(results, expected, rtol=1e-11)


def worker_numbers(shares):
    builder = Builder("workers")
    size, count = builder.argument(INDEX, "size"), builder.argument(INDEX, "count")
    seen = builder.alloc(INDEX, [size], "seen")

    def body(i):
        builder.store(builder.emit("worker", (), [INDEX]).result, seen, i)

    parallel(builder, [(0, size, 1)], body, shares=count if shares else None)
    return compiled(builder.finish(seen, builder.emit("threads", (), [INDEX]).result))


def test_shares_number_their_runs():
    call = worker_numbers(shares=True)
    for size in (0, 2, 12, 120_000):
        for count in (1, 3, 4):
            cuts = [size * run // count for run in range(count + 1)]
            seen, threads = call(4, size, count)
            assert threads == 4 and np.array_equal(seen, np.repeat(range(count), np.diff(cuts)))


@pytest.mark.skipif(processors() < 2, reason="needs two processors")
def test_large_loops_reach_a_worker_and_small_ones_do_not():
    call = worker_numbers(shares=False)
    assert not call(2, 1000, 0)[0].any() and not call(1, 10**6, 0)[0].any()
    assert any(call(2, 10**6, 0)[0].max() == 1 for _ in range(500))


def test_concurrent_callers_compile_and_run():
    expected = compiled(spmv())(2, *OPERANDS)

    def compile_and_run(_):
        call = compiled(spmv())
        return all(np.array_equal(call(2, *OPERANDS), expected) for _ in range(100))

    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(compile_and_run, range(8)))


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("rows", "wanted"), [(20, []), (5000, [2])])
def test_a_product_asks_for_threads_only_if_it_is_large(format, rows, wanted, monkeypatch):
    A, asked, prepare = MATRIX[:rows].asformat(format), [], pool.prepare
    monkeypatch.setattr(SHARED, "prepared", 0)
    monkeypatch.setattr(pool, "prepare", lambda threads: (asked.append(threads), prepare(threads)))
    np.testing.assert_allclose(snb.kernel("y(i) = A(i,j) * x(j)", threads=2)(A=A, x=X), A @ X)
    assert asked == wanted
