"""The built-in function through which Python calls any kernel. A table describes the kernel."""

from ctypes import sizeof

import numpy as np

from sparsenb.backend.cpython import SWAPPED, ArrayObject, Dtype, NumberObject, Object
from sparsenb.backend.records import (
    CALL,
    FAILURE,
    FUEL,
    LOG_KEY,
    MAX_THREADS,
    SLOT_BYTES,
    Context,
    KernelTable,
    TypeRow,
)
from sparsenb.backend.runtime.services import hold_gil, logged
from sparsenb.backend.runtime.words import View, Word, WordBuilder


def enter(code: WordBuilder, owner: Word, objects: Word, count: Word) -> Word:
    """Runs a call from Python: unpacks the arguments, calls the kernel and boxes its results.

    `owner` is the pair (kernel, address of its table). The first object is `threads`.
    """
    kernel, address = (code.call("PyTuple_GetItem", owner, item) for item in (0, 1))
    table = code.view(KernelTable, code.call("PyLong_AsVoidPtr", address))
    with code.if_(count != table.arguments):
        code.return_(_new_reference(code, id(NotImplemented)))
    rows, values, sites = table.rows, count + table.results, table.sites
    memory = code.stack(values * SLOT_BYTES + sites * 8 + sizeof(Context))
    context, slots = code.view(Context, memory), memory + sizeof(Context)

    with code.for_(0, count) as number:
        argument = code.load(objects + number * 8)
        row, slot = rows + number * sizeof(TypeRow), slots + number * SLOT_BYTES
        with code.if_(code.call("sparsenb.accept", row, argument, slot) == 0):
            # Python code gets a second look at it, and may offer a NumPy scalar instead.
            converted = code.call_method(kernel, "convert", "LO", number, argument)
            code.return_if(converted == 0, 0)
            code.return_if(converted == id(NotImplemented), converted)
            code.call("sparsenb.accept", row, converted, slot)
            code.call("Py_DecRef", converted)

    context.fuel = FUEL
    context.threads = code.min(code.load(slots), MAX_THREADS)
    context.kernel = kernel
    context.sites = rows + values * sizeof(TypeRow)
    context.arrays = slots + values * SLOT_BYTES
    context.log = code.call("PyThread_tss_get", LOG_KEY)
    with logged(code, context.log, CALL, table.main):
        stopped = code.call(table.main, memory, slots + SLOT_BYTES)
    hold_gil(code, context)
    result_rows, result_slots = rows + count * sizeof(TypeRow), slots + count * SLOT_BYTES
    result = code.call("sparsenb.answer", memory, stopped, result_rows, result_slots, table.results)
    with code.for_(0, sites) as site:
        code.call("Py_DecRef", code.load(context.arrays + site * 8))
    return result


def accept(code: WordBuilder, row_address: Word, argument: Word, slot: Word) -> int:
    """Puts an argument in its slot and gives 1, or gives 0 if it does not fit its row."""
    row, type = code.view(TypeRow, row_address), code.view(Object, argument).type
    with code.if_(row.rank >= 0):
        # Not a subclass: that may change what the elements mean, as a masked array does.
        code.return_if(type != id(np.ndarray), 0)
        _check_array(code, row, code.view(ArrayObject, argument))
        code.store(slot, argument)
        code.return_(1)

    is_python = type == row.python_type
    with code.if_(is_python & (row.lowest < row.highest)):
        # The slot starts as zeros, so its second half can serve as the overflow flag.
        integer = code.call("PyLong_AsLongLongAndOverflow", argument, slot + 8)
        overflows = code.load(slot + 8) != 0
        code.return_if(overflows | (integer < row.lowest) | (integer > row.highest), 0)
        code.store(slot, integer)
        code.return_(1)

    code.return_if((type != row.python_type) & (type != row.numpy_type), 0)
    number = code.view(NumberObject, argument)
    code.store(slot, number.low)
    with code.if_(row.itemsize > 8):
        code.store(slot + 8, number.high)
    return 1


def _check_array(code: WordBuilder, row: View, array: View) -> None:
    flags, rank, itemsize = row.flags, row.rank, row.itemsize
    dtype = code.view(Dtype, array.dtype)
    wrong_type = (dtype.kind != row.kind) | (dtype.itemsize != itemsize)
    wrong_layout = (array.rank != rank) | ((array.flags & flags) != flags)
    code.return_if(wrong_type | wrong_layout | (dtype.byte_order == SWAPPED), 0)
    # Aligned strides are whole elements already, except that complex numbers align by halves.
    with code.if_(row.kind == ord("c")), code.for_(0, rank) as axis:
        size, stride = (code.load(numbers + axis * 8) for numbers in (array.shape, array.strides))
        code.return_if((size > 1) & ((stride & (itemsize - 1)) != 0), 0)


def answer(
    code: WordBuilder, address: Word, stopped: Word, rows: Word, slots: Word, count: Word
) -> Word:
    """What the call returns to Python: None, one result, a tuple, or 0 with an exception set."""
    with code.if_(stopped != 0):
        with code.if_(code.call("PyErr_Occurred") == 0):
            context = code.view(Context, address)
            failure = [getattr(context, name) for name in FAILURE]
            code.call_method(context.kernel, "fail", "LLLL", *failure)
        code.return_(0)
    with code.if_(count == 1):
        code.return_(code.call("sparsenb.box", rows, slots))
    with code.if_(count == 0):
        code.return_(_new_reference(code, id(None)))
    results = code.call("PyTuple_New", count)
    code.return_if(results == 0, 0)
    with code.for_(0, count) as number:
        item = code.call(
            "sparsenb.box", rows + number * sizeof(TypeRow), slots + number * SLOT_BYTES
        )
        with code.if_(item == 0):
            code.call("Py_DecRef", results)
            code.return_(0)
        code.call("PyTuple_SetItem", results, number, item)
    return results


def box(code: WordBuilder, row_address: Word, slot: Word) -> Word:
    row = code.view(TypeRow, row_address)
    with code.if_(row.rank < 0):
        code.return_(code.call("PyArray_Scalar", slot, row.dtype, 0))
    return _new_reference(code, code.load(slot))


def _new_reference(code: WordBuilder, address: Word | int) -> Word:
    code.call("Py_IncRef", address)
    return code.word(address)
