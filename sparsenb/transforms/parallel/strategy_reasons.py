"""The sentences in which the strategies explain each loop."""

from sparsenb.analysis.independence import Collision, Independence
from sparsenb.ir.core import LoopLabel, Op
from sparsenb.support.decisions import Decision
from sparsenb.support.operators import OPERATORS

SPARSE_RESULT = "MLIR's strategies build a sparse result on one thread, entry after entry."
_WOULD_RACE = "In parallel it would race"


def merging(loop: Op) -> str:
    if not loop.label:
        return ""
    is_merge = " and " in loop.label.driver or loop.name == "merge"
    action = "It merges" if is_merge else "It takes runs of equal values among"
    return f"{action} {loop.label.driver}, so each step starts where the last one ended."


def also_unsafe(passed_over: str, loop: Op, facts: Independence) -> str:
    if not facts.collisions or _writes_in_order(facts):
        return f"{passed_over}."
    return f"{passed_over}; besides, {_collision(loop, facts.collisions[0])}."


def unsafe(loop: Op, facts: Independence) -> str:
    if _writes_in_order(facts):
        return "Each entry of the result goes after the last one, so the iterations run in order."
    if facts.collisions:
        return f"{_WOULD_RACE}: {_collision(loop, facts.collisions[0])}."
    return facts.spoiled[0].reason


def is_refused_race(decision: Decision) -> bool:
    """Is it about a loop that the strategy wanted in parallel, but whose iterations collide?"""
    return decision.reason.startswith(_WOULD_RACE)


def private(loop: Op, facts: Independence) -> str:
    collision = facts.collisions[0]
    return (
        f"Since {_collision(loop, collision)}, each thread fills a private copy of "
        f"`{collision.tensor}`, and the copies are combined afterwards."
    )


def own_writes(loop: Op, sparse_result: bool) -> str:
    stores = [op for op in loop.walk() if op.name == "store"]
    if not stores:
        return "Its iterations write nothing, so they cannot collide."
    if sparse_result:
        return (
            f"Each `{_index(loop)}` knows beforehand where its own entries of "
            f"`{_result(stores)}` go, so no two iterations collide."
        )
    return f"Each `{_index(loop)}` writes its own `{_element(stores[0])}`, so none collide."


def reduces(facts: Independence) -> str:
    spelling = OPERATORS[facts.reductions[0].kind].spelling
    return f"It carries only a reduction by `{spelling}`, whose parts can be combined in any order."


def tiles(band: LoopLabel) -> str:
    indices = " or ".join(f"`{index}`" for index in band.indices)
    return f"Tiles that differ in {indices} write different elements."


def _writes_in_order(facts: Independence) -> bool:
    return bool(facts.spoiled and facts.collisions)


def _collision(loop: Op, collision: Collision) -> str:
    index, element = _index(loop), _element(collision.store)
    if index in element.partition("[")[2].rstrip("]").split(","):
        return f"entries that repeat a value of `{index}` would write the same `{element}`"
    return f"different values of `{index}` write the same `{element}`"


def _index(loop: Op) -> str:
    return loop.label.indices[0] if loop.label else str(loop.attrs["index"])


def _result(stores: list[Op]) -> str:
    return next((op.origin.tensor for op in reversed(stores) if op.origin.tensor), "the result")


def _element(store: Op) -> str:
    return store.attrs.get("element", store.origin.tensor)
