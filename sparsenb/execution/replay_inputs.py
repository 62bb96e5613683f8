"""How a replayed call reads its inputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.execution.binding import Variables
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.execution.operands.validation import compiled_validator
from sparsenb.execution.script import Script
from sparsenb.notation.program import Program
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.formats import Format, coo_format, dense_format
from sparsenb.storage.scipy_arrays import SHAPE_ATTRIBUTE
from sparsenb.storage.stored import Stored


@dataclass(frozen=True)
class Operand:
    """Python expressions for a tensor's sizes, its arrays, its `Stored`, and its public value.

    `validate` is set while its index arrays are not yet trusted; it may be a quick check that they
    are canonical as they stand.
    """

    format: Format
    shape: list[str]
    arrays: list[str]
    stored: str
    validate: str | bool = False
    result: str = ""

    @staticmethod
    def of_stored(
        stored: str, format: Format, shape: list[str], validate: bool = False
    ) -> "Operand":
        arrays = [f"{stored}.{role}[{depth}]" for role, depth in format.index_arrays]
        values = f"{stored}.values" if shape else f"{stored}.values[()]"
        return Operand(format, shape, [*arrays, values], stored, validate)

    def validated(self, script: Script, name: str) -> "Operand":
        if isinstance(self.validate, str):
            script.require(self.validate)
            return replace(self, validate=False)
        call = script.call(canonical, script.constant(name), self.stored, str(script.threads))
        return Operand.of_stored(script.assign(call), self.format, self.shape)


@dataclass(frozen=True)
class Inputs:
    """A call's inputs as they were `given`, and as they were bound before anything ran."""

    given: Mapping[str, Any]
    bound: Mapping[str, Stored]
    variables: Variables

    def read(self, script: Script, program: Program, direct: Collection[str]) -> dict[str, Operand]:
        """Machine code gets the inputs in `direct`, so their arrays need no checks in Python."""
        script.require(f"len(inputs) == {len(self.given)}")
        operands = {}
        for name, given in self.given.items():
            value = script.assign(f"inputs[{script.constant(name)}]")
            script.require(f"type({value}) is {script.constant(type(given))}")
            declared, stored = program.declaration(name), self.bound[name]
            if declared.is_integer:
                script.require(f"{value} == {self.variables.integers[name]}")
            # Entries that had to be sorted will probably have to be sorted again.
            was_sorted = (
                not stored.canonical and self.variables.stored[name].values is not stored.values
            )
            is_direct = (name in direct and not was_sorted) or declared.is_integer
            operand = _as_it_is(script, value, given, stored) if is_direct else None
            operands[name] = operand or _taken(script, name, value, given, stored, program)
            if declared.shape is not None:
                script.require(f"[{', '.join(operands[name].shape)}] == {list(declared.shape)}")
        return operands


def _as_it_is(script: Script, value: str, given: Any, stored: Stored) -> Operand | None:
    """The usual inputs, if they needed no conversion."""
    rank, format = len(stored.shape), stored.format
    if rank and getattr(given, "stored", None) is stored:
        held, known = script.assign(f"{value}.stored"), script.constant(format)
        script.require(f"{held}.format is {known} or {held}.format == {known}")
        return Operand.of_stored(held, format, script.unpack(f"{held}.shape", rank))
    if np.isscalar(given) and np.dtype(type(given)) == stored.values.dtype:
        return Operand(format, [], [value], "")
    if given is stored.values and rank and format == dense_format(rank):
        return Operand(format, script.unpack(f"{value}.shape", rank), [value], "")
    if not sparse.issparse(given) or stored.canonical or format.declares_widths:
        return None
    if given.format == "coo" and format == coo_format(2):
        indices, read = given.coords, _listed
    elif given.format in ("csr", "csc", "bsr") and rank == 2:
        indices, read = (given.indptr, given.indices), _compressed
    else:
        return None
    pairs = zip([*indices, given.data], stored.arrays[-3:])
    is_shared = all(type(a) is np.ndarray and np.may_share_memory(a, own) for a, own in pairs)
    return read(script, value, stored) if is_shared else None


def _compressed(script: Script, value: str, stored: Stored) -> Operand:
    """A csr, csc or bsr matrix, perhaps under another fill."""
    format, shape = stored.format, script.unpack(f"{value}.{SHAPE_ATTRIBUTE}", 2)
    starts, indices, data = (f"{value}.{part}" for part in ("indptr", "indices", "data"))
    major, minor = (shape[level.dimension] for level in format.levels[:2])
    values, inner = data, "None, " * (len(format.levels) - 2)
    if format.is_blocked:
        rows, columns = format.block_shape
        script.require(f"{data}.shape[1:] == {rows, columns}")
        script.require(f"{major} % {rows} == {minor} % {columns} == 0")
        major, minor = f"{major} // {rows}", f"{minor} // {columns}"
        values = script.assign(f"{data}.ravel()")
    validator = script.constant(_later(*(array.dtype for array in stored.arrays[:2])))
    is_canonical = (
        f"len({starts}) == {major} + 1 and len({indices}) == len({data}) > 0 "
        f"and {validator}()({script.threads}, {starts}, {indices}, {minor}) == 0"
    )
    arrays = f"(None, {starts}, {inner})", f"(None, {indices}, {inner})", values
    whole = script.call(Stored, script.constant(format), f"({', '.join(shape)})", *arrays)
    return Operand(format, shape, [starts, indices, values], whole, is_canonical)


def _listed(script: Script, value: str, stored: Stored) -> Operand:
    shape = script.unpack(f"{value}.{SHAPE_ATTRIBUTE}", 2)
    script.require(f"len({value}.data) < {2**31}")
    ends = script.call(np.array, f"(0, len({value}.data))", script.constant(np.int32))
    arrays = [ends, *script.unpack(f"{value}.coords", 2), f"{value}.data"]
    whole = script.call(borrow, value)
    return Operand(stored.format, shape, arrays, whole, validate=True)


def _later(*types: np.dtype) -> Callable[[], Any]:
    """The validator is compiled only if a replay comes to need it."""
    return lambda: compiled_validator(*types)


def _taken(
    script: Script, name: str, value: str, given: Any, stored: Stored, program: Program
) -> Operand:
    declared = program.declaration(name)
    source = f"{value}.stored" if isinstance(getattr(given, "stored", None), Stored) else value
    wanted = map(script.constant, (declared, script.threads))
    held = script.assign(script.call(take, script.constant(name), source, *wanted))
    expected = script.constant((stored.format, stored.values.dtype, stored.canonical))
    script.require(f"({held}.format, {held}.values.dtype, {held}.canonical) == {expected}")
    shape = script.unpack(f"{held}.shape", len(stored.shape))
    return Operand.of_stored(held, stored.format, shape, validate=not stored.canonical)
