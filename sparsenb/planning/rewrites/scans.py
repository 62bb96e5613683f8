"""Prefix sums: a reduction over a triangle is a running total, which takes one pass.

    sum[j]((j <= i) * x(j))  =  the same sum at i - 1,  plus  x(i)

So a temporary gets the terms that are new at each `i`, and is then accumulated along `i`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Coordinate,
    Expr,
    Extent,
    Guard,
    Present,
    Reduce,
    replaced,
    substitute,
)
from sparsenb.notation.types import apply, cast, literal, true_where
from sparsenb.planning.absence import absence, has_other_fill, may_be_present
from sparsenb.planning.bounds import conditions_of, narrowed
from sparsenb.planning.conditions import distance, solutions
from sparsenb.planning.contraction import room_for
from sparsenb.planning.copies import Copies, Goal
from sparsenb.planning.costs import Costs
from sparsenb.planning.plan import Scan
from sparsenb.planning.rewrites.padding import pad_reductions
from sparsenb.planning.rewrites.regrouping import factorings
from sparsenb.planning.search import watches
from sparsenb.support.promotion import DTYPES, accumulator

_RULE = "Keep a running total"
_REASON = (
    "Each reduction has all the terms of its neighbour's. A temporary gets only the new ones, and "
    "is then accumulated in one pass."
)
_ASSOCIATIVE = "add", "mul", "min", "max", "and", "or"
_I64 = DTYPES["i64"]


def with_running_totals(goal: Goal, copies: Copies) -> Iterator[Goal]:
    """The goal with its reductions over triangles read from scans, for each way to factor it."""
    sums = [n for n in goal.value.walk() if isinstance(n, Reduce) and conditions_of(n.body)]
    for form in _factored(sums[0]) if sums else ():
        value, needs = pad_reductions(replaced(goal.value, {sums[0]: form})), list[Goal]()
        value = _scanned(value, False, copies, needs)
        if needs and all(_fits(need.target, goal) for need in needs):
            yield goal.rewritten(value, _RULE, _REASON, needs=(*goal.needs, *needs))


def _factored(node: Reduce) -> list[Expr]:
    """The reduction, and its forms with the factors that vary with `i` taken out past `j <= i`.

    That saves a loop only for a scan, so `factorings` is shown a condition that lacks `i`.
    """
    forms: list[Expr] = [node]
    for condition in conditions_of(node.body):
        for index in () if narrowed(condition) else condition.indices:
            hidden = substitute(condition, {index: Subscript.of(index._replace(twin=-1))})
            others = factorings(replaced(node, {condition: hidden}))
            forms += (replaced(form, {hidden: condition}) for form in others)
    return [form for form in dict.fromkeys(forms) if set(form.indices) == set(node.indices)]


def _fits(temporary: Access, goal: Goal) -> bool:
    """Whether a dense temporary is small enough beside the goal's own tensors."""
    size = Costs(goal.value, goal.sizes, {}, lanes=False).size(temporary.indices)
    return size <= room_for(goal.value, goal.target, goal.sizes)


def _scanned(node: Expr, watched: bool, copies: Copies, needs: list[Goal]) -> Expr:
    """The expression with each such reduction replaced. The scans are added to `needs`.

    If it is `watched`, it matters where the expression is absent.
    """
    if not isinstance(node, Reduce) or not (found := next(_triangles(node), None)):
        return node.map(lambda child: _scanned(child, watches(node, child, watched), copies, needs))
    condition, is_new, scan = found

    def running(operator: str, body: Expr) -> Expr:
        over = tuple(index for index in node.over if index in body.indices)
        total = Reduce(operator, over, body, dtype=body.dtype, span=node.span)
        new = replaced(total, {condition: apply("and", condition, is_new)})
        goal = copies.table(new, new.indices, word="running")
        needs.append(replace(goal, scan=scan._replace(total=total)))
        return goal.target

    wide = accumulator(node.dtype) if node.operator == "add" else node.dtype
    total = cast(running(node.operator, cast(node.body, wide)), node.dtype)
    if not watched:
        return total
    # A dense array cannot say which sums had no terms, so a second one remembers.
    is_plain = absence(node.body).support == absence(condition).support
    has_terms = running("or", condition if is_plain else true_where(Present(node.body)))
    fill = literal(absence(node).fill, node.dtype, absence(node).annihilates)
    return Guard(has_terms, total, fill, dtype=node.dtype, span=node.span)


def _triangles(node: Reduce) -> Iterator[tuple[Apply, Expr, Scan]]:
    """Each condition such as `j <= i` that the terms need, and that is their only use of `i`.

    With it come the test for the terms that are new at `i`, and the scan that adds up the others.
    """
    if node.operator not in _ASSOCIATIVE or has_other_fill(node):
        return
    for condition in conditions_of(node.body):
        inner = [index for index in condition.indices if index in node.over]
        outer = [index for index in condition.indices if index in node.indices]
        if len(inner) != 1 or len(outer) != 1 or inner[0] not in solutions(condition):
            continue
        lower, upper, is_exact = solutions(condition)[inner[0]]
        rest = replaced(node.body, {condition: literal(True, condition.dtype)})
        is_needed = not may_be_present(node.body, frozenset([condition]))
        is_alone = is_needed and outer[0] not in rest.indices
        edge = None if lower and upper else lower or upper
        if is_alone and is_exact and edge and _keeps_pace(edge, outer[0]):
            scan = Scan(outer[0], node, backwards=not upper)
            yield condition, _is_new(inner[0], edge, scan), scan


def _keeps_pace(edge: Expr, index: Index) -> bool:
    """Whether a bound is the index, plus something that does not vary."""
    gap = distance(_coordinate(index), edge)
    return not isinstance(gap, list) or not any(part.indices for part in gap)


def _is_new(index: Index, edge: Expr, scan: Scan) -> Expr:
    """The test that a term lies on the triangle's edge, or else in the scan's first element."""
    first: Expr = literal(0, _I64)
    comparison, unbounded = "ge", np.iinfo(_I64).min
    if scan.backwards:
        first = apply("sub", Extent(scan.along, dtype=_I64), literal(1, _I64))
        comparison, unbounded = "le", np.iinfo(_I64).max
    is_later = apply("ne", _coordinate(scan.along), first)
    bound = apply("select", is_later, edge, literal(unbounded, _I64))
    return apply(comparison, _coordinate(index), bound)


def _coordinate(index: Index) -> Expr:
    return Coordinate(Subscript.of(index), dtype=_I64)
