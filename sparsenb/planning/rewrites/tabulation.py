"""Replaces reductions by lookups in tables, for `scans.py`, `joins.py` and `picks.py`.

In `sum[j]((j <= i) * x(j))`, only a *coupling*, here `j <= i`, ties the terms to `i`. Such sums
share most of their work, which a table can do once.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from sparsenb.notation.subscript import Subscript
from sparsenb.notation.tree import Access, Expr, Reduce, replaced, substitute
from sparsenb.planning.absence import watches
from sparsenb.planning.contraction import room_for
from sparsenb.planning.copies import Copies
from sparsenb.planning.costs import Costs
from sparsenb.planning.goals import Goal
from sparsenb.planning.rewrites.padding import pad_reductions
from sparsenb.planning.rewrites.regrouping import factorings

_ASSOCIATIVE = "add", "mul", "min", "max", "and", "or"


class Lookup(NamedTuple):
    """What to `read` in place of a reduction, and the `tables` that it needs."""

    read: Expr
    tables: list[Goal]


class Tabulator(NamedTuple):
    """One kind of table. `lookup` takes a reduction, a coupling, and whether absence matters."""

    rule: str
    reason: str
    couplings: Callable[[Expr], Iterable[Expr]]
    lookup: Callable[[Reduce, Expr, bool, Copies], Lookup | None]


def tabulated(goal: Goal, copies: Copies, kind: Tabulator) -> Goal:
    """The goal with each reduction that suits this kind of table read from one."""
    needs = dict.fromkeys(goal.needs)

    def looked_up(node: Expr, watched: bool) -> Expr:
        if isinstance(node, Reduce) and node.operator in _ASSOCIATIVE:
            for coupling in (c for c in kind.couplings(node.body) if not _is_captured(c, node)):
                found = kind.lookup(node, coupling, watched, copies)
                if found and all(_fits(table.target, goal) for table in found.tables):
                    needs.update(dict.fromkeys(found.tables))
                    return found.read
        return node.map(lambda child: looked_up(child, watches(node, child, watched)))

    def factored(node: Expr, watched: bool) -> Expr:
        for form in _forms(node, kind.couplings(node.body)) if isinstance(node, Reduce) else ():
            if (new := looked_up(form, watched)) is not form:
                return new
        return node.map(lambda child: factored(child, watches(node, child, watched)))

    if not any(kind.couplings(node.body) for node in goal.value.walk() if isinstance(node, Reduce)):
        return goal
    value = factored(pad_reductions(goal.value), False)
    is_new = len(needs) > len(goal.needs)
    return goal.rewritten(value, kind.rule, kind.reason, needs=tuple(needs)) if is_new else goal


def _is_captured(coupling: Expr, node: Reduce) -> bool:
    """Whether an inner reduction runs over its indices too, and so has a coupling of its own."""
    inner = (part for part in node.body.walk() if isinstance(part, Reduce))
    return any(set(n.over) & set(coupling.indices) and coupling in n.walk_all() for n in inner)


def _forms(node: Reduce, couplings: Iterable[Expr]) -> list[Expr]:
    """The reduction, and its forms with the factors that vary with `i` taken out past `j <= i`.

    That saves a loop only with a table, so `factorings` is shown a coupling that lacks `i`.
    """
    forms: list[Expr] = []
    for coupling in couplings:
        for index in coupling.indices:
            hidden = substitute(coupling, {index: Subscript.of(index._replace(twin=-1))})
            others = factorings(replaced(node, {coupling: hidden}))
            forms += (replaced(form, {hidden: coupling}) for form in others)
    return [form for form in dict.fromkeys(forms) if set(form.indices) == set(node.indices)]


def _fits(table: Access, goal: Goal) -> bool:
    """Whether a dense table is small enough beside the goal's own tensors."""
    size = Costs(goal.value, goal.sizes).size(table.spanning.indices)
    return not goal.sizes.extents or size <= room_for(goal.value, goal.target, goal.sizes)
