"""Selects a row's largest entries in linear time, and leaves them in the order that they came in.

A candidate joins the reservoir if it beats the *bar*. When the list is full, quickselect finds the
least value that is still wanted. That becomes the bar, and what falls short of it is dropped:

    keeping 2, with room for 4:      5 1 7 3   =>   5 7, and the bar is 5

No loop branches on a comparison, since those cannot be foreseen. Each stores every element, and
moves its cursor on only if the element is to stay.
"""

from collections.abc import Callable, Hashable

from sparsenb.emission.workspace import GAP
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.places import holds_its_own
from sparsenb.ir.types import INDEX, U64, Scalar

_SCRAMBLER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, as in Fibonacci hashing


class Reservoir:
    """Lists with `room` for so many entries, from which the `most` largest are kept.

    Each worker of the loop over the indices `own` has its own. NaN is the largest value, and the
    first of equals wins.
    """

    def __init__(
        self, b: Builder, element: Scalar, most: Value, room: Value, own: tuple[Hashable, ...]
    ) -> None:
        self.builder, self.most, self.room, self.own = b, most, room, own
        self.lowest = b.identity("max", element)
        self.stride = b.add(room, GAP)
        size = b.mul(b.threads(), self.stride) if own else self.stride
        self.coordinates = b.alloc(INDEX, [size], "reservoir.coordinates")
        self.values = b.alloc(element, [size], "reservoir.values")
        self.scratch = b.alloc(element, [b.mul(size, 2)], "reservoir.scratch")

    def start(self) -> Values:
        """What a row's loop carries: the list's length, whether it has no bar yet, and the bar."""
        return [self.builder.constant(0), self.builder.truth(True), self.lowest]

    def offer(self, state: Values, coordinate: Value, value: Value) -> Values:
        """Lists a candidate if it beats the bar, and cuts a full list. Returns the next state."""
        b = self.builder
        count, is_open, bar = map(named, state, ("listed", "is_open", "bar"))
        self.put(count, coordinate, value)
        count = b.add(count, b.cast(b.op("or", is_open, self._beats(value, bar)), INDEX))
        return b.if_(
            b.op("eq", count, self.room),
            lambda: [self.most, b.truth(False), self._cut(count)],
            lambda: [count, is_open, bar],
            unlikely=True,
        )

    def finish(self, count: Value) -> Value:
        """Cuts the list for the last time, and returns its length."""
        b = self.builder
        b.if_(b.op("gt", count, self.most), lambda: [self._cut(count)], lambda: [self.lowest])
        return named(b.op("min", count, self.most), "size")

    def screen(self, count: Value, value_at: Callable[[Value], Value]) -> Callable[[Value], Value]:
        """A test that passes the largest of some values, and any that tie with one of those."""
        b = self.builder
        (bar,) = b.if_(
            b.op("gt", count, self.most),
            lambda: self._quickselect(count, value_at)[:1],
            lambda: [self.lowest],
        )
        return lambda value: b.negate(self._beats(bar, value))

    def put(self, number: Value, coordinate: Value, value: Value) -> None:
        b = self.builder
        place = b.add(self._base(), number)
        b.store(coordinate, self.coordinates, place, indices=self.own)
        b.store(value, self.values, place, indices=self.own)

    def at(self, number: Value) -> tuple[Value, Value]:
        b = self.builder
        place = b.add(self._base(), number)
        return b.load(self.coordinates, place), b.load(self.values, place)

    def _base(self) -> Value:
        b = self.builder
        return b.mul(named(b.worker(), "worker"), self.stride) if self.own else b.constant(0)

    def _beats(self, value: Value, rival: Value) -> Value:
        return self.builder.negate(holds_its_own(self.builder, "argmax", rival, value))

    def _cut(self, count: Value) -> Value:
        """Leaves the largest entries at the front of the list, and returns the least of them."""
        b = self.builder
        bar, ties = self._quickselect(count, lambda number: self.at(number)[1])

        def sift(number: Value, kept: Value, ties: Value) -> Values:
            coordinate, value = self.at(number)
            self.put(named(kept, "kept"), coordinate, value)
            wins = self._beats(value, bar)
            is_tie = b.negate(b.op("or", wins, self._beats(bar, value)))
            stays = b.op("or", wins, b.op("and", is_tie, b.op("gt", named(ties, "ties"), 0)))
            return [b.add(kept, b.cast(stays, INDEX)), b.sub(ties, b.cast(is_tie, INDEX))]

        b.for_(0, count, sift, [b.constant(0), ties], name="n")
        return bar

    def _quickselect(self, count: Value, value_at: Callable[[Value], Value]) -> Values:
        """The least of the `most` largest values, and how many of those are equal to it.

        The scratch has two halves. What beats a pivot stays in its half, and what loses to it goes
        to the other.
        """
        b, start = self.builder, self.builder.mul(self._base(), 2)

        def copy(number: Value) -> None:
            b.store(value_at(number), self.scratch, b.add(start, number), indices=self.own)

        def narrow(_: Value, rank: Value, size: Value, here: Value, there: Value) -> Values:
            pivot = self._pivot(named(here, "here"), named(size, "size"))
            above, below = self._partition(pivot, size, here, named(there, "there"))
            passed = b.sub(size, below)
            is_above, is_below = b.op("le", named(rank, "rank"), above), b.op("gt", rank, passed)
            return [
                pivot,
                b.sub(rank, b.select(is_above, 0, b.select(is_below, passed, above))),
                b.select(is_above, above, b.select(is_below, below, 0)),
                b.select(is_below, there, here),
                b.select(is_below, here, there),
            ]

        b.for_(0, count, copy, name="n")
        initial = [self.lowest, self.most, count, start, b.add(start, self.stride)]
        return b.while_(initial, lambda *state: b.op("gt", state[2], 0), narrow)[:2]

    def _pivot(self, first: Value, size: Value) -> Value:
        """The median of three values near the quarters of a part of the scratch.

        A hash of the size moves each by up to an eighth. Otherwise a periodic row could give
        its least value every time, and take quadratic time.
        """
        b = self.builder
        noise = b.mul(b.cast(size, U64), _SCRAMBLER)

        def near(quarter: int) -> Value:
            jitter = b.cast(b.op("and", b.op("shr", noise, 64 - 14 * quarter), 2**14 - 1), INDEX)
            share = b.add(jitter, (2 * quarter - 1) * 2**13)  # of 2**16
            return b.load(self.scratch, b.add(first, b.op("shr", b.mul(size, share), 16)))

        x, y, z = map(near, (1, 2, 3))
        x_wins = self._beats(x, y)
        low, high = b.select(x_wins, y, x), b.select(x_wins, x, y)
        capped = b.select(self._beats(z, high), high, z)
        return named(b.select(self._beats(low, capped), low, capped), "pivot")

    def _partition(self, pivot: Value, size: Value, here: Value, there: Value) -> Values:
        """Packs what beats the pivot `here`, and what loses to it `there`. Returns both counts."""
        b = self.builder

        def deal(place: Value, above: Value, below: Value) -> Values:
            value = b.load(self.scratch, place)
            for cursor in (named(above, "above"), named(below, "below")):
                b.store(value, self.scratch, cursor, indices=self.own)
            wins, loses = self._beats(value, pivot), self._beats(pivot, value)
            return [b.add(above, b.cast(wins, INDEX)), b.add(below, b.cast(loses, INDEX))]

        above, below = b.for_(here, b.add(here, size), deal, [here, there], name="n")
        return [b.sub(above, here), b.sub(below, there)]
