"""Prints a plan, as the docstring of `plan.py` shows one."""

from collections.abc import Callable
from typing import NamedTuple

from sparsenb.notation.printing import show
from sparsenb.notation.tree import Apply, Expr, replaced
from sparsenb.planning.plan import (
    Assembly,
    Assign,
    Forall,
    Nest,
    Plan,
    Scan,
    Sequence,
    Where,
    parts_of,
)
from sparsenb.storage.spelling import format_name
from sparsenb.support.operators import OPERATORS
from sparsenb.support.stack import recursive


class PlanLine(NamedTuple):
    """One line of a printed plan, `depth` steps in, and the node that it spells."""

    depth: int
    text: str
    node: Plan


def plan_lines(plan: Plan, spell: Callable[[Expr], str] = show) -> list[PlanLine]:
    """Prints a plan, with `spell` for the values that it assigns."""
    return _lines(plan, {}, spell)


@recursive
def _lines(plan: Plan, numbers: dict[Expr, Expr], spell: Callable[[Expr], str]) -> list[PlanLine]:
    """`numbers` has the temporary that stands for each reduction."""

    def block(head: str, inner: Plan | None = None) -> list[PlanLine]:
        lines = _lines(inner, numbers, spell) if inner else []
        return [PlanLine(0, head, plan), *(line._replace(depth=line.depth + 1) for line in lines)]

    match plan:
        case Assign():
            lines = []
            for part in plan.parts:
                spelling = OPERATORS[part.combine].spelling if part.combine else ""
                value = replaced(part.value, numbers)
                lines.append(PlanLine(0, f"{show(part.target)} {spelling}= {spell(value)}", part))
                numbers = numbers | {Apply("dense", (part.value,), dtype=value.dtype): part.target}
            return lines
        case Forall(index, body, tile, bounds, band):
            loop = f"for all tiles of {tile} along {index}" if tile else f"for all {index}"
            split = f", split at {index} {band.bounds}" if band else ""
            return block(f"{loop} {bounds}".rstrip() + split, body)
        case Where(consumer, producer, holds, only_if):
            named = dict(zip(parts_of(holds), plan.totals)) if holds else {}
            where = "where, only if it is needed," if only_if else "where"
            where = "where, one row at a time," if plan.whole else where
            return [*_lines(consumer, numbers | named, spell), *block(where, producer)]
        case Sequence(parts):
            return [line for part in parts for line in _lines(part, numbers, spell)]
        case Nest(body, Assembly(indices=indices, keeps=Expr() as count)):
            return block(f"keeping the {show(count)} largest along {indices[-1]}", body)
        case Nest(body, scan=Scan(index, total, backwards)):
            way = f"{OPERATORS[total.operator].reduction} along {index}" + ", backwards" * backwards
            return [*_lines(body, numbers, spell), *block(f"{plan.name} = its running {way}")]
        case Nest(body):
            return _lines(body, numbers, spell)
    return block(f"{plan.name} = {plan.source} as {format_name(plan.format)}")
