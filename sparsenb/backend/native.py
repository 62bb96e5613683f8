"""A kernel that is loaded into this process, and that Python can call."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from sparsenb.backend import allocation, cpython, pool
from sparsenb.backend.jit import Library, Machine
from sparsenb.backend.records import Row, Table
from sparsenb.backend.runtime.build import entry_addresses
from sparsenb.backend.table import PYTHON_TYPES, allocation_row, argument_rows, result_rows
from sparsenb.ir.core import Function, Op
from sparsenb.ir.types import INDEX, MemRef, Scalar
from sparsenb.support.errors import SparseError

_LOADED: "WeakValueDictionary[int, _Kernel]" = WeakValueDictionary()  # by the address of `main`


@dataclass(frozen=True)
class Native:
    """`call(threads, *arguments)` returns None, one result, or a tuple of them.

    If an argument is not of its declared type it does nothing and returns `NotImplemented`. An
    array must be a plain aligned `ndarray`. A scalar must be a Python number of the right kind
    and in range, or a NumPy scalar of the right dtype; any NumPy integer will do for an index.
    The machine code lives as long as `call` does.
    """

    call: Callable[..., Any]


def load(functions: Sequence[Function], machine: Machine | None = None) -> Native:
    """Compiles functions of basic blocks, of which the first is the main one."""
    machine = machine or Machine(functions)
    if not machine.target.is_native:
        raise SparseError(f"This computer cannot run code for {machine.target.architecture}.")
    kernel = _Kernel(functions, machine)
    _LOADED[kernel.table.main] = kernel
    call: Any = cpython.builtin(_entry_method(), (kernel, ctypes.addressof(kernel.table)))
    return Native(call)


def launches_of(address: int) -> list[Op]:
    """The `launch` operations, by site, of the loaded kernel whose `main` is at `address`."""
    return _LOADED[address].sites.launches


@cache
def _entry_method() -> int:
    return cpython.fastcall_method(b"call", entry_addresses()["sparsenb.enter"])


class _Kernel:
    """Owns the code and its table. The runtime calls the methods, for all that is rare."""

    def __init__(self, functions: Sequence[Function], machine: Machine) -> None:
        main, program = functions[0], machine.program
        self.sites = program.sites
        self.types = [INDEX, *(argument.type for argument in main.arguments)]
        self.library = Library(machine.object_code(), entry_addresses(), [program.main])
        sites = [allocation_row(op) for op in self.sites.allocs]
        groups = argument_rows(functions), result_rows(main), sites
        rows = [row for group in groups for row in group]
        self.rows = (Row * len(rows))(*rows)
        address = self.library.addresses[program.main]
        self.table = Table(address, ctypes.addressof(self.rows), *map(len, groups))

    def convert(self, number: int, argument: Any) -> object:
        """An acceptable scalar that equals `argument`, or `NotImplemented`."""
        wanted = self.types[number]
        if not isinstance(wanted, Scalar):
            return NotImplemented
        dtype = wanted.dtype
        if wanted == INDEX and isinstance(argument, np.integer) and argument.dtype.kind != "m":
            row, value = self.rows[number], int(argument)
            return value if row.lowest <= value <= row.highest else NotImplemented
        same_dtype = isinstance(argument, np.generic) and argument.dtype == dtype
        if number == 0 or not (same_dtype or type(argument) is PYTHON_TYPES[dtype.kind]):
            return NotImplemented
        if dtype.kind in "iu":
            limits, value = np.iinfo(dtype), int(argument)
            return dtype.type(value) if limits.min <= value <= limits.max else NotImplemented
        with np.errstate(over="ignore"):
            return dtype.type(argument)

    def allocate(self, site: int, shape_address: int) -> np.ndarray:
        op = self.sites.allocs[site]
        assert isinstance(op.result.type, MemRef)
        shape = (ctypes.c_int64 * op.result.type.rank).from_address(shape_address)
        return allocation.allocate(op, tuple(shape))

    def fail(self, site: int, *details: int) -> NoReturn:
        op = self.sites.asserts[site]
        raise op.attrs["error"](*details[: len(op.operands) - 1])

    def prepare_pool(self, threads: int) -> None:
        pool.prepare(threads)
