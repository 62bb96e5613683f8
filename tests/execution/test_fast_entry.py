"""Repeated calls take a shortcut, which must notice every change in the inputs."""

import signal

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import assert_canonical, dense, half_zeros

rng = np.random.default_rng(0)
FORMS = [
    sparse.csr_array,
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.coo_array,
    sparse.lil_array,
    lambda a: sparse.bsr_array(a, blocksize=(2, 2)),
    lambda a: snb.Tensor(a, "csr"),
    lambda a: snb.Tensor(a, "dcsc"),
    lambda a: sparse.csr_array(a.astype("f4")),
    np.asarray,
    np.asfortranarray,
    np.ndarray.tolist,
]
KERNELS = {
    "y(i) = A(i,j) * x(j) * a": lambda A, x, a: A @ x * a,
    "Z(i,j) = A(i,j) * x(j) * a": lambda A, x, a: A * x * a,
    "Z(i,j) = a * A(i,j) + A(j,i) * x(i)": lambda A, x, a: a * A + A.T * x[:, None],
    "y(i) = A(i,j) * x(j)\nt = y(i) * x(i)\nz(i) = t * x(i) + a": lambda A, x, a: x @ A @ x * x + a,
    "y(i) = A(i+1,j) * x(j) - a": lambda A, x, a: A[1:] @ x - a,
}


def warmed(source, **inputs):
    kernel = snb.kernel(source)
    for _ in range(3):
        kernel(**inputs)
    assert any(entry(inputs) is not NotImplemented for entry in kernel._dispatcher.fast_entries)
    return kernel


@pytest.mark.parametrize("source", KERNELS)
def test_one_kernel_follows_changing_formats_and_sizes(source):
    kernel = snb.kernel(source)
    for form in FORMS:
        for size, density in [(4, 1), (4, 1), (4, 1), (6, 1), (4, 0), (4, 1)]:
            A, x, a = (
                half_zeros(rng, (size, size)).round(0) * density,
                rng.random(size),
                rng.random(),
            )
            result = kernel(A=form(A), x=x, a=a)
            result = result[-1] if isinstance(result, tuple) else result
            np.testing.assert_allclose(
                dense(result), KERNELS[source](A, x, a), rtol=1e-5, atol=1e-5
            )
            assert_canonical(result)


@pytest.mark.parametrize("source", ["y(i) = A(i,j) * x(j)", "Z(i,j) = A(i,j) * x(j)"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda A: A.indices.__setitem__(3, 4),
        lambda A: A.indices.__setitem__(0, -1),
        lambda A: A.indptr.__setitem__(2, 1),
        lambda A: A.indptr.__setitem__(4, 17),
        lambda A: A.indptr.__setitem__(0, 1),
        lambda A: setattr(A, "data", A.data[:5]),
        lambda A: setattr(A, "indptr", A.indptr[:3]),
        lambda A: setattr(A, "_shape", (9, 4)),
    ],
)
def test_damage_between_calls_is_an_error(source, damage):
    A, x = sparse.csr_array(np.ones((4, 4))), np.ones(4)
    kernel = warmed(source, A=A, x=x)
    damage(A)
    with pytest.raises(snb.SparseError, match="`A`"):
        kernel(A=A, x=x)


def test_entries_unsorted_between_calls_give_scipys_answer():
    A = sparse.csr_array(np.arange(1.0, 10).reshape(3, 3))
    kernel = warmed("Z(i,j) = A(i,j) * A(i,j)", A=A)
    A.indices[:3] = [2, 0, 2]
    np.testing.assert_array_equal(kernel(A=A).toarray(), A.toarray() ** 2)


def test_mistakes_get_their_messages():
    A, x = sparse.csr_array(np.eye(3)), np.ones(3)
    kernel = warmed("y(i) = A(i,j) * x(j)", A=A, x=x)
    mistakes = {
        "do not match": {"A": A, "x": np.ones(4)},
        "not defined": {"A": A, "z": x},
        "no input `z`": {"A": A, "x": x, "z": x},
        "masked": {"A": A, "x": np.ma.array(x)},
        "needs rank 1": {"A": A, "x": np.ones((3, 1))},
    }
    for message, inputs in mistakes.items():
        with pytest.raises(snb.SparseError, match=message):
            kernel(**inputs)


def test_scalars_keep_their_own_types_and_values():
    x = np.ones(3, "f4")
    kernel = warmed("y(i) = a * x(i)", a=2.0, x=x)
    for a in (3.0, np.float64(3), 3, True, 1j, 2**70):
        assert kernel(a=a, x=x).dtype == (a * x).dtype
        np.testing.assert_array_equal(kernel(a=a, x=x), a * x)
    kernel = warmed("s: int\nt = x(s)", s=0, x=np.arange(3))
    assert [kernel(s=s, x=np.arange(3)) for s in (0, 2, 1)] == [0, 2, 1]
    with pytest.raises(IndexError):
        kernel(s=3, x=np.arange(3))


def test_an_update_may_gain_or_lose_its_target():
    x = np.arange(3.0)
    kernel = warmed("y(i) += x(i)", x=x)
    np.testing.assert_array_equal(kernel(x=x, y=x), 2 * x)
    kernel = warmed("y(i) += x(i)", x=x, y=x)
    np.testing.assert_array_equal(kernel(x=x), x)
    with pytest.raises(snb.SparseError, match="do not match"):
        kernel(x=x, y=np.ones(4))


