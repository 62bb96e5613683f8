"""Writes a C function that converts a tensor between two formats.

It lists the entries with their coordinates in the new levels, sorts them, and packs the levels
from the top down, as `storage/packing.py` does.
"""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from sparsenb.execution.c_program.tensors import CTensor, StructNames, StructType
from sparsenb.execution.c_program.writer import CWriter
from sparsenb.ir.c.expressions import apply
from sparsenb.ir.c.syntax import number, type_name
from sparsenb.ir.numerics.arithmetic import ON_TRUTHS
from sparsenb.ir.pseudocode.expressions import Text
from sparsenb.ir.types import BOOL, Scalar
from sparsenb.storage.formats import Format
from sparsenb.storage.levels import Compressed, Dense
from sparsenb.storage.memory import fill_value

_ENTRY = """\
/* An entry's coordinate in each new level, its old position, and its position in the new level. */
typedef struct { int64_t key[LEVELS], from, place; } entry_LEVELS;

static bool differ_LEVELS(const entry_LEVELS *a, const entry_LEVELS *b, int levels)
{
    for (int level = 0; level < levels; level++)
        if (a->key[level] != b->key[level]) return true;
    return false;
}

static int compare_LEVELS(const void *first, const void *second)
{
    const entry_LEVELS *a = first, *b = second;
    for (int level = 0; level < LEVELS; level++)
        if (a->key[level] != b->key[level]) return a->key[level] < b->key[level] ? -1 : 1;
    return (a->from > b->from) - (a->from < b->from);
}"""
_EACH_ENTRY = "for (int64_t n = 0; n < count; n++)"


