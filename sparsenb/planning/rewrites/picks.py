"""Reductions over picked rows: each row is reduced once, however often it is picked.

    sum[j](C(label(i), j) ** 2)  =  each(label(i)),  where  each(c) = sum[j](C(c,j) ** 2)
    sum[i](C(label(i), j) ** 2)  =  sum[c](picks(c) * C(c,j) ** 2),  where  picks(label(i)) += 1

These are the backgrounds of sparse points' distances from their own centres.
"""

from dataclasses import replace

from sparsenb.notation.subscript import Subscript
from sparsenb.notation.tree import Access, Computed, Expr, Reduce
from sparsenb.notation.types import I64, alike, apply, cast, identity, integer
from sparsenb.planning.absence import absence, may_raise
from sparsenb.planning.copies import Copies
from sparsenb.planning.rewrites.tabulation import Lookup, Tabulator
from sparsenb.planning.scatters import scatter_goal
from sparsenb.storage.formats import dense_format


def _picks(body: Expr) -> list[Expr]:
    """The subscripts that pick rows, if all the operands are dense."""
    if any(access.is_sparse for access in body.accesses):
        return []
    return [pick for pick in body.computed if 0 < len(pick.indices) < len(body.indices)]


def _by_rows(node: Reduce, pick: Expr, watched: bool, copies: Copies) -> Lookup | None:
    """Reduces each row that `pick` could choose, if nothing else varies with its indices."""
    assert isinstance(pick, Computed)
    body, picking = _with_every_row(node.body, pick), set(pick.indices)
    if picking & set(body.indices) or body.computed or may_raise(body, [pick.index]):
        return None
    if watched and absence(node).fill is not None:  # a dense table would forget what is absent
        return None
    if picking.isdisjoint(node.over):
        return _looked_up(replace(node, body=body), pick, copies)
    is_countable = picking.issubset(node.over) and node.operator != "mul" and body.dtype.kind != "c"
    return _counted(replace(node, body=body), pick, copies) if is_countable else None


def _looked_up(each: Reduce, pick: Computed, copies: Copies) -> Lookup:
    """Reads the picked row's reduction from a table of them all."""
    table = copies.table(each, each.indices, word="each")
    own = (
        Subscript(computed=pick) if s.plain == pick.index else s for s in table.target.subscripts
    )
    return Lookup(replace(table.target, subscripts=tuple(own)), [table])


def _counted(node: Reduce, pick: Computed, copies: Copies) -> Lookup:
    """Reduces over the rows that are picked at all. A sum takes each as often as it is picked."""
    name = copies.listing("picks", of=pick).name
    tally = Access(name, (Subscript(computed=pick),), dense_format(1), dtype=I64, span=node.span)
    counting = scatter_goal(tally, "add", integer(1), copies)
    count, term = tally.spanning, cast(node.body, node.dtype)
    if node.operator == "add":
        term = alike("mul", cast(count, node.dtype), term)
    is_picked = apply("gt", count, integer(0))
    term = apply("select", is_picked, term, identity(node.operator, node.dtype))
    over = pick.index, *(index for index in node.over if index not in pick.indices)
    return Lookup(replace(node, over=over, body=term), [counting])


def _with_every_row(node: Expr, pick: Computed) -> Expr:
    """The expression with an index over the whole dimension in place of the subscript `pick`."""
    if not isinstance(node, Access):
        return node.map(lambda child: _with_every_row(child, pick))
    row = Subscript.of(pick.index)
    subscripts = (row if s.computed == pick and s.pad is None else s for s in node.subscripts)
    return replace(node, subscripts=tuple(subscripts))


PICKS = Tabulator(
    "Reduce each row once",
    "Elements that pick the same row have the same terms, so those are computed once for each row.",
    _picks,
    _by_rows,
)
