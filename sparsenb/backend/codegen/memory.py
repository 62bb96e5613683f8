"""Loads and stores. Each one touches whole elements, and only those that it names."""

from collections.abc import Sequence

from sparsenb.backend.codegen.lanes import broadcast, iota, shuffle
from sparsenb.backend.codegen.parts import Parts, memory_type, part_bytes, part_count
from sparsenb.backend.writer import (
    LlvmWriter,
    Register,
    lane_count,
    like,
    literal,
    vector_type,
    word,
)
from sparsenb.ir.types import MemRef, Scalar


def load_scalar(writer: LlvmWriter, element: Scalar, address: Register) -> Parts:
    size = part_bytes(element)
    offsets = range(0, element.dtype.itemsize, size)
    loaded = [writer.load(memory_type(element), address, offset, size) for offset in offsets]
    return _from_memory(writer, element, loaded)


def store_scalar(writer: LlvmWriter, element: Scalar, value: Parts, address: Register) -> None:
    size = part_bytes(element)
    for number, part in enumerate(_to_memory(writer, element, value)):
        writer.store(part, address, number * size, size)


class Buffer:
    """A memref's registers, and the accesses to it."""

    def __init__(self, writer: LlvmWriter, type: MemRef, parts: Parts) -> None:
        self.writer = writer
        self.type = type
        self.element = type.element
        self.data = parts[1]
        self.sizes = parts[2 : 2 + type.rank]
        self.strides = parts[2 + type.rank :]
        self.unit = f"[{self.element.dtype.itemsize} x i8]"

    def address(self, subscripts: Sequence[Register]) -> Register:
        """An element's address. Each subscript is a separate step, so that LLVM can hoist it."""
        writer, address = self.writer, self.data
        if self.type.strided:
            for subscript, stride in zip(subscripts, self.strides):
                address = writer.offset(address, writer.binary("mul", subscript, stride))
            return address
        if len(subscripts) > 1:
            row = self._flattened(subscripts[:-1])
            address = writer.offset(address, writer.binary("mul", row, self.sizes[-1]), self.unit)
        return writer.offset(address, subscripts[-1], self.unit) if subscripts else address

    def byte_count(self) -> Register:
        total = word(self.element.dtype.itemsize)
        for size in self.sizes:
            total = self.writer.binary("mul", total, size)
        return total

    def masked_load(self, subscripts: Sequence[Register], mask: Register) -> Parts:
        lanes, start = lane_count(mask.type), self.address(subscripts)
        if self.type.strided:
            return self.gather(self._along_row(start, lanes), mask)
        return self._read_parts("load", start, mask)

    def masked_store(self, value: Parts, subscripts: Sequence[Register], mask: Register) -> None:
        lanes, start = lane_count(mask.type), self.address(subscripts)
        if self.type.strided:
            self.scatter(value, self._along_row(start, lanes), mask)
            return
        whole, *imaginary = _to_memory(self.writer, self.element, value)
        if imaginary:
            woven = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
            whole = shuffle(self.writer, woven, whole, *imaginary)
        self._write("store", whole, start, self._for_each_part(mask))

    def packed_load(self, start: Register, mask: Register) -> Parts:
        return self._read_parts("expandload", start, mask)

    def gather(self, addresses: Register, mask: Register) -> Parts:
        loaded = [self._read("gather", at, mask) for at in self._of_parts(addresses)]
        return _from_memory(self.writer, self.element, loaded)

    def scatter(self, value: Parts, addresses: Register, mask: Register) -> None:
        parts = _to_memory(self.writer, self.element, value)
        for part, at in zip(parts, self._of_parts(addresses)):
            self._write("scatter", part, at, mask)

    def addresses(self, subscripts: Sequence[Register], offsets: Register) -> Register:
        """The addresses `offsets` elements after the subscripts, along one row if strided."""
        if self.strides:
            return self._stepped(self.address(subscripts), offsets, self.strides[-1])
        return self.writer.offset(self.address(subscripts), offsets, self.unit)

    def _flattened(self, subscripts: Sequence[Register]) -> Register:
        number = subscripts[0]
        for subscript, size in zip(subscripts[1:], self.sizes[1:]):
            number = self.writer.binary("add", self.writer.binary("mul", number, size), subscript)
        return number

    def _along_row(self, start: Register, lanes: int) -> Register:
        return self._stepped(start, iota(lanes), self.strides[-1])

    def _stepped(self, base: Register, steps: Register, stride: Register) -> Register:
        strides = broadcast(self.writer, stride, lane_count(steps.type))
        return self.writer.offset(base, self.writer.binary("mul", steps, strides))

    def _of_parts(self, addresses: Register) -> list[Register]:
        distances = range(0, self.element.dtype.itemsize, part_bytes(self.element))
        return [self.writer.offset(addresses, distance) for distance in distances]

    def _for_each_part(self, mask: Register) -> Register:
        if part_count(self.element) == 1:
            return mask
        return shuffle(self.writer, [lane // 2 for lane in range(2 * lane_count(mask.type))], mask)

    def _read_parts(self, how: str, start: Register, mask: Register) -> Parts:
        whole = self._read(how, start, self._for_each_part(mask))
        if part_count(self.element) == 1:
            return _from_memory(self.writer, self.element, [whole])
        return [shuffle(self.writer, range(n, lane_count(whole.type), 2), whole) for n in (0, 1)]

    def _read(self, how: str, address: Register, mask: Register) -> Register:
        type = vector_type(lane_count(mask.type), memory_type(self.element))
        zeros = Register(type, "zeroinitializer")
        return self.writer.call(type, f"@llvm.masked.{how}", self._aligned(address), mask, zeros)

    def _write(self, how: str, value: Register, address: Register, mask: Register) -> None:
        self.writer.call("void", f"@llvm.masked.{how}", value, self._aligned(address), mask)

    def _aligned(self, address: Register) -> str:
        return f"{address.type} align {part_bytes(self.element)} {address.name}"


def _from_memory(writer: LlvmWriter, element: Scalar, parts: Parts) -> Parts:
    if element.kind != "b":
        return parts
    # A view of other data can hold any byte, and NumPy reads all but 0 as true.
    return [writer.compare("icmp ne", part, literal(part.type, 0)) for part in parts]


def _to_memory(writer: LlvmWriter, element: Scalar, parts: Parts) -> Parts:
    return [writer.convert("zext", part, like(part.type, memory_type(element))) for part in parts]
