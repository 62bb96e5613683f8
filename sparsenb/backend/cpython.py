"""Every private or version-specific fact about CPython and NumPy that machine code relies on."""

import ctypes
import sys
from ctypes import c_int32, c_int64, c_uint8
from functools import cache

import numpy as np

METH_FASTCALL = 0x80
C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400
SWAPPED = ord(">")  # the byte order of a dtype that is not this machine's

_NUMPY_FUNCTIONS = {"PyArray_Scalar": 60, "PyArray_Zeros": 183, "PyArray_Empty": 184}
_NUMPY_ABI = 0x02000000
_CLOCK = "PyTime_PerfCounterRaw"


class Object(ctypes.Structure):
    _fields_ = [("header", c_uint8 * (object.__basicsize__ - 8)), ("type", c_int64)]


class NumberObject(Object):
    """A Python float or complex number, or any NumPy scalar."""

    _fields_ = [("low", c_int64), ("high", c_int64)]


class ArrayObject(Object):
    _fields_ = [
        ("data", c_int64),
        ("rank", c_int32),
        ("shape", c_int64),
        ("strides", c_int64),
        ("base", c_int64),
        ("dtype", c_int64),
        ("flags", c_int32),
    ]


class Dtype(Object):
    _fields_ = [
        ("scalar_type", c_int64),
        ("kind", c_uint8),
        ("letter", c_uint8),
        ("byte_order", c_uint8),
        ("number", c_int32),
        ("flags", c_int64),
        ("itemsize", c_int64),
    ]


class _MethodDef(ctypes.Structure):
    _fields_ = [("name", c_int64), ("function", c_int64), ("flags", c_int32), ("doc", c_int64)]


def address_of(name: str) -> int:
    """The address of a function of the C API of Python or NumPy, or of "clock"."""
    if name in _NUMPY_FUNCTIONS:
        return _numpy_table()[_NUMPY_FUNCTIONS[name]]
    function = ctypes.pythonapi[_CLOCK if name == "clock" else name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def immortal_memory(size: int) -> int:
    """Zeroed bytes that outlive the interpreter, as daemon threads may."""
    return _allocated(_function("PyMem_RawCalloc", c_int64, c_int64, c_int64)(1, size))


def make_immortal(value: object) -> None:
    _function("Py_IncRef", c_int64, ctypes.py_object)(value)


def held_lock() -> int:
    """A lock on which machine code can sleep until another thread releases it."""
    lock = _allocated(_function("PyThread_allocate_lock", c_int64)())
    _function("PyThread_acquire_lock", c_int32, c_int64, c_int32)(lock, 0)
    return lock


def thread_key() -> int:
    """A key under which each thread has a word of its own, which starts as 0."""
    key = _allocated(_function("PyThread_tss_alloc", c_int64)())
    if _function("PyThread_tss_create", c_int32, c_int64)(key):
        raise MemoryError
    return key


def set_for_thread(key: int, value: int) -> None:
    if _function("PyThread_tss_set", c_int32, c_int64, c_int64)(key, value):
        raise MemoryError


def fastcall_method(name: bytes, function: int) -> int:
    text = immortal_memory(len(name) + 1)
    ctypes.memmove(text, name, len(name))
    address = immortal_memory(ctypes.sizeof(_MethodDef))
    method = _MethodDef.from_address(address)
    method.name, method.function, method.flags = text, function, METH_FASTCALL
    return address


def builtin(method: int, owner: object) -> object:
    """A built-in function that calls `method` with `owner` as its first argument."""
    new = _function("PyCFunction_NewEx", ctypes.py_object, c_int64, ctypes.py_object, c_int64)
    return new(method, owner, 0)


def check_layouts() -> None:
    """Reads known objects as machine code will, so that a new layout is an error, not a crash."""
    facts = sys.byteorder == "little" and ctypes.sizeof(ctypes.c_void_p) == 8
    if not (facts and _array_layout_holds() and _number_layout_holds()):
        versions = f"Python {sys.version.split()[0]} with NumPy {np.__version__}"
        raise RuntimeError(f"sparsenb does not know how {versions} lays out its objects.")


def _array_layout_holds() -> bool:
    array = np.zeros((3, 5), ">u2")
    seen, dtype = ArrayObject.from_address(id(array)), Dtype.from_address(id(array.dtype))
    wanted = C_CONTIGUOUS | ALIGNED | WRITEABLE
    return (
        ctypes.PYFUNCTYPE(ctypes.c_uint32)(_numpy_table()[0])() == _NUMPY_ABI
        and (seen.type, seen.data, seen.rank) == (id(np.ndarray), array.ctypes.data, 2)
        and (seen.dtype, seen.flags & wanted) == (id(array.dtype), wanted)
        and (dtype.kind, dtype.byte_order, dtype.itemsize) == (ord("u"), SWAPPED, 2)
        and tuple((c_int64 * 2).from_address(seen.shape)) == array.shape
        and tuple((c_int64 * 2).from_address(seen.strides)) == array.strides
    )


def _number_layout_holds() -> bool:
    numbers = (1.5, 2 + 3j, np.True_, np.int8(-7), np.float32(0.1), np.complex128(4 - 5j))
    expected = [np.asarray(number).tobytes() for number in numbers]
    return all(
        ctypes.string_at(id(number) + NumberObject.low.offset, len(data)) == data
        for number, data in zip(numbers, expected)
    )


@cache
def _numpy_table() -> ctypes._Pointer[c_int64]:
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    unwrap = _function("PyCapsule_GetPointer", c_int64, ctypes.py_object, c_int64)
    return ctypes.cast(unwrap(capsule, 0), ctypes.POINTER(c_int64))


@cache
def _function(name: str, result: type, *arguments: type) -> ctypes._CFunctionType:
    """A C API function with a prototype of its own, since libraries share `ctypes.pythonapi`'s."""
    return ctypes.PYFUNCTYPE(result, *arguments)(address_of(name))


def _allocated(address: int) -> int:
    if not address:
        raise MemoryError
    return address
