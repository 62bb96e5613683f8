"""Runs a guarded merge on vector lanes, many coordinates in each step.

`matching` or `ordering` lays a step's coordinates out on lanes, and `merge_bodies` runs the loop's
body there.
"""

from sparsenb.analysis.merges import LaneMerge
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import Vector
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.vector.matching import common, tallied, tallied_in_common
from sparsenb.transforms.vector.merge_bodies import all_at_once, one_by_one
from sparsenb.transforms.vector.merge_steps import Layout, Piece, Step, Unread
from sparsenb.transforms.vector.ordering import in_order
from sparsenb.transforms.vector.sorting_network import HALF, LANES
from sparsenb.transforms.vector.widen import horizontal


def merge_reason(merge: LaneMerge) -> str:
    how = "sorts" if _layout(merge) is in_order else "matches"
    unless = ", unless their lengths are so unequal that skipping ahead is quicker"
    return (
        f"It {how} {LANES} coordinates of each operand at a time on vector lanes"
        f"{unless if merge.loop.attrs['needs'] else ''}."
        f"{'' if merge.is_wide else ' Its body then takes them one by one.'}"
    )


def merge_on_lanes(rewriter: Rewriter, merge: LaneMerge, hardware: Hardware) -> Values:
    """What replaces the loop's results. Only those that the body carries are of any use."""
    b = rewriter.builder
    lengths = [b.sub(rewriter.new(w.last), rewriter.new(w.first)) for w in merge.walkers]
    needed = [lengths[number] for number in merge.loop.attrs["needs"]]
    is_even = b.truth(True)
    if needed:
        limit = b.mul(b.add(b.combine("min", needed), 2), hardware.tuning.merge_max_skew)
        is_even = b.op("le", b.combine("add", lengths), limit)
    carried = b.if_(
        is_even,
        lambda: _Loop(rewriter, merge, hardware).build(),
        lambda: rewriter.copy(merge.loop).results[len(lengths) : len(merge.loop.operands)],
    )
    return [*lengths, *carried]


def _layout(merge: LaneMerge) -> Layout:
    is_product = len(merge.loop.attrs["needs"]) == len(merge.walkers)
    # In a product everyone has each coordinate, so there is no need to ask who does.
    asked = {walker.hit for walker in merge.walkers if not is_product} | merge.positions.keys()
    asks = any(op.name == "store" or asked.intersection(op.operands) for op in merge.lanes.ops)
    only_counts = merge.is_wide and not asks and not any(merge.kinds)
    if is_product:
        return tallied_in_common if only_counts else common
    return tallied if only_counts else in_order


class _Loop:
    def __init__(self, rewriter: Rewriter, merge: LaneMerge, hardware: Hardware) -> None:
        self.rewriter = rewriter
        self.hardware = hardware
        self.builder = rewriter.builder
        self.merge = merge
        self.lasts = [rewriter.new(walker.last) for walker in merge.walkers]

    def build(self) -> Values:
        b, kinds, loop = self.builder, self.merge.kinds, self.merge.loop
        initial = self.rewriter.all_new(loop.operands)
        firsts, totals = initial[: len(self.lasts)], initial[len(self.lasts) :]
        partials = [
            b.identity(kind, Vector(total.type.element, HALF)) if kind else total
            for kind, total in zip(kinds, totals)
        ]
        results = b.while_([*firsts, *partials], self.goes_on, self.step, label=loop.label)
        return [
            b.op(kind, total, horizontal(b, kind, result)) if kind else result
            for kind, total, result in zip(kinds, totals, results[len(firsts) :])
        ]

    def goes_on(self, *positions: Value) -> Value:
        """One test of the lengths left is one branch to mispredict, not one for each operand."""
        b, needs = self.builder, self.merge.loop.attrs["needs"]
        left = [b.sub(last, position) for position, last in zip(positions, self.lasts)]
        remains = b.combine("min", [left[n] for n in needs]) if needs else b.combine("or", left)
        return b.op("gt", remains, 0)

    def step(self, *values: Value) -> Values:
        b, operands = self.builder, []
        for walker, position, last in zip(self.merge.walkers, values, self.lasts):
            array = self.rewriter.new(walker.coordinates)
            operands.append(Unread(array, position, b.sub(last, position)))
        step = Step(b, operands, self.run, self.hardware)
        results = _layout(self.merge)(step, values[len(operands) :])
        following = [b.add(unread.position, length) for unread, length in zip(operands, results)]
        return [*following, *results[len(operands) :]]

    def run(self, piece: Piece, carried: Values) -> Values:
        if self.merge.is_wide:
            return all_at_once(self.rewriter, self.merge, piece, carried, self.hardware.tuning)
        return one_by_one(self.rewriter, self.merge, piece, carried)
