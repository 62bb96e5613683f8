"""Computes and draws the tree of partial results of a parallel reduction.

The loop's iterations are cut into a few shares, each with a partial result. Their total is then
followed through the operations after the loop, until it is stored, returned or handed on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparsenb.analysis.affine.nests import loop_variable
from sparsenb.analysis.independence import independence
from sparsenb.compiler.compilation import Part
from sparsenb.ir.core import Op, Value
from sparsenb.ir.interpreter.batches import can_batch, combiner, contributions
from sparsenb.ir.interpreter.running import BoundedInterpreter, Environment, OutOfFuel, Stop
from sparsenb.ir.opcodes import ELEMENTWISE, LOOPS
from sparsenb.ir.structure import initial_values
from sparsenb.support.operators import OPERATORS, PLACES
from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.numerals import element_name, operation, six_digits
from sparsenb.views.tokens import CHARACTER_WIDTH

SHARES = 8
_START = "the starting value"
_SEARCH_FUEL = 3_000  # for finding a longer run of an inner loop, once there is one to draw


class Found(NamedTuple):
    """A partial result of an `argmax` or an `argmin`: an extreme, and its place."""

    value: Any
    place: Any


def _reduced(kind: str, terms: Any) -> Any:
    """The reduction of an array of terms, or for a place, of a `Found` of two arrays."""
    if kind not in PLACES:
        return combiner(kind).reduce(terms, dtype=terms.dtype)
    values, extreme = terms.value, _reduced(PLACES[kind], terms.value)
    return Found(extreme, terms.place[(values == extreme) | (values != values)].min())


def _combined(kind: str, left: Any, right: Any) -> Any:
    if kind not in PLACES:
        return combiner(kind)(left, right)
    return _reduced(kind, Found(*map(np.array, zip(left, right))))


def _paired(kinds: Sequence[str], items: Sequence[Any]) -> list[Any]:
    """An item for each reduction. That of a place becomes a `Found`, with its extreme's."""
    pairs = enumerate(zip(kinds, items))
    return [Found(items[n - 1], item) if kind in PLACES else item for n, (kind, item) in pairs]


def _own(partial_result: Any) -> Any:
    return partial_result.place if isinstance(partial_result, Found) else partial_result


@dataclass(frozen=True)
class FollowingOp:
    """An operation after the loop. `note` says what the total meets in it."""

    name: str
    operands: tuple[Any, ...]
    note: str
    result: Any


@dataclass
class ReductionTree:
    """One reduction in one run of its loop, which has `count` iterations.

    `where` has the indices of the loops around it. `shares` has the iterations, counted from 0,
    that each of the `partials` combines. The `steps` lead from their total to `name`, which the
    function has `stored`, `updated` as other iterations will too, `returned`, `handed on` to an
    outer loop, or merely `computed`.
    """

    kind: str
    count: int
    shares: list[range]
    partials: list[Any]
    name: str
    ending: str = "computed"
    where: dict[str, int] = field(default_factory=dict)
    steps: tuple[FollowingOp, ...] = ()
    # The steps that lead to each value that depends on the total, while it is being followed.
    trails: dict[Value, tuple[FollowingOp, ...]] = field(default_factory=dict, repr=False)

    @property
    def levels(self) -> list[list[Any]]:
        """The partial results, then those of each pair of them, and so on down to the total."""
        levels = [self.partials]
        with np.errstate(all="ignore"):
            while (level := levels[-1])[1:]:
                pairs = (level[n : n + 2] for n in range(0, len(level), 2))
                levels.append([reduce(partial(_combined, self.kind), pair) for pair in pairs])
        return levels

    @property
    def result(self) -> Any:
        return self.steps[-1].result if self.steps else _own(self.levels[-1][0])

    @property
    def is_whole(self) -> bool:
        return self.shares[-1].stop == self.count

    @property
    def is_final(self) -> bool:
        return self.is_whole and self.ending != "updated"


