"""Prefix sums: a reduction over a triangle is a running total, which takes one pass.

    sum[j]((j <= i) * x(j))  =  the same sum at i - 1,  plus  x(i)

So a temporary gets the terms that are new at each `i`, and is then accumulated along `i`. Any
other edge, as in `j <= p(i)`, is looked up in the running total for `j <= t`.
"""

from dataclasses import replace

from sparsenb.notation.subscript import Index, Subscript, unused_twin
from sparsenb.notation.tree import (
    Computed,
    Expr,
    Guard,
    Present,
    Reduce,
    reduced_indices,
    replaced,
    substitute,
)
from sparsenb.notation.types import (
    I64,
    apply,
    cast,
    coordinate_of,
    integer,
    length_of,
    literal,
    true_where,
)
from sparsenb.planning.absence import absence, absent_value, has_other_fill, may_be_present
from sparsenb.planning.bounds import conditions_of, narrowed
from sparsenb.planning.conditions import NO_LOWER, NO_UPPER, distance, solutions
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.plan import Scan
from sparsenb.planning.rewrites.tabulation import Lookup, Tabulator
from sparsenb.support.promotion import total_dtype


def _inequalities(body: Expr) -> list[Expr]:
    """The conditions between indices that leave more than a band."""
    return [c for c in conditions_of(body) if c.indices[1:] and not narrowed(c)]


def _by_scanning(node: Reduce, condition: Expr, watched: bool, copies: Copies) -> Lookup | None:
    """Reads a reduction from a running total, if the condition makes it one."""
    inner, *outer = sorted(condition.indices, key=lambda index: index not in node.over)
    rest = replaced(node.body, {condition: literal(True, condition.dtype)})
    is_parted = inner in node.over and set(outer) <= set(node.indices)
    if not is_parted or set(outer) <= set(rest.indices) or has_other_fill(node):
        return None
    lower, upper, is_exact = solutions(condition).get(inner, (None, None, False))
    edge = None if lower and upper else lower or upper
    if not (is_exact and edge) or may_be_present(node.body, frozenset([condition])):
        return None
    scan = Scan(outer[0], node, backwards=not upper)
    if not outer[1:] and _keeps_pace(edge, scan.along):
        return _running(scan, condition, _is_new(inner, edge, scan), watched, copies)
    if reduced_indices(edge) or any(access.is_sparse for access in edge.accesses):
        return None
    return _at_edge(scan._replace(along=inner), condition, edge, watched, copies)


def _running(scan: Scan, condition: Expr, is_new: Expr, watched: bool, copies: Copies) -> Lookup:
    """The scan's reduction, from a table that first gets the terms for which `is_new` holds."""
    node = scan.total

    def running(operator: str, body: Expr) -> Goal:
        over = tuple(index for index in node.over if index in body.indices)
        total = Reduce(operator, over, body, dtype=body.dtype, span=node.span)
        new = replaced(total, {condition: apply("and", condition, is_new)})
        table = copies.table(new, new.indices, word="running")
        return replace(table, scan=scan._replace(total=total))

    wide = total_dtype(node.operator, node.dtype)
    totals = running(node.operator, cast(node.body, wide))
    total = cast(totals.target, node.dtype)
    if not watched:
        return Lookup(total, [totals])
    # A dense array cannot say which sums had no terms, so a second one remembers.
    is_plain = absence(node.body).support == absence(condition).support
    mask = running("or", condition if is_plain else true_where(Present(node.body)))
    fill = absent_value(node)
    return Lookup(Guard(mask.target, total, fill, dtype=node.dtype, span=node.span), [totals, mask])


def _at_edge(scan: Scan, condition: Expr, edge: Expr, watched: bool, copies: Copies) -> Lookup:
    """The scan's reduction, from its running total along the reduced index, read at `edge`."""
    node, own = scan.total, coordinate_of(scan.along)
    twin = unused_twin(scan.along, {*node.indices, *reduced_indices(node)})
    within = "ge" if scan.backwards else "le"
    triangle = apply(within, own, coordinate_of(twin))
    total = replace(node, body=replaced(node.body, {condition: triangle}))
    is_new = apply("eq", own, coordinate_of(twin))
    read, tables = _running(Scan(twin, total, scan.backwards), triangle, is_new, watched, copies)

    first, last, table = integer(0), apply("sub", length_of(twin), integer(1)), tables[0].target
    place = apply("min", apply("max", edge, first), last)
    at = Computed(place, twin, table.name, table.indices.index(twin), dtype=I64, span=node.span)
    read = substitute(read, {twin: Subscript(computed=at)})
    has_terms = apply(within, last if scan.backwards else first, edge)
    if isinstance(read, Guard):
        has_terms, read = apply("and", has_terms, read.condition), read.value
    return Lookup(Guard(has_terms, read, absent_value(node), dtype=node.dtype), tables)


def _keeps_pace(edge: Expr, index: Index) -> bool:
    """Whether a bound is the index, plus something that does not vary."""
    gap = distance(coordinate_of(index), edge)
    return not isinstance(gap, list) or not any(part.indices for part in gap)


def _is_new(index: Index, edge: Expr, scan: Scan) -> Expr:
    """The test that a term lies on the triangle's edge, or else in the scan's first element."""
    gap = distance(coordinate_of(scan.along), edge)
    if not scan.backwards and not isinstance(gap, list) and gap <= 0:  # none lies before the edge
        return apply("eq", coordinate_of(index), edge)
    first: Expr = integer(0)
    comparison, unbounded = "ge", NO_LOWER
    if scan.backwards:
        first = apply("sub", length_of(scan.along), integer(1))
        comparison, unbounded = "le", NO_UPPER
    is_later = apply("ne", coordinate_of(scan.along), first)
    bound = apply("select", is_later, edge, unbounded)
    return apply(comparison, coordinate_of(index), bound)


RUNNING_TOTALS = Tabulator(
    "Keep a running total",
    "Each reduction has all the terms of its neighbour's. A temporary gets only the new ones, and "
    "is then accumulated in one pass.",
    _inequalities,
    _by_scanning,
)
