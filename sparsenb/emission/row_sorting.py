"""Puts in order the coordinates that a workspace's row has touched, without comparison branches.

In a short row, each coordinate's rank is the number of smaller ones, counted on vector lanes.
A long row sets bits in a bitmap, with a summary bit for each word, and reads them back.
"""

from collections.abc import Callable, Hashable
from typing import Any

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import I32, INDEX, U64
from sparsenb.support.widths import Width

_SHORT_ROW, _GROUP = 128, 32
Ranked = Callable[[Value, Value], None]  # gets a coordinate's rank, and the coordinate


class RowSorter:
    """Sorts the lists in `added`, of which each worker has one, by coordinates below `extent`."""

    def __init__(
        self, b: Builder, added: Value, extent: Value, workers: Value, own: tuple[Hashable, ...]
    ) -> None:
        self.builder = b
        self.added = added
        self.own = own
        # A summary word stands for 64 words of 64 bits. The last 16 words keep workers apart.
        self.summaries = b.add(b.op("shr", extent, 12), 1)
        self.words_each = b.add(b.mul(self.summaries, 65), 16)
        self.ranks = b.alloc(I32, [b.mul(workers, 2 * _SHORT_ROW)], "workspace.ranks")
        self.bits = b.alloc(U64, [b.mul(workers, self.words_each)], "workspace.bits", zeroed=True)

    def each(self, worker: Value, base: Value, count: Value, visit: Ranked) -> None:
        """Visits, with its rank, each of the `count` coordinates that are listed from `base` on."""
        b = self.builder

        def listed(number: Value) -> Value:
            return b.load(self.added, b.add(base, number))

        b.if_(
            b.op("le", count, _SHORT_ROW),
            lambda: self._by_rank(b.mul(worker, 2 * _SHORT_ROW), listed, count, visit),
            lambda: self._by_bitmap(b.mul(worker, self.words_each), listed, count, visit),
        )

    def _by_rank(
        self, base: Value, listed: Callable[[Value], Value], count: Value, visit: Ranked
    ) -> None:
        b = self.builder

        def rank(number: Value) -> None:
            coordinate = listed(number)

            def tally(other: Value, smaller: Value) -> Values:
                return [b.add(smaller, b.cast(b.op("lt", listed(other), coordinate), I32))]

            (smaller,) = b.for_(0, count, tally, [b.constant(0, I32)], name="other")
            b.store(smaller, self.ranks, b.add(base, number), indices=(*self.own, "listed"))

        def place(number: Value) -> None:
            smaller = b.cast(b.load(self.ranks, b.add(base, number)), INDEX)
            visit(smaller, b.cast(listed(number), INDEX))

        def rank_group(first: Value) -> None:
            """Ranks a whole group, which needs no mask. What lies past the list is never used."""
            attrs: dict[str, Any] = {
                "index": "listed",
                "dense": True,
                "width": Width(_GROUP, _GROUP),
            }
            b.for_(0, _GROUP, lambda n: rank(b.add(first, n)), name="n", **attrs)

        b.for_(0, count, rank_group, step=_GROUP, name="group", brief=True)
        b.for_(0, count, place, name="n")

    def _by_bitmap(
        self, base: Value, listed: Callable[[Value], Value], count: Value, visit: Ranked
    ) -> None:
        b = self.builder
        words = b.add(base, self.summaries)

        def mark(number: Value) -> None:
            coordinate = b.cast(listed(number), INDEX)
            self._set_bit(words, coordinate)
            self._set_bit(base, b.op("shr", coordinate, 6))

        def coordinate_found(coordinate: Value, rank: Value) -> Value:
            visit(rank, coordinate)
            return b.add(rank, 1)

        def word_found(word: Value, rank: Value) -> Value:
            return self._drain(words, word, rank, coordinate_found)

        def read_summary(summary: Value, rank: Value) -> Values:
            return [self._drain(base, summary, rank, word_found)]

        b.for_(0, count, mark, name="n")
        b.for_(0, self.summaries, read_summary, [b.constant(0)], name="n")

    def _set_bit(self, base: Value, number: Value) -> None:
        b = self.builder
        word = b.add(base, b.op("shr", number, 6))
        bit = b.op("shl", 1, b.cast(b.op("and", number, 63), U64))
        b.store(b.op("or", b.load(self.bits, word), bit), self.bits, word, indices=self.own)

    def _drain(
        self, base: Value, word: Value, rank: Value, found: Callable[[Value, Value], Value]
    ) -> Value:
        """Clears a word, and hands on the number of each bit that was set, lowest first."""
        b = self.builder
        bits = b.load(self.bits, b.add(base, word))
        b.store(0, self.bits, b.add(base, word), indices=self.own)

        def lowest(bits: Value, rank: Value) -> Values:
            number = b.add(b.mul(word, 64), b.cast(b.op("trailing_zeros", bits), INDEX))
            return [b.op("and", bits, b.sub(bits, 1)), found(number, rank)]

        return b.while_([bits, rank], lambda bits, _: b.op("ne", bits, 0), lowest)[1]