def find_trees(
    part: Part, loop: Op, arguments: Sequence[Any], fuel: float, most: int | None = None
) -> list[ReductionTree]:
    """Runs a function, and returns a tree for each reduction of the loop's longest early run.

    There are none if it has no iterations, and `OutOfFuel` is raised if no run ends in time. With
    `most`, a longer run is cut to that many iterations.
    """
    builder = _TreeBuilder(part, loop, fuel, most)
    try:
        builder.start(arguments)
    except Stop:
        pass
    except OutOfFuel:
        if not builder.trees:
            raise
    # The tree of a place also shows the extreme, which is carried just before it.
    followers = [tree.kind for tree in builder.trees[1:]] + [""]
    return [tree for tree, follower in zip(builder.trees, followers) if follower not in PLACES]


class _TreeBuilder(BoundedInterpreter):
    """An interpreter that sums one loop in shares, and follows the total to where it is stored."""

    def __init__(self, part: Part, loop: Op, fuel: float, most: int | None) -> None:
        super().__init__(part.listed, fuel, self.observe)
        self.nest, self.loop, self.most = part.nest, loop, most
        loops = [op for op in part.listed.walk() if op.name in LOOPS]
        self.around = [op for op in loops if op is not loop and loop in op.walk()]
        self.ends = {block.terminator: op for op in self.around for block in op.blocks}
        others = (op for op in loops if op not in self.around)
        self.unfollowed = {op for other in others for op in other.walk()}
        self.trees: list[ReductionTree] = []
        self.search_end = 0.0  # the fuel at which the search for a longer run ends

    # Running

    def run_parallel(self, op: Op) -> list[Any]:
        if op in self.around or not (op is self.loop or can_batch(op)):
            return super().run_parallel(op)
        iterations = range(*self.read(op.operands[:3]))
        kinds, starts = op.blocks[0].terminator.attrs["kinds"], self.read(initial_values(op))
        if not iterations:
            return starts
        taken = iterations[: self.most] if op is self.loop else iterations
        count = min(len(taken), SHARES)
        bounds = (len(taken) * n // count for n in range(count + 1))
        shares = [range(*pair) for pair in pairwise(bounds)]
        trees = [
            ReductionTree(kind, len(iterations), shares, partials, result.name or "total")
            for kind, result, partials in zip(kinds, op.results, self.partials(op, taken, shares))
        ]
        firsts = zip(trees, _paired(kinds, starts))
        totals = [_own(_combined(tree.kind, first, tree.levels[-1][0])) for tree, first in firsts]
        if op is self.loop and len(iterations) > self.longest:
            self.follow(trees, starts, totals)
        return totals

    def partials(self, loop: Op, iterations: range, shares: list[range]) -> list[list[Any]]:
        """For each reduction, the result of each share."""
        kinds = loop.blocks[0].terminator.attrs["kinds"]
        pieces: list[list[list[Any]]] = [[[] for _ in shares] for _ in kinds]
        done = 0
        for batch in self.batches(loop, iterations):
            for number, share in enumerate(shares):
                part = slice(max(share.start - done, 0), max(share.stop - done, 0))
                some = [terms[part] for terms in batch]
                for kind, terms, found in zip(kinds, _paired(kinds, some), pieces):
                    found[number] += [_reduced(kind, terms)] if len(some[0]) else []
            done += len(batch[0]) if batch else 0
        functions = (partial(_combined, kind) for kind in kinds)
        return [[reduce(f, piece) for piece in found] for f, found in zip(functions, pieces)]

    def batches(self, loop: Op, iterations: range) -> Iterator[list[np.ndarray]]:
        if can_batch(loop):
            return contributions(self, loop, iterations)
        terms = (self.run(loop.blocks[0], [np.int64(n)]) for n in iterations)
        return ([np.array([term]) for term in each] for each in terms)

    def where(self) -> dict[str, int]:
        """The index of each loop around, or else its counter, as for a tile."""
        found: dict[str, int] = {}
        for loop in self.around:
            indices = loop.label.indices if loop.label else ()
            counters = [] if loop.name == "while" else loop.blocks[0].arguments[: len(indices)]
            inside = [v for block in loop.blocks for op in block.ops for v in op.results]
            values = [loop_variable(loop)] if not self.nest else [*counters, *inside]
            named = [v for v in values if v.name in indices and v in self.environment]
            found |= {v.name: int(self.environment[v]) for v in named or counters}
        return found

    # Following

    @property
    def longest(self) -> int:
        return self.trees[0].count if self.trees else 0

    def follow(self, trees: list[ReductionTree], starts: list[Any], totals: list[Any]) -> None:
        if self.longest < 2:
            self.search_end = self.fuel - _SEARCH_FUEL
        self.trees = trees
        for tree, result, start, total in zip(trees, self.loop.results, starts, totals):
            if not _is_neutral(tree.kind, start) and tree.kind not in PLACES:
                tree.steps = (FollowingOp(tree.kind, (start, tree.result), _START, total),)
            tree.where, tree.trails[result] = self.where(), tree.steps
        if not trees[0].is_whole:
            raise Stop

    def observe(self, op: Op, environment: Environment) -> None:
        if environment.entered or op in self.unfollowed:
            return
        for tree in self.trees:
            if tree.trails:
                self.extend(tree, op)
                self.finish(tree, op)
        is_final = not self.around or self.longest >= SHARES or self.fuel < self.search_end
        if self.trees and is_final and not any(tree.trails for tree in self.trees):
            raise Stop

    def extend(self, tree: ReductionTree, op: Op) -> None:
        """Notes the steps to each of the operation's results that depends on the total."""
        trails = tree.trails
        if op.name in ("if", "select"):
            is_true = self.environment[op.operands[0]]
            sides = [b.terminator.operands for b in op.blocks] or [[x] for x in op.operands[1:]]
            for result, side in zip(op.results, sides[not is_true]):
                if side in trails:
                    trails[result] = trails[side]
                elif op.operands[0] in trails:
                    step = FollowingOp("select", (is_true,), "", self.environment[result])
                    trails[result] = *trails[op.operands[0]], step
        elif op.name in ELEMENTWISE and (sources := [x for x in op.operands if x in trails]):
            source = max(sources, key=lambda value: len(trails[value]))
            trails[op.result] = trails[source] + self.steps(tree, op, source)
        for result in op.results:
            if result in trails and result.name == tree.name:
                tree.steps = trails[result]

    def steps(self, tree: ReductionTree, op: Op, source: Value) -> tuple[FollowingOp, ...]:
        """The operation as a step. There is none if it only casts, or adds the identity."""
        result, others = self.environment[op.result], [x for x in op.operands if x is not source]
        if op.name == "cast" and np.array_equal(result, self.environment[source], equal_nan=True):
            return ()
        note = self.note(tree, op, others[0]) if others else ""
        if note == _START and _is_neutral(tree.kind, self.environment[others[0]]):
            return ()
        return (FollowingOp(op.name, tuple(self.read(op.operands)), note, result),)

    def note(self, tree: ReductionTree, op: Op, operand: Value) -> str:
        if "combines" in op.attrs and op.result.name == tree.name:
            return _START
        if op.name in PLACES:
            return "the first absent entry" if op.origin.is_rare else ""
        maker = operand.op
        if maker and maker.name == "load":
            return self.element(*maker.operands)
        # The emitter accounts for what a sparse loop skips within the reduction's own term.
        is_own = self.nest and op.name == tree.kind and op.origin.span == self.loop.origin.span
        if is_own and maker and not maker.blocks and not self.loop.attrs["label"].dense:
            return "the absent entries"
        return operand.name

    def finish(self, tree: ReductionTree, op: Op) -> None:
        """Ends the tree if the operation stores, returns or hands on a value that it leads to."""
        if op.name not in ("store", "return") and op not in self.ends:
            return
        operands = op.operands[:1] if op.name == "store" else op.operands
        reached = [value for value in operands if value in tree.trails]
        if reached:
            value = min(reached, key=lambda each: len(tree.trails[each]))
            tree.steps = tree.trails[value]
            if op.name == "store":
                tree.name = self.element(*op.operands[1:])
                tree.ending = "updated" if self.is_repeated(op) else "stored"
            elif op.name == "return":
                tree.name = self.nest.name if self.nest else value.name or "result"
                tree.ending = "returned"
            else:
                tree.ending = "handed on"
        if reached or op.name != "store":
            tree.trails.clear()

    def is_repeated(self, store: Op) -> bool:
        """Whether other iterations of a kernel's outer loops can update the same element."""
        outer = (loop for loop in self.around if self.nest and "index" in loop.attrs)
        collisions = (each for loop in outer for each in independence(loop).collisions)
        return bool(store.attrs.get("combine")) and any(c.store is store for c in collisions)

    def element(self, array: Value, *subscripts: Value) -> str:
        return element_name(array.name, self.read(subscripts))


def _is_neutral(kind: str, value: Any) -> bool:
    return bool(OPERATORS[kind].identity(value.dtype) == value)


# Drawing

_RISE, _HEIGHT = 46, 22
_MOST_STEPS = 5
_TICKS = "snb-small snb-muted snb-middle"


def tree_figure(tree: ReductionTree) -> Figure:
    """Draws a tree. Each leaf is a share of the iterations, as a thread or a lane would have."""
    canvas, levels = Canvas(), tree.levels
    labels = [f"#{s.start + 1}–{s.stop}" if s[1:] else f"#{s.stop}" for s in tree.shares]
    spacing = max(map(_width, (*map(_text, tree.partials), *(label[1:] for label in labels)))) + 6
    xs, y = [number * spacing for number in range(len(labels))], 0.0
    for x, label, value in zip(xs, labels, levels[0]):
        canvas.text(x, -22, label, _TICKS)
        _node(canvas, x, y, _text(value), "snb-node")
    for level in levels[1:]:
        pairs, y = [xs[n : n + 2] for n in range(0, len(xs), 2)], y + _RISE
        xs = [sum(pair) / len(pair) for pair in pairs]
        for x, pair, value in zip(xs, pairs, level):
            _wires(canvas, pair, x, y)
            if pair[1:]:
                sign = OPERATORS[PLACES.get(tree.kind, tree.kind)].spelling
                canvas.text(x, y - 26, sign, "snb-mono snb-middle snb-hue snb-reduce")
            _node(canvas, x, y, _text(value), "snb-cell snb-reduce")
    (x,) = xs
    for action, note, value in _actions(tree.steps):
        y += _RISE
        _wires(canvas, xs, x, y)
        words = [(action, "snb-hue snb-reduce"), (f"  {note}" * bool(note), "snb-muted")]
        canvas.text(x + 8, y - _RISE / 2, words, "snb-mono snb-pre")
        _node(canvas, x, y, six_digits(value), "snb-cell snb-reduce")
    name = tree.name if tree.is_final else f"{tree.name}, so far"
    canvas.text(x, y + 24, name, "snb-mono snb-keyword snb-middle")
    return canvas.figure(f"A tree of partial results for {tree.name}")


def _actions(steps: Sequence[FollowingOp]) -> list[tuple[str, str, Any]]:
    """The label, note and result of each step. Many, as for a complex product, become one."""
    if len(steps) > _MOST_STEPS:
        return [("…", f"{len(steps)} more operations", steps[-1].result)]
    return [(_action(step), step.note, step.result) for step in steps]


def _action(step: FollowingOp) -> str:
    """A step's label, such as "3 * (-2)" or "max(-1, 0)"."""
    operands = list(map(six_digits, step.operands))
    operator = OPERATORS.get(step.name)
    if step.name == "select":
        return f"chosen by {operands[0]}"
    if step.name in PLACES:
        found = map(Found, step.operands[2:], step.operands[:2])
        return f"{step.name}({', '.join(map(_text, found))})"
    if step.name == "cast":
        return f"{step.result.dtype}({operands[0]})"
    return operation(operator.spelling if operator else step.name, *operands)


def _text(value: Any) -> str:
    if not isinstance(value, Found):
        return six_digits(value)
    is_nowhere = _is_neutral("argmax", value.place)
    return "none" if is_nowhere else f"{six_digits(value.value)} at {value.place}"


def _wires(canvas: Canvas, sources: Sequence[float], x: float, y: float) -> None:
    top, bottom = y - _RISE + _HEIGHT / 2, y - _HEIGHT / 2
    canvas.lines([((source, top), (x, bottom)) for source in sources], "snb-wire")


def _width(text: str) -> float:
    return max(32, len(text) * CHARACTER_WIDTH + 10)


def _node(canvas: Canvas, x: float, y: float, text: str, classes: str) -> None:
    canvas.box(x - _width(text) / 2, y - _HEIGHT / 2, _width(text), _HEIGHT, classes)
    canvas.text(x, y, text, "snb-mono snb-middle snb-partial")
