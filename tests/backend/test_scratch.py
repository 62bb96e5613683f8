"""Memory: the user's goes back to the system, and our own scratch is used again."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend import allocation
from tests.helpers import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and counts page faults")
def test_our_scratch_stays_resident_and_the_users_arrays_do_not():
    script = """
    import os, resource
    import numpy as np
    from scipy import sparse
    import sparsenb as snb

    def faults():
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    n = 200_000
    A, x = sparse.eye_array(n, format="csr"), np.ones(n)
    for source in ("y(j) = A(i,j) * x(i)", "y(i) = A(i,j) * A(j,k) * x(k)"):
        kernel = snb.kernel(source, threads=2)
        for _ in range(6):
            kernel(A=A, x=x)
        before = faults()
        for _ in range(10):
            kernel(A=A, x=x)
        print((faults() - before) // 10)

    before = resident()
    arrays = [np.ones(2_500_000) for _ in range(10)]
    survivor = np.ones(2_500_000)  # on the heap, it would pin everything below it
    del arrays
    print(resident() - before - survivor.nbytes)
    """
    *faults, left_resident = map(int, run_python(script).split())
    assert max(faults) < 40  # one vector has 390 pages
    assert left_resident < 10**7


def test_results_are_their_callers_alone():
    n = 50_000
    A = sparse.random_array((n, n), density=2 / n, format="csr", rng=0)
    kernel = snb.kernel("y(k) = A(j,k) * A(i,j) * x(i)")

    def products(seed):
        vectors = np.random.default_rng(seed).random((6, n))
        return [(x, kernel(A=A, x=x)) for x in vectors]

    with ThreadPoolExecutor(3) as executor:
        pairs = [pair for each in executor.map(products, range(3)) for pair in each]
    assert any(array.shape == (n,) for array in allocation._spare.values())
    for x, y in pairs:
        np.testing.assert_allclose(y, x @ A @ A)
        assert type(y) is np.ndarray and y.flags.writeable
        assert not any(np.may_share_memory(y, array) for array in allocation._spare.values())
    dropped = weakref.ref(kernel(A=A, x=x))
    assert dropped() is None


def test_spare_arrays_are_bounded_unseen_and_zeroed(monkeypatch):
    monkeypatch.setattr(allocation, "_spare", {})
    monkeypatch.setattr(allocation, "KEPT_BYTES", 4000)
    byte = np.dtype(np.uint8)

    @allocation.recycling
    def call(size):
        allocation.new_array((size,), byte, False).fill(1)
        return allocation.new_array((10,), byte, True)[2:]

    for size in (1000, 1001, 1002, 1003, 5000):
        call(size)
    assert [array.size for array in allocation._spare.values()] == [1001, 1002, 1003]
    assert not allocation.new_array((1002,), byte, True).any()
    assert len(allocation._spare) == 2