class ConversionWriter(CWriter):
    """Writes `name(from, &to)`. Entries at one place are combined by the operator `combine`."""

    def __init__(
        self, structs: StructNames, name: str, old: StructType, new: StructType, combine: str
    ) -> None:
        super().__init__(structs)
        self.old, self.new, self.combine = CTensor("from", old), CTensor("to", new), combine
        self.levels = str(len(new.format.levels))
        self.prelude.define(f"entry_{self.levels}", _ENTRY.replace("LEVELS", self.levels))
        self.line(f"/* Copies a tensor from {old.description} to {new.description}. */")
        self.line(f"static const char *{name}({structs[old]} from, {structs[new]} *to_out)")
        with self.block(""):
            self.write_body()

    def write_body(self) -> None:
        new, format = self.new, self.new.type.format
        self.line("const char *error = NULL;")
        self.line(f"{self.structs[new.type]} to = {{.shape = {{{', '.join(self.old.shape)}}}}};")
        self.line("int64_t count = 0, length = 1;")
        self.line(f"entry_{self.levels} *entries;")
        self.allocate("entries", self.old.length(len(self.old.arrays) - 1))
        for size, block in zip(new.shape, format.block_shape):
            if block > 1:
                self.require(f"{size} % {block} == 0", "the blocks divide the shape")
        self.list_entries()
        self.line(f"qsort(entries, (size_t)count, sizeof *entries, compare_{self.levels});")
        for group in format.groups:
            if isinstance(format.levels[group.start], Dense):
                self.pack_dense(group.start)
            else:
                self.pack_compressed(group)
        self.pack_values()
        with self.indented(-1):
            self.line("done:")
        for line in ("free(entries);", "*to_out = to;", "return error;"):
            self.line(line)

    def list_entries(self) -> None:
        """Walks the old levels, in which `p1` is a position and `c1` a coordinate."""
        old, new = self.old.type.format, self.new.type.format
        with ExitStack() as loops:
            place = "0"
            for depth, level in enumerate(old.levels):
                p, c, size = f"p{depth}", f"c{depth}", self.old.level_size(depth)
                if isinstance(level, Dense):
                    loops.enter_context(self.block(f"for (int64_t {c} = 0; {c} < {size}; {c}++)"))
                    self.line(f"int64_t {p} = {f'{place} * {size} + ' * bool(depth)}{c};")
                    place = p
                    continue
                if isinstance(level, Compressed):
                    first, last = (f"from.pos{depth}[{at}]" for at in (place, f"{place} + 1"))
                    header = f"for (int64_t {p} = {first}; {p} < {last}; {p}++)"
                    loops.enter_context(self.block(header))
                    place = p
                self.line(f"int64_t {c} = from.crd{depth}[{place}];")
            if new.is_sparse and not old.is_sparse:
                value = f"from.values[{place}]"
                is_fill = f"{value} != {value}" if new.fill != new.fill else None
                self.line(f"if ({is_fill or f'{value} == {self.fill(new)}'}) continue;")
            keys = ", ".join(_keys(old, new))
            self.line(f"entries[count++] = (entry_{self.levels}){{{{{keys}}}, {place}, 0}};")

    def pack_dense(self, depth: int) -> None:
        size = self.new.level_size(depth)
        self.require(f"(double)length * {size} < 0x1p56", "a tensor fits in memory")
        self.line(f"length *= {size};")
        with self.block(_EACH_ENTRY):
            self.line(f"entries[n].place = entries[n].place * {size} + entries[n].key[{depth}];")

    def pack_compressed(self, group: range) -> None:
        """Packs a compressed level, with any singleton levels below it."""
        positions, fields = f"to.pos{group.start}", self.new.type.fields
        self.allocate(positions, "length + 1")
        for depth in group:
            self.allocate(f"to.crd{depth}", "count")
        with self.block(""):
            self.line("int64_t nodes = 0;")
            with self.block(_EACH_ENTRY):
                with self.block(f"if ({self.starts_anew(group.stop)})"):
                    for depth in group:
                        key = f"entries[n].key[{depth}]"
                        self.require_fit(key, fields[f"crd{depth}"])
                        self.line(f"to.crd{depth}[nodes] = {key};")
                    self.line(f"{positions}[entries[n].place + 1]++;")
                    self.line("nodes++;")
                    self.require_fit("nodes", fields[f"pos{group.start}"])
                self.line("entries[n].place = nodes - 1;")
            self.line(f"for (int64_t n = 0; n < length; n++) {positions}[n + 1] += {positions}[n];")
            self.line("length = nodes;")

    def pack_values(self) -> None:
        old, new = self.old.type.format, self.new.type.format
        element = self.new.type.elements[-1]
        self.allocate("to.values", "length")
        padded = new if new.is_sparse else old
        if padded.fill != 0:
            self.line(f"for (int64_t n = 0; n < length; n++) to.values[n] = {self.fill(padded)};")
        kind = ON_TRUTHS.get(self.combine, self.combine) if element == BOOL else self.combine
        combined = apply(self.prelude, kind, element, [Text("*slot"), Text("value")], wraps=True)
        with self.block(_EACH_ENTRY):
            self.line(f"{type_name(element)} *slot = &to.values[entries[n].place];")
            self.line(f"{type_name(element)} value = from.values[entries[n].from];")
            self.line(f"*slot = {self.starts_anew(len(new.levels))} ? value : {combined.code};")

    def starts_anew(self, levels: int) -> str:
        """Whether entry `n` leaves the path of the one before it, within so many levels."""
        return f"n == 0 || differ_{self.levels}(&entries[n - 1], &entries[n], {levels})"

    def require_fit(self, index: str, type: Scalar) -> None:
        if type.dtype.itemsize < 8:
            self.require(f"{index} <= {np.iinfo(type.dtype).max}", "an index fits its type")

    def fill(self, format: Format) -> str:
        return number(fill_value(format.fill, self.new.type.elements[-1].dtype))


def _keys(old: Format, new: Format) -> Iterator[str]:
    """An entry's coordinate in each new level, from those in the old levels."""
    for level in new.levels:
        parts = [
            f"c{depth}" + f" * {own.divisor}" * (own.divisor > 1)
            for depth, own in enumerate(old.levels)
            if own.dimension == level.dimension
        ]
        whole = " + ".join(parts)
        whole = f"({whole})" if parts[1:] and level.is_blocked else whole
        if level.modulus:
            yield f"{whole} % {level.modulus}"
        else:
            yield whole + f" / {level.divisor}" * level.is_blocked
