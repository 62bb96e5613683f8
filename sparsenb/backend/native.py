"""Loads a kernel into this process, and describes its arguments and results to the call entry."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from sparsenb.backend import allocation, cpython, pool
from sparsenb.backend.cpython import ALIGNED, C_CONTIGUOUS, WRITEABLE
from sparsenb.backend.jit import Library, Machine
from sparsenb.backend.records import KernelTable, TypeRow
from sparsenb.backend.runtime.build import entry_addresses
from sparsenb.backend.target import Target, host_target
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import WRITES
from sparsenb.ir.structure import successors
from sparsenb.ir.types import INDEX, MemRef, Scalar, Type
from sparsenb.support.errors import SparseError
from sparsenb.support.records import record

_LOADED: WeakValueDictionary[int, _Kernel] = WeakValueDictionary()  # by the address of `main`


@record
class Native:
    """A loaded kernel. `call(threads, *arguments)` returns None, one result, or a tuple of them.

    If an argument is not of its declared type it does nothing and returns `NotImplemented`. An
    array must be a plain aligned `ndarray`. A scalar must be a Python number of the right kind and
    in range, or a NumPy scalar of the right dtype; any NumPy integer will do for an index. The
    machine code lives as long as `call` does.
    """

    call: Callable[..., Any]


def can_run(target: Target) -> bool:
    """Whether this computer has the architecture, registers and instructions of a target."""
    needs = "vector_bits", "has_shuffles", "has_packing"
    return target.is_native and all(getattr(target, n) <= getattr(host_target(), n) for n in needs)


def load(functions: Sequence[Function], machine: Machine | None = None) -> Native:
    """Compiles functions of basic blocks, of which the first is the main one."""
    machine = machine or Machine(functions)
    if not can_run(target := machine.target):
        name = target.cpu if target.is_native else target.architecture
        raise SparseError(f"This computer cannot run code for {name}.")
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
    """Owns a kernel's code and table. The runtime calls its methods for the slow paths."""

    def __init__(self, functions: Sequence[Function], machine: Machine) -> None:
        main, program = functions[0], machine.program
        self.sites = program.sites
        self.types = [INDEX, *(argument.type for argument in main.arguments)]
        self.library = Library(machine.object_code(), entry_addresses(), [program.main])
        sites = [allocation_row(op) for op in self.sites.allocs]
        groups = argument_rows(functions), result_rows(main), sites
        rows = [row for group in groups for row in group]
        self.rows = (TypeRow * len(rows))(*rows)
        address = self.library.addresses[program.main]
        self.table = KernelTable(address, ctypes.addressof(self.rows), *map(len, groups))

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


PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_LARGEST_WORD = 2**63 - 1


def argument_rows(functions: Sequence[Function]) -> list[TypeRow]:
    """The types of `threads` and of each argument of the main function, for the call entry."""
    threads = _row(INDEX)
    threads.lowest, threads.numpy_type = 1, 0
    rows, written = [threads], _written_memrefs(functions)
    for argument in functions[0].arguments:
        rows.append(_row(argument.type))
        rows[-1].flags |= WRITEABLE if argument in written else 0
    return rows


def result_rows(main: Function) -> list[TypeRow]:
    returned = next(op for op in main.walk() if op.name == "return")
    return [_row(value.type) for value in returned.operands]


def allocation_row(op: Op) -> TypeRow:
    row = _row(op.result.type)
    row.zeroed = bool(op.attrs.get("zeroed"))
    return row


def _row(type: Type) -> TypeRow:
    dtype = type.element.dtype
    row = TypeRow(dtype=id(dtype), kind=ord(dtype.kind), itemsize=dtype.itemsize, rank=-1)
    if isinstance(type, MemRef):
        row.rank, row.flags = type.rank, ALIGNED if type.strided else ALIGNED | C_CONTIGUOUS
        return row
    row.numpy_type = id(dtype.type)
    if dtype not in (np.float32, np.complex64):  # Python's numbers have other bits than these
        row.python_type = id(PYTHON_TYPES[dtype.kind])
    if dtype.kind in "iu":
        row.lowest, row.highest = np.iinfo(dtype).min, min(np.iinfo(dtype).max, _LARGEST_WORD)
    elif dtype.kind == "b":
        row.highest = 1
    return row


def _written_memrefs(functions: Sequence[Function]) -> set[Value]:
    """Every value that a write may go through, followed back to the arguments."""
    by_name = {function.name: function for function in functions}
    sources: dict[Value, list[Value]] = {}
    pending = []
    for op in (op for function in functions for op in function.walk()):
        flows = [pair for to, passed in successors(op) for pair in zip(to.arguments, passed)]
        if op.name == "launch":
            flows += zip(by_name[op.attrs["body"]].arguments[2:], op.operands[3:])
        elif op.name == "select":
            flows += [(op.result, side) for side in op.operands[1:]]
        elif op.name in WRITES:
            pending.append(op.operands[1])
        for target, source in flows:
            sources.setdefault(target, []).append(source)
    written = set()
    while pending:
        written.add(value := pending.pop())
        pending += sources.pop(value, [])
    return written
