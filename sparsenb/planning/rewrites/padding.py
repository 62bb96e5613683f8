"""Reductions to which absent entries matter, such as `max` or a sum of `exp`.

Visiting those entries would scan the operand as if it were dense. They all have one value, so
the stored terms are reduced and counted, and the rest are accounted for in one step:

    max[j](A(i,j))  ->  where(count < size(j), max(max over stored entries, 0), max over ...)

That value need not be a constant. Along j, `(A(i,j) - mean(i))**2` varies only through A.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Apply, Expr, Guard, Literal, Present, Reduce, Top, remembered
from sparsenb.notation.types import (
    I64,
    apply,
    cast,
    chained,
    identity,
    integer,
    literal,
    term_count,
    term_where,
    unless,
)
from sparsenb.planning.absence import (
    absence,
    absent_value,
    covered,
    has_other_fill,
    may_raise,
    same,
)
from sparsenb.planning.rewrites.places import can_pad, nested_places, padded_place
from sparsenb.support.operators import OPERATORS, PLACES
from sparsenb.support.promotion import DTYPES

PAD = (
    "Count the absent terms",
    "Absent entries matter to this reduction, but they all give the same term. So the stored terms "
    "are reduced and counted, and the others are accounted for at once.",
)


@remembered
def pad_reductions(node: Expr) -> Expr:
    """Rewrites each reduction so that it can skip its absent terms."""
    node = node.map(pad_reductions)
    return _pad(node) if isinstance(node, Reduce) else node


def _pad(node: Reduce) -> Expr:
    """Rewrites one reduction, if its absent terms matter and are all alike."""
    if node.operator in PLACES:
        return _pad_place(node) if can_pad(node) else node
    over = set(node.over)
    # In sum[i,j]((A(i,j) - mean(i))**2) the absent terms are equal, but only for one i at a time.
    outer = _obstacles(node.body, over)
    if outer and outer != over:
        inner = replace(node, over=tuple(i for i in node.over if i not in outer), annihilates=True)
        return _pad(replace(node, over=tuple(i for i in node.over if i in outer), body=_pad(inner)))
    parts = sparse_parts(node.body, over)
    if parts and parts != [node.body]:
        return padded(node, parts)
    return padded(node, [node.body]) if has_other_fill(node) else node


def _pad_place(node: Reduce) -> Expr:
    """Does the same for an `argmax` or `argmin`, to which all absent terms matter."""
    over, value = set(node.over), node.body.children[1]
    if (outer := _obstacles(value, over)) and outer != over:
        return nested_places(node, outer, _pad)
    parts = sparse_parts(value, over) or [value] * (absence(value).fill is not None)
    return padded(node, parts) if parts else node


def without_empty_reductions(node: Expr, empty: Collection[Index]) -> Expr:
    """A reduction over no terms is its identity. After this, every reduction has a term."""
    if isinstance(node, Top):  # it needs its indices until it has a nest of its own
        return node
    if isinstance(node, Reduce) and any(index in empty for index in node.over):
        annihilates = node.annihilates and absence(node.body).annihilates
        return identity(node.operator, node.dtype, annihilates)
    return node.map(lambda child: without_empty_reductions(child, empty))


def padded(node: Reduce, parts: Collection[Expr]) -> Expr:
    """Visits only the terms in which one of `parts` is present."""
    stored = any_present(parts)
    if node.operator in PLACES:
        return padded_place(node, stored, as_absent(node.body.children[1], parts))
    partial = replace(node, body=term_where(stored, node.body, node.operator))
    count = Reduce("add", node.over, term_where(stored, integer(1)), dtype=I64, span=node.span)
    other_term = as_absent(node.body, parts)
    rest = repeated(other_term, node, count)
    both = apply(node.operator, partial, rest)
    is_power = node.operator == "mul" and rest is not other_term and not isinstance(rest, Guard)
    if is_power and node.dtype.kind == "f":
        in_range = apply("and", _is_normal(partial), _is_normal(rest))
        both = unless(apply("not", in_range), _by_logarithms(partial, other_term, count), both)
    value = apply("select", any_missing(node, count), both, partial, at=node)
    body = absence(node.body)
    if not is_idempotent(node.operator, body.fill):
        return value
    any_term = apply("gt", count, integer(0))
    if other_term.accesses:
        any_term = apply("or", any_term, Present(other_term))
    otherwise = literal(body.fill, node.dtype, body.annihilates and node.annihilates)
    return Guard(any_term, value, otherwise, dtype=node.dtype, span=node.span)


def any_missing(node: Reduce, count: Expr) -> Expr:
    """The test that a reduction has more terms than the `count` that are stored."""
    return apply("gt", _missing(node, count, DTYPES["f64"]), literal(0, DTYPES["f64"]))


def _is_normal(value: Expr) -> Expr:
    """The test that a float has neither overflowed nor underflowed."""
    size, limits = apply("abs", value), np.finfo(value.dtype)
    least, most = (literal(limit, value.dtype) for limit in (limits.tiny, limits.max))
    return apply("and", apply("ge", size, least), apply("le", size, most))


def _by_logarithms(stored: Reduce, absent: Expr, count: Expr) -> Expr:
    """A product whose stored and absent parts may each be out of range, though it is not."""
    wide, guard = DTYPES["f64"], stored.body
    assert isinstance(guard, Guard)

    def total(operator: str, function: Callable[[Expr], Expr]) -> Expr:
        term = function(cast(guard.value, wide))
        part = Reduce(operator, stored.over, term_where(guard.condition, term, operator), False)
        return apply(operator, part, repeated(function(cast(absent, wide)), part, count))

    size = apply("exp", total("add", lambda term: apply("log", apply("abs", term))))
    return cast(apply("mul", total("mul", lambda term: apply("sign", term)), size), stored.dtype)


def is_idempotent(operator: str, fill: Any) -> bool:
    """Whether any number of terms that equal `fill` reduce to `fill`."""
    return fill is not None and same(OPERATORS[operator].fold(fill, fill), fill)


def repeated(term: Expr, node: Reduce, count: Expr) -> Expr:
    """The reduction of a term that stands in for all the absent ones."""
    if node.operator == "xor":  # equal terms cancel in pairs
        is_odd = apply("and", _missing(node, count, I64), integer(1))
        return apply("select", is_odd, term, literal(0, node.dtype))
    if node.operator not in ("add", "mul"):
        return term
    if isinstance(term, Literal) and is_idempotent(node.operator, term.value):
        return term
    times = _missing(node, count, node.dtype if node.dtype.kind in "iu" else DTYPES["f64"])
    total = cast(apply("mul" if node.operator == "add" else "pow", term, times), node.dtype)
    own = absence(term)
    if own.annihilates and OPERATORS[node.operator].annihilates(0, own.fill):
        return Guard(Present(term), total, literal(own.fill, node.dtype, True), dtype=node.dtype)
    return total


def _missing(node: Reduce, count: Expr, dtype: np.dtype) -> Expr:
    """How many terms are absent."""
    return apply("sub", term_count(node, dtype), cast(count, dtype))


def sparse_parts(node: Expr, indices: set[Index]) -> list[Expr]:
    """The largest parts that use these indices, if each is sparse in all of them. Else none."""
    if _obstacles(node, indices) or may_raise(node, indices):
        return []
    return list(dict.fromkeys(_parts(node, indices)))


def _obstacles(node: Expr, indices: set[Index]) -> set[Index]:
    """Those of the indices that some part uses without being sparse in them all."""
    dense = (part for part in _parts(node, indices) if not indices <= covered(part))
    return indices.intersection(index for part in dense for index in part.indices)


def as_absent(node: Expr, parts: Collection[Expr]) -> Expr:
    """What is left of an expression where `parts` are absent."""
    if node in parts:
        return absent_value(node)
    if isinstance(node, Reduce) or (rest := node.map(lambda n: as_absent(n, parts))) is node:
        return node
    match rest:
        case _ if absence(rest).support is False:
            return absent_value(rest)
        case Apply("select", (Literal(truth), then, otherwise)):
            return then if truth else otherwise
        case Apply("add" | "sub", (term, Literal(0))) | Apply("add", (Literal(0), term)):
            return term
        case Apply("mul", (Literal(1), term) | (term, Literal(1))) if rest.dtype.kind != "c":
            return term
        case Apply("cast", (Apply("cast", (truth,)),)) if truth.dtype.kind == "b":
            return cast(truth, rest.dtype)
        case Apply("sub", (Literal(0), term)):
            return apply("neg", term)
    return rest


def any_present(parts: Collection[Expr]) -> Expr:
    return chained("or", map(Present, parts))


def _parts(node: Expr, indices: set[Index]) -> Iterator[Expr]:
    if indices.isdisjoint(node.indices):
        return
    if indices <= covered(node) or isinstance(node, Reduce) or not node.children:
        yield node
        return
    for child in node.children:
        yield from _parts(child, indices)
