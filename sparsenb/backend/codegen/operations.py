"""Writes the operations inside a block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations

from sparsenb.backend.codegen.calls import RUNTIME_DECLARATIONS, RuntimeCalls
from sparsenb.backend.codegen.elementwise import cast, elementwise, select_bits
from sparsenb.backend.codegen.lanes import bits_mask, lane_operation, spread_bits
from sparsenb.backend.codegen.memory import Buffer, load_scalar, store_scalar
from sparsenb.backend.codegen.parts import Parts, array_parts, constant_parts
from sparsenb.backend.codegen.permutes import move_lanes
from sparsenb.backend.target import Target
from sparsenb.backend.writer import LlvmWriter, Register, identifier, word
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import COMPARISONS, ELEMENTWISE, LANE_OPS
from sparsenb.ir.types import INDEX, MemRef, Scalar, Vector

_BYTES_PER_FUEL = 16


@dataclass
class Sites:
    """The operations that machine code refers to by number."""

    asserts: list[Op] = field(default_factory=list)
    allocs: list[Op] = field(default_factory=list)
    launches: list[Op] = field(default_factory=list)


class Operations:
    def __init__(self, sites: Sites, target: Target) -> None:
        self.sites = sites
        self.target = target
        self.writer = LlvmWriter()
        self.frame = RuntimeCalls(self.writer)
        self.parts: dict[Value, Parts] = {}
        self.within: dict[Op, tuple[Buffer, Value]] = {}  # a part of an array, and a place in it
        # Read once, because LLVM cannot tell that no store changes them.
        self.fixed = {name: self.frame.field(name) for name in ("threads", "worker")}

    def point_to_parts(self, function: Function) -> None:
        """Computes a pointer for each fixed offset into an array, at the end of the entry block."""
        parts: dict[tuple[Value, Value], Buffer] = {}
        for access, array, offset, rest in offset_accesses(function):
            if (array, offset) not in parts:
                parts[array, offset] = self.buffer(array)
                parts[array, offset].data = self.address(array, [offset])
            self.within[access] = parts[array, offset], rest

    def write(self, op: Op) -> None:
        self.writer.hint = identifier(op.results[0].name) if op.results else ""
        if op.name == "launch":
            results = self.frame.launch(op, len(self.sites.launches), self.all_parts(op.operands))
            self.sites.launches.append(op)
            self.parts.update(zip(op.results, results))
        elif op.results:
            self.parts[op.result] = self.compute(op)
        else:
            self.perform(op)

    def compute(self, op: Op) -> Parts:
        writer, type = self.writer, op.result.type
        match op.name, op.operands:
            case "constant", _:
                return constant_parts(op.attrs["value"], type)
            case "threads" | "worker", _:
                return [self.fixed[op.name]]
            case "cast", [value]:
                return [cast(writer, self.register(value), value.type.element, type.element)]
            case "select", [condition, *sides] if self.would_branch(op):
                pairs = zip(*self.all_parts(sides))
                return [select_bits(writer, self.register(condition), *pair) for pair in pairs]
            case name, operands if op.attrs.get("library"):
                function = f"@{name}" if f"@{name}" in RUNTIME_DECLARATIONS else f"@llvm.{name}"
                return [writer.call("double", function, *map(self.register, operands))]
            case name, [*_, last] if name in ELEMENTWISE:
                return elementwise(writer, name, last.type.element, self.all_parts(op.operands))
            case "permute" | "compress" | "expand", [vector, guide]:
                move = partial(move_lanes, writer, self.target, op.name)
                return [move(part, self.guide(guide)) for part in self.parts[vector]]
            case "bits_mask", [bits] if not self.target.has_packing and isinstance(type, Vector):
                return [spread_bits(writer, self.register(bits), type.lanes)]
            case name, operands if name in LANE_OPS:
                return lane_operation(writer, op, self.all_parts(operands))
            case "alloc", sizes if isinstance(type, MemRef):
                self.sites.allocs.append(op)
                array = self.frame.allocate(len(self.sites.allocs) - 1, self.indices(sizes))
                return array_parts(writer, array, type)
            case "dim", [memref]:
                return [self.buffer(memref).sizes[op.attrs["axis"]]]
            case "collapse", [memref]:
                *kept, rows, columns = self.parts[memref]
                return [*kept, writer.binary("mul", rows, columns)]
            case "load", [memref, *subscripts]:
                return load_scalar(writer, type.element, self.element(op, memref, subscripts))
            case "masked_load", [memref, mask, *subscripts] if op.attrs.get("packed"):
                start = self.address(memref, subscripts)
                return self.buffer(memref).packed_load(start, self.register(mask))
            case "masked_load", [memref, mask, *subscripts]:
                return self.buffer(memref).masked_load(
                    self.indices(subscripts), self.register(mask)
                )
            case "gather", [memref, mask, offsets, *subscripts]:
                at = self.buffer(memref).addresses(self.indices(subscripts), self.index(offsets))
                return self.buffer(memref).gather(at, self.register(mask))
        raise ValueError(f"`{op.name}` has not been lowered")

    def perform(self, op: Op) -> None:
        writer = self.writer
        match op.name, op.operands:
            case "store", [value, memref, *subscripts]:
                address = self.element(op, memref, subscripts)
                store_scalar(writer, memref.type.element, self.parts[value], address)
            case "masked_store", [value, memref, mask, *subscripts]:
                start = self.indices(subscripts)
                self.buffer(memref).masked_store(self.parts[value], start, self.register(mask))
            case "scatter", [value, memref, mask, offsets, *subscripts]:
                at = self.buffer(memref).addresses(self.indices(subscripts), self.index(offsets))
                self.buffer(memref).scatter(self.parts[value], at, self.register(mask))
            case "prefetch", [memref, *subscripts]:
                for_reading_into_every_cache = "i32 0, i32 3, i32 1"
                address = self.address(memref, subscripts)
                writer.call("void", "@llvm.prefetch", address, for_reading_into_every_cache)
            case "copy", [source, target]:
                self.copy(self.buffer(source), self.buffer(target))
            case "assert", [condition, *details]:
                self.sites.asserts.append(op)
                site = len(self.sites.asserts) - 1
                self.frame.require(self.register(condition), site, self.indices(details))
            case _:
                raise ValueError(f"`{op.name}` has not been lowered")

    def guide(self, value: Value) -> Register:
        """The places or the mask for a shuffle. A table is best given the bits that made a mask."""
        if value.op and value.op.name == "bits_mask" and isinstance(value.type, Vector):
            return bits_mask(self.writer, self.register(value.op.operands[0]), value.type.lanes)
        return self.register(value)

    def would_branch(self, select: Op) -> bool:
        """Whether LLVM would compile this select of floats to a branch.

        Before AVX-512, x86 can blend floats only on a comparison of floats of that type.
        """
        type, test = select.result.type, select.operands[0].op
        if self.target.has_float_select or not isinstance(type, Scalar) or type.kind not in "fc":
            return False
        return not (test and test.name in COMPARISONS and test.operands[0].type == type)

    def copy(self, source: Buffer, target: Buffer) -> None:
        size = target.byte_count()
        self.frame.burn(self.writer.binary("udiv", size, word(_BYTES_PER_FUEL)))
        self.writer.call("void", "@llvm.memmove", target.data, source.data, size, "i1 false")

    def all_parts(self, values: Sequence[Value]) -> list[Parts]:
        return [self.parts[value] for value in values]

    def register(self, value: Value) -> Register:
        (only,) = self.parts[value]
        return only

    def index(self, value: Value) -> Register:
        return cast(self.writer, self.register(value), value.type.element, INDEX)

    def indices(self, values: Sequence[Value]) -> list[Register]:
        return [self.index(value) for value in values]

    def buffer(self, memref: Value) -> Buffer:
        assert isinstance(memref.type, MemRef)
        return Buffer(self.writer, memref.type, self.parts[memref])

    def element(self, access: Op, memref: Value, subscripts: Sequence[Value]) -> Register:
        if access not in self.within:
            return self.address(memref, subscripts)
        part, rest = self.within[access]
        return part.address([self.index(rest)])

    def address(self, memref: Value, subscripts: Sequence[Value]) -> Register:
        return self.buffer(memref).address(self.indices(subscripts))


def offset_accesses(function: Function) -> Iterator[tuple[Op, Value, Value, Value]]:
    """Finds the accesses to a fixed part of an array, such as a worker's own, to give it a pointer.

        for p:                          part = &array[offset]
          array[offset + j]      =>     for p:
                                          part[j]

    Yields each such load or store, its array, its offset, and the rest of its subscript. LLVM would
    need its whole loop pipeline to see this, which takes longer than all its other work.
    """
    entry, *others = function.blocks
    computed = (result for op in entry.ops if op.name != "constant" for result in op.results)
    fixed = {*entry.arguments, *computed}
    for access in (op for block in others for op in block.ops if op.name in ("load", "store")):
        array, *subscripts = access.operands[access.name == "store" :]
        addition = subscripts[0].op if len(subscripts) == 1 and array in fixed else None
        if addition and addition.name == "add":
            for offset, rest in permutations(addition.operands):
                if offset in fixed and rest not in fixed:
                    yield access, array, offset, rest
