"""Diagonals and bands that no loop can take as its bounds.

No one range holds both terms of `(i == j) + (j == i + m)`, and a loop is split at only one band.
There are two other ways:

    store the band    band(i,j) = i == j, a sparse temporary that is merged like any operand
    split the sum     the terms off the band, which follow stored entries, and then the terms on it

Each term keeps its written value, so nothing cancels. A stored band can also be transposed, which
solves `label(i) == c` for i.
"""

from collections.abc import Iterator
from dataclasses import replace

from sparsenb.notation.tree import Access, Expr, Guard, Present, Reduce, replaced
from sparsenb.notation.types import apply, cast, chained, identity, true_where
from sparsenb.planning.absence import (
    Junction,
    absence,
    absent_value,
    conditional_structure,
    covered,
    evaluate,
    leaves,
)
from sparsenb.planning.bounds import bands, narrowed
from sparsenb.planning.conditions import as_diagonals, is_condition
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.rewrites.padding import as_absent, pad_reductions
from sparsenb.support.operators import IN_REGISTERS
from sparsenb.support.promotion import total_dtype

DIAGONALS = "Take diagonals apart", "An absolute value is equal to a number at two places only."
STORE = (
    "Store a band",
    "The coordinates at which a condition holds are listed first, and then read like a sparse "
    "operand.",
)
SPLIT = (
    "Split at a band",
    "The terms off the band follow the stored entries, and those on it follow loop bounds.",
)


def band_forms(goal: Goal, copies: Copies) -> list[Goal]:
    """The goal, and each way to keep its bands from costing a scan."""
    if not bands(goal.value):
        return [goal]
    goal = goal.rewritten(as_diagonals(goal.value), *DIAGONALS)
    # A band whose width is an input may be full, which only a result that holds it can afford.
    storable = [
        band
        for band in bands(goal.value)
        if narrowed(absence(band).support, may_vary=goal.target.is_sparse)
        and not any(index.block_size for index in band.indices)
    ]
    in_unions = [band for band in storable if band in bands_in_unions(goal.value)]
    to_transpose = [band for band in storable if band in in_unions or len(band.indices) == 2]
    stored = (_stored(goal, chosen, copies) for chosen in (in_unions, to_transpose) if chosen)
    return list(dict.fromkeys([goal, goal.rewritten(_split_sums(goal.value), *SPLIT), *stored]))


def bands_in_unions(node: Expr) -> list[Expr]:
    """The bands outside which the expression, or a term of one of its sums, can be present."""
    if not bands(node):
        return []
    wholes = [node, *(part.body for part in node.walk() if isinstance(part, Reduce))]
    return list(dict.fromkeys(band for whole in wholes for band in _optional(whole)))


def _optional(node: Expr) -> list[Expr]:
    """The bands that are one side of a union in the node's support."""
    support = conditional_structure(node)
    needed = support.parts if isinstance(support, Junction) and support.operator == "and" else ()
    optional = [leaf for leaf in leaves(support) if leaf != support and leaf not in needed]
    return [b for b in bands(node) if any(c in optional for c in leaves(absence(b).support))]


def _condition(band: Expr) -> Expr:
    """The test that holds just on a band."""
    return evaluate(absence(band).support, lambda leaf: leaf, chained)


def _stored(goal: Goal, chosen: list[Expr], copies: Copies) -> Goal:
    """The goal with these bands read from sparse temporaries, which it then needs."""
    needs, reads = list(goal.needs), dict[Expr, Expr]()
    for band in chosen:
        condition, listing = _condition(band), _listing(band, goal, copies)
        needs.append(copies.goal(listing, true_where(condition)))
        guarded = Guard(Present(listing), band, absent_value(band), dtype=band.dtype)
        reads[band] = Present(listing) if band == condition else guarded
    value = pad_reductions(replaced(goal.value, reads))
    return replace(goal.rewritten(value, *STORE), needs=tuple(needs))


def _listing(band: Expr, goal: Goal, copies: Copies) -> Access:
    """A band's temporary. Its last level is an index that the band is solved for."""
    condition = _condition(band)
    sparse = (access for access in (goal.target, *goal.value.accesses) if access.is_sparse)
    stored = [index for access in sparse for _, s in access.levels for index in s.indices]
    order = [i for i in dict.fromkeys([*stored, *condition.indices]) if i in condition.indices]
    last = max(narrowed(absence(band).support), key=order.index)
    return copies.listing("band", *sorted(order, key=lambda index: index == last), of=condition)


def _split_sums(node: Expr) -> Expr:
    """Splits each reduction whose terms lie on a band or elsewhere."""
    if not bands(node):
        return node
    node = node.map(_split_sums)
    if not isinstance(node, Reduce) or node.operator in IN_REGISTERS:
        return node
    own = [band for band in _optional(node.body) if _lies_along(band, node)]
    if not own or (len(own) == 1 and is_condition(own[0]) and covered(as_absent(node.body, own))):
        return node  # a loop can be split at one band by itself
    dtype = total_dtype(node.operator, node.dtype)
    parts = [replace(node, body=cast(terms, dtype), dtype=dtype) for terms in _pieces(node, own)]
    return cast(chained(node.operator, parts), node.dtype)


def _lies_along(band: Expr, node: Reduce) -> bool:
    """Whether the band narrows an index of this reduction, and belongs to no inner one."""
    is_own = set(node.body.indices).issuperset(band.indices)
    return is_own and any(index in node.over for index in narrowed(absence(band).support))


def _pieces(node: Reduce, own: list[Expr]) -> Iterator[Expr]:
    """A reduction's terms on each band in turn, and then those on none. Each term is in one."""
    nothing = identity(node.operator, node.dtype)
    rest = node.body
    for band in own:
        yield apply("select", _condition(band), rest, nothing)
        rest = apply("select", _condition(band), nothing, as_absent(rest, [band]))
    if absence(rest).support is not False:
        yield rest
