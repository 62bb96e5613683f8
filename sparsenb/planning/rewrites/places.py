"""`argmax` and `argmin` at the cost of the stored entries.

Absent entries all have one value, so only the first of them can win. It comes just after the run
of entries with which the row starts, and is looked for only if no stored entry beats it:

    row              -2  -1   .  -5   .
    stored entries   the largest is -1, at 1
    absent entries   the run has length 2, so the first is 0, at 2
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import (
    Coordinate,
    Expr,
    Guard,
    Literal,
    Present,
    Reduce,
    reduced_indices,
    replaced,
)
from sparsenb.notation.types import (
    I64,
    alike,
    apply,
    extreme_of,
    flat_place,
    integer,
    length_of,
    term_count,
    term_where,
    unless,
)
from sparsenb.support.operators import PLACES


def can_pad(node: Reduce) -> bool:
    """Whether its places are still coordinates, and so can be worked out for an absent term."""
    place = node.body.children[0]
    return node.operator in PLACES and not isinstance(place, Guard) and not reduced_indices(place)


def nested_places(node: Reduce, outer: Collection[Index], pad: Callable[[Reduce], Expr]) -> Reduce:
    """The best over the `outer` indices, of each best over the others, which `pad` rewrites."""
    inner = replace(node, over=tuple(i for i in node.over if i not in outer))
    pair = alike("pair", pad(inner), pad(extreme_of(inner)))
    return replace(node, over=tuple(i for i in node.over if i in outer), body=pair)


def padded_place(node: Reduce, stored: Expr, absent: Expr) -> Expr:
    """Visits only the terms where `stored` holds. All the others have the value `absent`."""
    place, found = node.body.children[0], _among(node, stored)
    best, coordinates = extreme_of(found), _coordinates(node)
    numbers = apply("add", flat_place(coordinates), integer(1))
    numbered = term_where(stored, numbers, "run")
    over = tuple(index for coordinate in coordinates for index in coordinate.indices)
    run = Reduce("run", over, numbered, False, dtype=I64, span=node.span)

    is_whole = place == flat_place(coordinates)  # and not a part of an `argmax` over more indices
    gap = run if is_whole else replaced(place, _unravelled(run, coordinates))
    either = alike(node.operator, found, gap, best, absent)
    has_gap = apply("lt", run, term_count(node, I64))
    is_unsure = apply("not", _beats(node, best, absent))
    value = unless(is_unsure, apply("select", has_gap, either, found, at=node), found)
    if not isinstance(absent, Literal) or not is_whole:
        return value
    return Guard(Present(found), value, integer(0), dtype=I64, span=node.span)


def corrected_place(node: Reduce, stored: Expr, background: Expr) -> Expr:
    """The better of the stored terms' best and the `background`'s, unless an entry hides that."""
    place, found = node.body.children[0], _among(node, stored)
    base = replace(node, body=alike("pair", place, background), annihilates=False)
    best, best_of_base = extreme_of(found), extreme_of(base)
    is_there = term_where(stored, apply("eq", place, base), "or")
    is_hidden = Reduce("or", node.over, is_there, False, dtype=stored.dtype, span=node.span)
    either = alike(node.operator, found, base, best, best_of_base)
    is_unsure = apply("not", _beats(node, best, best_of_base))
    return unless(is_unsure, unless(is_hidden, node, either), found)


def _among(node: Reduce, stored: Expr) -> Reduce:
    """The same reduction, of the terms where `stored` holds."""
    terms = zip(node.body.children, (node.operator, PLACES[node.operator]))
    return replace(node, body=alike("pair", *(term_where(stored, *each) for each in terms)))


def _beats(node: Reduce, value: Expr, rival: Expr) -> Expr:
    return apply("gt" if node.operator == "argmax" else "lt", value, rival)


def _coordinates(node: Reduce) -> list[Coordinate]:
    """The reduction's own coordinates, in the order in which its places count them."""
    parts = (part for part in node.body.children[0].walk() if isinstance(part, Coordinate))
    return [part for part in parts if set(part.indices) <= set(node.over)]


def _unravelled(number: Expr, coordinates: list[Coordinate]) -> dict[Expr, Expr]:
    """Each coordinate of the term that has this number, as by `np.unravel_index`."""
    found: dict[Expr, Expr] = {}
    for coordinate in reversed(coordinates[1:]):
        size = length_of(coordinate.subscript.spanned)
        found[coordinate], number = apply("mod", number, size), apply("floordiv", number, size)
    return found | {coordinates[0]: number}
