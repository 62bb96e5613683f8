"""Moves lanes to places that are known only at run time, which LLVM has no portable form for.

AVX-512 has an instruction for each of `permute`, `compress` and `expand`. Other processors have
one shuffle, which picks each *unit* of a register by a register of numbers: the units are 32-bit
words on AVX2, and bytes on SSSE3 and NEON. To compress or expand, they look those numbers up in a
table that has a row for each mask.

    mask 1 0 1 1        compress  0 2 3 -        expand  0 - 1 2        "-" gives zero
"""

import re
from array import array
from collections.abc import Iterator
from functools import cache

from sparsenb.backend.codegen.lanes import iota, shuffle
from sparsenb.backend.target import Target
from sparsenb.backend.writer import (
    LlvmWriter,
    Register,
    lane_count,
    lane_type,
    literal,
    vector_type,
)

_BYTES = {"i32": 4, "float": 4, "i64": 8, "double": 8}


def move_lanes(
    writer: LlvmWriter, target: Target, name: str, vector: Register, guide: Register
) -> Register:
    """Writes a `permute`, `compress` or `expand`, whose `guide` is the places or the mask."""
    if not target.has_packing:
        shuffles = _Shuffles(writer, target)
        if name == "permute":
            return shuffles.permute(vector, guide)
        return shuffles.by_table(name, vector, guide)
    if name == "permute":
        return _permute_512(writer, vector, guide)
    zeros = Register(vector.type, "zeroinitializer")
    return writer.call(vector.type, "@llvm.experimental.vector.compress", vector, guide, zeros)


def _permute_512(writer: LlvmWriter, table: Register, places: Register) -> Register:
    element, lanes = lane_type(table.type), lane_count(places.type)
    suffix = {"i32": "si", "float": "sf", "i64": "q", "double": "pd"}[element]
    if suffix in ("si", "sf"):
        every = shuffle(writer, (lane % lanes for lane in range(16)), places)
        found = writer.call(table.type, f"@llvm.x86.avx512.permvar.{suffix}.512", table, every)
        return shuffle(writer, range(lanes), found)
    low, high = (shuffle(writer, range(start, start + 8), table) for start in (0, 8))
    wide = writer.convert("zext", places, vector_type(8, "i64"))
    return writer.call(low.type, f"@llvm.x86.avx512.vpermi2var.{suffix}.512", low, wide, high)


class _Shuffles:
    """Writes the three operations with the target's one shuffle."""

    def __init__(self, writer: LlvmWriter, target: Target) -> None:
        self.writer = writer
        self.words = target.vector_bits // 32  # in a register
        self.by_words = target.vector_bits == 256
        self.units = vector_type(8, "i32") if self.by_words else vector_type(16, "i8")
        self.instruction = (
            "@llvm.x86.avx2.permd"
            if self.by_words
            else "@llvm.aarch64.neon.tbl1"
            if target.architecture == "aarch64"
            else "@llvm.x86.ssse3.pshuf.b.128"
        )

    def permute(self, table: Register, places: Register) -> Register:
        """Picks up to a register's worth of lanes, from a table of one or more registers."""
        writer, element = self.writer, lane_type(table.type)
        each, wanted = _BYTES[element] // 4, lane_count(places.type)  # a lane has `each` words
        lanes = self.words // each
        words = shuffle(writer, (word // each % wanted for word in range(self.words)), places)
        if each == 2:
            halves = writer.binary("and", iota(self.words, "i32"), literal(words.type, 1))
            words = writer.binary("or", writer.binary("add", words, words), halves)
        found = self._pick_words(shuffle(writer, range(lanes), table), words)
        for start in range(lanes, lane_count(table.type), lanes):
            later = self._pick_words(shuffle(writer, range(start, start + lanes), table), words)
            is_later = writer.compare("icmp sgt", words, literal(words.type, start * each - 1))
            found = writer.select(is_later, later, found)
        found = writer.convert("bitcast", found, vector_type(lanes, element))
        return shuffle(writer, range(wanted), found)

    def _pick_words(self, register: Register, words: Register) -> Register:
        """The register's words with these numbers, modulo how many it has."""
        writer, numbers = self.writer, words
        if not self.by_words:  # word n is the bytes from 4n to 4n + 3
            for name, operand in ("and", 3), ("mul", 0x04040404), ("add", 0x03020100):
                numbers = writer.binary(name, numbers, literal(words.type, operand))
        return writer.convert("bitcast", self._pick(register, numbers), words.type)

    def _pick(self, register: Register, numbers: Register) -> Register:
        operands = (self.writer.convert("bitcast", v, self.units) for v in (register, numbers))
        return self.writer.call(self.units, self.instruction, *operands)

    def by_table(self, name: str, register: Register, mask: Register) -> Register:
        """Compresses or expands exactly one register."""
        writer, lanes, units = self.writer, lane_count(mask.type), lane_count(self.units)
        bits = writer.convert("zext", writer.convert("bitcast", mask, f"i{lanes}"), "i64")
        table = Register("ptr", f"@{name}.{lanes}.{units}")
        numbers = writer.load(self.units, writer.offset(table, bits, self.units), align=16)
        moved = self._pick(register, numbers)
        if self.by_words:  # a shuffle of bytes makes the zeros itself
            moved = writer.call(self.units, "@llvm.x86.avx2.psign.d", moved, numbers)
        return writer.convert("bitcast", moved, register.type)


def table_definitions(code: str) -> Iterator[str]:
    """Defines each table that some code names."""
    for name, lanes, units in sorted(set(re.findall(r"@(compress|expand)\.(\d+)\.(\d+)", code))):
        yield _table(name, int(lanes), int(units))


@cache
def _table(name: str, lanes: int, units: int) -> str:
    each, numbers = units // lanes, list[int]()
    # Words are picked modulo 8, and then zeroed where their number is 0. A byte's -1 gives zero.
    code, first, zero = ("i", 8, 0) if units == 8 else ("b", 0, -1)
    for bits in range(2**lanes):
        active = [lane for lane in range(lanes) if bits >> lane & 1]
        moves = enumerate(active) if name == "compress" else zip(active, range(lanes))
        sources = dict(moves)  # for each lane that gets a value, where that comes from
        for lane, unit in (divmod(number, each) for number in range(units)):
            numbers.append(first + sources[lane] * each + unit if lane in sources else zero)
    data = array(code, numbers).tobytes()
    text = "\\" + data.hex("\\")
    return f'@{name}.{lanes}.{units} = private constant [{len(data)} x i8] c"{text}", align 32'
