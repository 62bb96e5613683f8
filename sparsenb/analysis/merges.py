"""Takes a guarded merge loop apart: its iterators, and the body that runs at each coordinate."""

from dataclasses import dataclass

from sparsenb.analysis.lanes import Lanes, subscripts_of
from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.core import Block, Op, Value, users
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.types import INDEX

MAX_ITERATORS = 4


@dataclass(frozen=True)
class Walker:
    """An iterator over `coordinates[first:last]`. In the body it is at `position`, if it `hit`."""

    coordinates: Value
    first: Value
    last: Value
    position: Value
    hit: Value


@dataclass(frozen=True)
class LaneMerge:
    """`lanes` describes the body as if it were a `for` whose variable is the merged coordinate.

    Each value that it carries is a reduction of some kind, or else None: a counter, which goes up
    by one for each entry that the body appends.
    """

    loop: Op
    walkers: list[Walker]
    lanes: Lanes
    kinds: list[str | None]
    positions: dict[Value, Walker]  # subscripts of a walker's values
    counters: set[Value]
    is_wide: bool  # or else the body must run on one coordinate at a time, and `kinds` are all None


def as_lane_merge(loop: Op) -> LaneMerge | None:
    """None if the body needs more of its iterators than their positions, or merges in its turn."""
    walkers = _walkers(loop)
    # An iterator that nothing reads has been removed, and then `needs` no longer numbers them.
    if not 2 <= len(walkers) == loop.attrs["iterators"] <= MAX_ITERATORS:
        return None
    positions = {walker.position: walker for walker in walkers}
    body = _body(loop, walkers, positions)
    if body is None or any(op.name == "while" for op in body.walk()):
        return None
    kinds: list[str | None] = [None] * len(body.results)
    narrow = LaneMerge(loop, walkers, Lanes(body), kinds, positions, set(), is_wide=False)
    return _as_wide(loop, walkers) or narrow


def _as_wide(loop: Op, walkers: list[Walker]) -> LaneMerge | None:
    """None if the body needs more of its iterators than their values, or cannot run on lanes."""
    positions = {walker.position: walker for walker in walkers}
    for op in loop.blocks[1].walk():  # an absent entry is read at position 0, and ignored
        if op.name == "select" and op.operands[1] in positions:
            positions[op.result] = positions[op.operands[1]]
    body = _body(loop, walkers, positions)
    if body is None or any(op.name in LOOPS for op in body.blocks[0].walk()):
        return None
    uses = users(body)
    loads = [use for position in positions for use in uses.get(position, ())]
    if not all(_reads_values(use, positions) for use in loads):
        return None
    kinds: list[str | None] = []
    counters: set[Value] = set()
    for carried, verdict in zip(body.blocks[0].arguments[1:], recognize(body)):
        counting = _as_counter(carried, body, uses)
        if not counting and not isinstance(verdict, Reduction):
            return None
        counters |= counting
        kinds.append(verdict.kind if isinstance(verdict, Reduction) and not counting else None)
    lanes = Lanes(body, [*positions, *(walker.hit for walker in walkers)], counts=False)
    # Each coordinate comes once, so a dense result may be scattered to, but nothing else.
    stores = (
        op for op in lanes.ops if op.name == "store" and counters.isdisjoint(subscripts_of(op))
    )
    if lanes.obstacle() or any(loop.attrs["index"] not in op.attrs["indices"] for op in stores):
        return None
    return LaneMerge(loop, walkers, lanes, kinds, positions, counters, is_wide=True)


def _walkers(loop: Op) -> list[Walker]:
    """The test reads `coordinates[p if p < last else 0]`, and the body yields `position + hit`."""
    before, after = loop.blocks
    found = []
    for number, peek in enumerate(op for op in before.ops if op.attrs.get("role") == "coordinates"):
        clamp, advance = peek.operands[1].op, after.terminator.operands[number].op
        if not (clamp and clamp.name == "select" and advance and advance.name == "add"):
            return []
        test, step = clamp.operands[0].op, advance.operands[1].op
        if not (test and step and test.operands[0] is before.arguments[number]):
            return []
        bounds = loop.operands[number], test.operands[1]
        found.append(Walker(peek.operands[0], *bounds, advance.operands[0], step.operands[0]))
    return found


def _body(loop: Op, walkers: list[Walker], positions: dict[Value, Walker]) -> Op | None:
    """The loop's body without what moves the iterators."""
    before, after = loop.blocks
    go, *passed = before.terminator.operands
    assert go.op
    coordinate = after.arguments[passed.index(go.op.operands[0])]
    carried = after.arguments[len(walkers) : len(loop.operands)]
    end = Op("yield", after.terminator.operands[len(walkers) :])
    given = {coordinate, *carried, *positions, *(walker.hit for walker in walkers)}

    needed, kept = set(end.operands) - given, [end]
    for op in reversed(after.ops[:-1]):
        has_effect = any(inner.name in ("store", "assert") for inner in op.walk())
        if has_effect or needed.intersection(op.results):
            kept.append(op)
            needed |= {value for inner in op.walk() for value in inner.operands} - given
    if needed.intersection(after.arguments):
        return None
    one = Op("constant", attrs={"value": 1})
    bounds = [coordinate, coordinate, Value(INDEX, op=one)]
    results = loop.results[len(walkers) : len(loop.operands)]
    block = Block([coordinate, *carried], kept[::-1])
    return Op("for", [*bounds, *loop.operands[len(walkers) :]], results, blocks=[block])


def _reads_values(use: Op, positions: dict[Value, Walker]) -> bool:
    return (
        _packs(use.result) if use.name == "load" else not positions.keys().isdisjoint(use.results)
    )


def _as_counter(carried: Value, body: Op, uses: dict[Value, list[Op]]) -> set[Value]:
    """Its values before and after its one increment, or nothing if it is not a counter."""
    values, increments, pending = {carried}, 0, [carried]
    parents = {block.terminator: op for op in body.walk() for block in op.blocks}
    while pending and carried.type == INDEX:
        value = pending.pop()
        for use in uses.get(value, ()):
            if use.name == "add" and use.operands[0] is value and _is_zero_or_one(use.operands[1]):
                increments += 1
                following = [use.result]
            elif use.name == "yield":
                is_inner = parents[use] is not body
                following = [parents[use].results[use.operands.index(value)]] if is_inner else []
            elif (
                use.name == "store"
                and value is carried is use.operands[-1]
                and _packs(use.operands[0])
            ):
                following = []
            else:
                return set()
            pending += [new for new in following if new not in values]
            values.update(following)
    return values if increments == 1 else set()


def _is_zero_or_one(value: Value) -> bool:
    is_flag = value.op and value.op.name == "cast" and value.op.operands[0].type.element.kind == "b"
    return value.constant == 1 or bool(is_flag)


def _packs(value: Value) -> bool:
    return value.type.element.dtype.itemsize >= 4