def blocks(shape=(4, 6), blocksize=(2, 3)):
    return sparse.bsr_array(np.arange(1.0, np.prod(shape) + 1).reshape(shape), blocksize=blocksize)


BLOCK_KERNELS = {
    "y(i) = A(i,j) * x(j)": lambda A, x: A @ x,
    "Z(i,j) = A(i,j) * A(i,j) * x(j)": lambda A, x: A * A * x,
}


@pytest.mark.parametrize("source", BLOCK_KERNELS)
def test_blocks_may_change_between_calls(source):
    kernel = warmed(source, A=blocks(), x=np.ones(6))
    strided, unsorted, wide = blocks(), blocks(), blocks()
    strided.data = np.asfortranarray(strided.data)
    unsorted.indices[:] = [1, 0, 1, 1]
    wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
    others = [blocks((6, 6), (3, 2)), blocks((8, 3)), blocks().astype("f4"), 0 * blocks()]
    for A in (strided, unsorted, wide, sparse.bsr_array((4, 6), blocksize=(2, 3)), *others):
        x = rng.random(A.shape[1])
        for _ in range(3):
            expected = BLOCK_KERNELS[source](A.toarray(), x)
            np.testing.assert_allclose(dense(kernel(A=A, x=x)), expected, rtol=1e-6)


@pytest.mark.parametrize("source", BLOCK_KERNELS)
@pytest.mark.parametrize(
    "damage",
    [
        lambda A: A.indices.__setitem__(3, 2),
        lambda A: A.indices.__setitem__(0, -1),
        lambda A: A.indptr.__setitem__(2, 5),
        lambda A: setattr(A, "data", A.data[:3]),
        lambda A: setattr(A, "data", A.data.ravel()),
        lambda A: setattr(A, "data", A.data.reshape(4, 3, 2)),
        lambda A: setattr(A, "data", np.ma.array(A.data)),
        lambda A: setattr(A, "data", None),
        lambda A: setattr(A, "_shape", (5, 6)),
    ],
)
def test_damage_to_blocks_is_an_error(source, damage):
    A, x = blocks(), np.ones(6)
    kernel = warmed(source, A=A, x=x)
    damage(A)
    with pytest.raises(snb.SparseError, match="`A`"):
        kernel(A=A, x=x)


def test_a_declared_fill_follows_changing_inputs():
    W, d = sparse.csr_array([[0, 2.0, 5], [0, 0, 1], [4, 0, 0]]), np.array([0, 1.0, 9])
    kernel = warmed("W: csr fill=inf\ne(j) = min[i](d(i) + W(i,j))", W=W, d=d)
    repeated = W.copy()
    repeated.indices[0] = 2
    for given in (3 * W, W.astype("f4"), W.astype(int), W.tocsc(), W.tocoo(), repeated, W[:, :2]):
        lengths = np.where(given.toarray() == 0, np.inf, given.toarray())
        for _ in range(3):
            np.testing.assert_array_equal(kernel(W=given, d=d), (d[:, None] + lengths).min(0))
    W.indices[0] = 3
    with pytest.raises(snb.SparseError, match="`W`"):
        kernel(W=W, d=d)


def test_unsorted_rows_get_a_fast_entry_too():
    A = sparse.csr_array(([1.0, 2, 3], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    kernel = warmed("Z(i,j) = A(i,j) * A(i,j) * 2", A=A)
    np.testing.assert_array_equal(kernel(A=A).toarray(), [[8, 32], [0, 0]])


@pytest.mark.parametrize(("pad", "mode"), [("0", "constant"), ("wrap", "wrap")])
def test_a_padded_operand_may_change_its_size(pad, mode):
    shifted = warmed(f"u: pad={pad}\nv(i) = u(i-1)", u=np.ones(9))
    weighted = warmed(f"u: pad={pad}\nv(i) = u(i-1) * w(i)", u=np.ones(9), w=np.ones(9))
    for u in (np.arange(1.0, 6), np.arange(1.0, 13)):
        padded = np.pad(u, (1, 9), mode)
        np.testing.assert_array_equal(shifted(u=u), padded[: len(u)])
        np.testing.assert_array_equal(weighted(u=u, w=np.ones(9)), padded[:9])


def test_vast_and_empty_extents_get_fast_entries_of_their_own():
    def vector(size):
        return snb.Tensor.from_coordinates([[1, size - 1][:size]], [3.0, 4][:size], (size,))

    sizes = [0, 9, 2**20, 2**40]
    for size in sizes:
        kernel = warmed("w(i) = v(i) + v(i)\nt = w(i) * v(i)", v=vector(size))
        entry = kernel._dispatcher.fast_entries[0]
        results = {other: entry({"v": vector(other)}) for other in sizes}
        assert [other for other in sizes if results[other] is not NotImplemented] == [size]
        assert results[size].t == (50 if size else 0)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("error", [ValueError, KeyError, TypeError, AttributeError])
def test_a_signal_handlers_error_ends_the_call(error):
    def handler(number, frame):
        raise error("from the handler")

    source = "t = sum[i,j](sin(x(i) * x(j)))"
    kernel, x = warmed(source, x=np.ones(3)), np.ones(20_000)
    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        with pytest.raises(error, match="from the handler"):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            kernel(x=x)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
