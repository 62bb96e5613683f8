"""The call entry: what it accepts, what it returns, and what it leaves behind."""

import gc
import inspect
import pickle
import sys
import weakref

import numpy as np
import pytest

from sparsenb.backend.allocation import using_allocator
from sparsenb.ir.builder import Builder
from sparsenb.ir.types import BOOL, F64, I64, INDEX, MemRef, scalar_type
from sparsenb.storage.memory import memory_limit
from sparsenb.support.errors import TooLargeError
from sparsenb.support.promotion import DTYPES
from tests.backend.guarded import guarded_empty
from tests.backend.programs import compiled, parallel


def identity(*types):
    builder = Builder("identity")
    return compiled(builder.finish(*[builder.argument(type, "x") for type in types]))


def test_it_is_a_builtin():
    call = identity()
    assert inspect.isbuiltin(call)
    assert call(1) is call(np.int32(2)) is call(10**6) is None
    for refused in [(), (0,), (-1,), (np.int64(0),), (1.0,), (True,), (None,), (1, 2)]:
        assert call(*refused) is NotImplemented


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_scalars(dtype):
    call = identity(scalar_type(dtype))
    good = {"b": [True, False], "f": [0.1, -np.inf], "c": [0.1 - 2j]}.get(dtype.kind)
    bad = [None, "1", [1], np.ones(1, dtype), *(v for v in (True, 1, 1.0, 1j))]
    if good is None:
        good = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        assert call(1, good[0] - 1) is call(1, good[1] + 1) is call(1, 10**30) is NotImplemented
    for value in good:
        for given in (value, dtype.type(value)):
            result = call(1, given)
            assert type(result) is dtype.type and result == dtype.type(value)
    bad += [other.type(1) for other in DTYPES.values() if other != dtype]
    for value in bad:
        assert type(value) is type(good[0]) or call(1, value) is NotImplemented


def test_an_index_takes_any_numpy_integer():
    call = identity(INDEX, I64)
    assert call(1, np.uint8(3), np.longlong(-4)) == (3, -4)
    assert call(1, np.uint64(2**63), 0) is call(1, np.timedelta64(1, "s"), 0) is NotImplemented


def test_arrays_that_are_refused():
    call, good = identity(MemRef(F64, 2)), np.ones((3, 4))
    unaligned = np.zeros(97, np.uint8)[1:].view(float).reshape(3, 4)
    wrong_types = [good.astype(t) for t in (">f8", "f4", "i8", "c8", "M8[s]", object)]
    wrong_layouts = [good[0], good[None], good.T, good[:, ::2], good[::-1], unaligned]
    for array in [*wrong_types, *wrong_layouts, np.ma.array(good), good.tolist(), 1.0]:
        assert call(1, array) is NotImplemented
    for array in [good, pickle.loads(pickle.dumps(good)), good[:0], good[:1].T]:
        assert call(1, array) is array


def test_strides_are_whole_elements():
    call = identity(MemRef(scalar_type(DTYPES["c128"]), 1, strided=True))
    for array in (np.ones(6, complex)[::-2], np.broadcast_to(1j, 2**40)):
        assert call(1, array) is array
    assert call(1, np.zeros(3, "c16, f8")["f0"]) is NotImplemented


def test_only_what_is_written_must_be_writeable():
    builder = Builder("write")
    a, b, c = (builder.argument(MemRef(F64), name) for name in "abc")
    target = builder.select(builder.argument(BOOL, "first"), a, b)
    parallel(
        builder, [(0, builder.dim(c), 1)], lambda i: builder.store(builder.load(c, i), target, i)
    )
    call, frozen, free = compiled(builder.finish()), np.ones(2), np.zeros(2)
    frozen.flags.writeable = False
    assert call(1, frozen, free, free, False) is call(1, free, frozen, free, True) is NotImplemented
    assert call(1, np.zeros(2), free, frozen, False) is None
    assert free.tolist() == [1, 1]


def allocator(**attrs):
    """(rows, columns, ok) -> a zeroed matrix and a copy of it, after a scratch array."""
    builder = Builder("allocate")
    sizes = [builder.argument(INDEX, name) for name in ("rows", "columns")]
    ok = builder.argument(BOOL, "ok")
    builder.alloc(F64, [3], "scratch")
    zeros = builder.alloc(F64, sizes, "zeros", zeroed=True, **attrs)
    copy = builder.alloc(F64, sizes, "copy")
    builder.emit("copy", [zeros, copy])
    builder.require(ok, "not ok", KeyError, *sizes)
    return compiled(builder.finish(zeros, copy))


def test_allocated_arrays_belong_to_the_caller():
    call = allocator()
    for shape in [(2, 3), (0, 5), (1024, 1024)]:
        for array in call(1, *shape, True):
            assert array.shape == shape and not array.any()
            assert array.flags.owndata and array.flags.writeable and array.flags.c_contiguous


def test_absurd_sizes_are_refused():
    call = allocator()
    for shape in [(-1, 1), (-1, -1), (0, -1), (2**32, 2**32), (2**61, 1), (memory_limit(), 1)]:
        with pytest.raises(TooLargeError):
            call(1, *shape, True)
    with pytest.raises(OverflowError) as caught:
        allocator(error=OverflowError)(1, 2**40, 2**40, True)
    assert caught.value.args == (2**83,)


def test_what_is_not_returned_is_freed():
    call, made = allocator(), []

    def allocate(shape, dtype, zeroed):
        array = guarded_empty(shape, dtype, zeroed)
        made.append(weakref.ref(array))
        return array

    with using_allocator(allocate):
        kept = call(1, 2, 3, True)
        with pytest.raises(KeyError) as caught:
            call(1, 4, 5, False)
    assert caught.value.args == (4, 5)
    assert [ref() is not None for ref in made] == [False, True, True, False, False, False]
    assert not kept[1].any()


def test_a_failed_allocation_is_reported():
    def refuse(shape, dtype, zeroed):
        raise MemoryError

    with using_allocator(refuse), pytest.raises(TooLargeError, match="24 bytes"):
        allocator()(1, 1, 1, True)


@pytest.fixture
def young_heap():
    """The garbage collector passes over what earlier tests have left, which is slow to search."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_calls_keep_reference_counts_steady(young_heap):
    allocate, same, array = allocator(), identity(MemRef(F64), INDEX), np.ones(3)

    def counts():
        gc.collect()
        watched = (array, array.dtype, np.dtype(np.int64), None, NotImplemented)
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    before = counts()
    for _ in range(10_000):
        allocate(1, 2, 2, True), same(1, array, np.int8(1)), same(1, array, None)
    assert np.abs(counts() - before).max() < 500


def test_code_lives_as_long_as_the_builtin(young_heap):
    call = identity(INDEX)
    library = weakref.ref(call.__self__[0].library)
    gc.collect()
    assert call(1, 7) == 7
    del call
    assert library() is None
