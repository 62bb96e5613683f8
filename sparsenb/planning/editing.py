"""Copies a plan with some of its indices, expressions or nodes replaced."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Expr, substitute
from sparsenb.planning.plan import Assign, Forall, Plan, Sequence, Where
from sparsenb.support.stack import recursive


def mapped[T](part: T, by: Mapping[Index, Subscript]) -> T:
    """A plan or an expression with other indices."""

    def change(node: object) -> object:
        if isinstance(node, Index):
            return by[node].indices[0] if node in by else node
        return substitute(node, by) if isinstance(node, Expr) else None

    return _rebuilt(part, change)


def changed(plan: Plan, change: Callable[[Expr], Expr]) -> Plan:
    """The plan with each of its expressions changed, but for the targets."""
    return _rebuilt(plan, lambda node: change(node) if isinstance(node, Expr) else None, "target")


def swapped(plan: Plan, old: Plan, new: Plan) -> Plan:
    """The plan with one of its nodes replaced."""
    return _rebuilt(plan, lambda node: new if node is old else None)


@recursive
def _rebuilt(part: Any, change: Callable[[object], object], kept: str = "") -> Any:
    """A copy of a tree, with each part replaced for which `change` gives another."""
    if (new := change(part)) is not None:
        return new
    if isinstance(part, tuple):
        items = [_rebuilt(item, change, kept) for item in part]
        return tuple(items) if type(part) is tuple else type(part)(*items)
    if not isinstance(part, Assign | Forall | Where | Sequence):
        return part
    names = (field.name for field in fields(part) if field.name != kept)
    return replace(part, **{name: _rebuilt(getattr(part, name), change, kept) for name in names})
