"""Sparse plus structure: reductions that visit every coordinate as written, but need not.

A reduction is its *background*, the value that it has if the sparse operands are all absent,
corrected at their stored entries. The background lacks their other indices, so it is cheap:

    sum[j]((X(i,j) - C(c,j))**2)
        = sum[j](C(c,j)**2) + sum[j stored in X]((X(i,j) - C(c,j))**2 - C(c,j)**2)

Products also distribute over sums, which keeps a low-rank term cheap:

    sum[j]((u(i) + v(j)) * x(j))  =  u(i) * sum[j](x(j)) + sum[j](v(j) * x(j))

Both add terms that the written form does not have, and floats can cancel. So each such value is
compared with the magnitudes that went into it, and is computed again as written if it lost digits.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sparsenb.notation.tree import (
    Access,
    Apply,
    Expr,
    Present,
    Reduce,
    is_apply,
    reduced_indices,
    replaced,
)
from sparsenb.notation.types import (
    I64,
    apply,
    cast,
    chained,
    integer,
    literal,
    term_count,
    term_where,
    unless,
)
from sparsenb.planning.absence import absence, covered, may_be_present, may_raise, same
from sparsenb.planning.conditions import is_condition
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.rewrites.monomials import (
    Distributor,
    Monomial,
    factors_of,
    magnitude,
    multiplied,
    sums_of,
)
from sparsenb.planning.rewrites.padding import any_present, as_absent, pad_reductions, padded
from sparsenb.planning.rewrites.places import can_pad, corrected_place
from sparsenb.planning.rewrites.regrouping import Factor, factorings, merge_nested_sums
from sparsenb.support.operators import IN_REGISTERS
from sparsenb.support.promotion import accumulator
from sparsenb.support.stack import recursive

_CANCELS = 2.0**-14  # a value this much smaller than what was added has lost four digits

_STAGES = (
    "Sum in stages",
    "The inner sum is computed first, and kept. Each stage is its value where the sparse operands "
    "are absent, corrected at their entries.",
)


def corrected(node: Expr) -> Expr:
    """Rewrites each reduction that scans past absent entries as a background and a correction."""
    return _each_reduction(node, lambda reduction: _rewritten(reduction, None))


def distributed(node: Expr) -> Expr:
    """Does what `corrected` does, and also distributes products over sums of unlike terms."""
    taken = {*node.indices, *reduced_indices(node)}
    return _each_reduction(node, lambda reduction: _rewritten(reduction, Distributor(taken)))


def multiplied_out(node: Expr) -> Expr:
    """Distributes the whole of each sum whose term mixes sparse operands with different indices.

    No one correction suits `(X(i,j) - m(j)) * (X(i,k) - m(k))`, but each of its products is cheap.
    """
    taken = {*node.indices, *reduced_indices(node)}
    return _each_reduction(node, lambda reduction: _by_monomials(reduction, Distributor(taken)))


def in_stages(goal: Goal, copies: Copies) -> Iterator[Goal]:
    """Sums one index at a time, and keeps each inner sum that needs correcting in a temporary.

    sum[i,k]((X(i,j) - m(j)) * (X(i,k) - m(k)) * w(k)) is then two centred products with a vector.
    """
    outermost = next(node for node in goal.value.walk() if isinstance(node, Reduce))
    for form in factorings(outermost):
        sums = [n for n in form.walk() if isinstance(n, Reduce) and n is not form and n.indices]
        if sums and (inner := distributed(sums[-1])) != sums[-1]:
            first = copies.table(inner, inner.indices, word="stage")
            outer = replaced(goal.value, {outermost: replaced(form, {sums[-1]: first.target})})
            yield goal.rewritten(distributed(outer), *_STAGES, needs=(*goal.needs, first))


def _each_reduction(node: Expr, rewrite: Callable[[Reduce], Expr]) -> Expr:
    """Rewrites the outermost reductions that change, and else those inside them."""
    if isinstance(node, Reduce) and _may_change(node) and (new := rewrite(node)) is not node:
        return new
    return node.map(lambda child: _each_reduction(child, rewrite))


def _may_change(node: Reduce) -> bool:
    """Whether to try. A reduction that is sparse as a whole must stay so."""
    indices = (*node.indices, *reduced_indices(node))
    return not absence(node).annihilates and not may_raise(node, indices)


def _rewritten(node: Reduce, distributor: Distributor | None) -> Expr:
    if pad_reductions(node) != node.map(pad_reductions):  # padding is exact where it applies
        return node
    parts = _scanned_parts(node)
    background = as_absent(node.body, parts) if parts else node.body
    if node.operator in IN_REGISTERS:
        return _place(node, parts, background) if parts and can_pad(node) else node
    if parts and set(node.over).isdisjoint(background.indices):
        return padded(node, parts)
    if node.operator == "add":
        return _sum(node, parts, background, distributor)
    if parts and node.dtype.kind == "b" and node.operator in ("or", "and", "max", "min"):
        return _by_counting(node, distributor)
    if parts and node.operator in ("min", "max") and node.dtype.kind != "c":
        return _extremum(node, parts, background)
    return node


def _scanned_parts(node: Reduce) -> list[Expr]:
    """The sparse parts whose absent entries the reduction visits."""
    over = set(node.over)
    parts = [
        part
        for part in dict.fromkeys(_sparse_leaves(node.body))
        if over & covered(part) and may_be_present(node.body, frozenset(part.accesses))
    ]
    if unbounded := over - covered(node.body):
        return [part for part in parts if unbounded & covered(part)]
    # In X(i,j) - C(c,j), each row of C would be walked again for every row of X.
    return [a for a in parts if any(set(a.indices) - set(b.indices) - over for b in parts)][:1]


@recursive
def _sparse_leaves(node: Expr) -> list[Expr]:
    if isinstance(node, Access | Reduce):
        return [node] if absence(node).fill is not None else []
    return [leaf for child in node.children for leaf in _sparse_leaves(child)]


def _over_stored(node: Reduce, stored: Expr, term: Expr, operator: str = "add") -> Reduce:
    """The reduction of `term` over the coordinates at which `stored` is true."""
    body = term_where(stored, term, operator)
    return Reduce(operator, node.over, body, False, dtype=term.dtype, span=node.span)


# Sums


def _sum(
    node: Reduce, parts: Sequence[Expr], background: Expr, distributor: Distributor | None
) -> Expr:
    """A sum as its background, multiplied out if there is a `distributor`, plus a correction."""
    if not parts:
        return _expanded(node, distributor.monomials(node.body, node.over)) if distributor else node
    wide, stored = accumulator(node.dtype), any_present(parts)
    whole = Monomial(tuple(factors_of(background)))
    monomials = distributor.monomials(background, node.over) if distributor else []
    base = chained("add", sums_of(node, monomials or [whole], partial(cast, dtype=wide)))
    term, absent_term = cast(node.body, wide), multiplied(whole, partial(cast, dtype=wide))
    if linear := _linear_part(node.body, parts, wide):
        correction = replace(node, body=linear, dtype=wide, annihilates=False)
        total = _plus(base, merge_nested_sums(correction) if distributor else correction)
    else:
        total = _plus(base, _over_stored(node, stored, apply("sub", term, absent_term)))
    if node.dtype.kind not in "fc":
        return total

    scale = chained("add", sums_of(node, monomials or [whole], magnitude))
    added, removed = (_over_stored(node, stored, magnitude(t)) for t in (term, absent_term))
    absent = apply("sub", apply("abs", base) if monomials else scale, removed)
    bounds = absent, _plus(added, absent)
    has_overflowed = apply("not", _is_finite(removed))
    if monomials:
        return _checked(node, total, scale, bounds, apply("or", has_overflowed, _is_inf(scale)))
    is_shared = set(node.over) <= set(background.indices) < set(node.body.indices)
    may_split = is_shared and wide.kind == "f"
    again = _by_splitting(node, stored, absent_term, scale, added) if may_split else node
    return _checked(node, total, scale, bounds, has_overflowed, again)


def _by_splitting(node: Reduce, stored: Expr, absent: Expr, scale: Expr, added: Expr) -> Expr:
    """A corrected sum to about twice the digits, for when its stored entries dwarf the others.

    Each `absent` term is split into a high part, on a grid so coarse that such parts add up
    exactly, and a tiny low part. Then only the low parts can cancel.
    """
    grid = apply("mul", scale, literal(4, scale.dtype))
    high = apply("sub", _plus(absent, grid), grid)
    low = apply("sub", absent, high)
    highs, lows = (Reduce("add", node.over, part, False, span=node.span) for part in (high, low))
    terms = _over_stored(node, stored, apply("sub", cast(node.body, low.dtype), low))
    total = _plus(apply("sub", highs, _over_stored(node, stored, high)), _plus(lows, terms))
    rounding = literal(_CANCELS * 2.0**-52, scale.dtype)
    enough = chained("mul", [term_count(node, scale.dtype), rounding, grid])
    largest = apply("max", apply("abs", total), added)
    is_sure = apply("and", apply("ge", largest, enough), _is_finite(grid))
    return unless(apply("not", is_sure), node, cast(total, node.dtype))


def _by_monomials(node: Reduce, distributor: Distributor) -> Expr:
    parts = list(dict.fromkeys(_sparse_leaves(node.body)))
    is_mixed = len({frozenset(part.indices) for part in parts}) > 1
    if node.operator != "add" or not is_mixed or not _scanned_parts(node):
        return node
    return _expanded(node, distributor.monomials(node.body, node.over))


def _expanded(node: Reduce, monomials: Sequence[Monomial]) -> Expr:
    """A sum as the sum of its monomials, if it has any."""
    if not monomials:
        return node
    total = chained("add", sums_of(node, monomials, partial(cast, dtype=accumulator(node.dtype))))
    if node.dtype.kind not in "fc":
        return total
    sizes = sums_of(node, monomials, magnitude)
    scale, largest = chained("add", sizes), chained("max", sizes)
    # The others cannot cancel more of the largest monomial than they hold.
    least = apply("sub", _plus(largest, largest), scale)
    if any(monomial.over for monomial in monomials):  # but an inner sum can cancel by itself
        least = literal(0, scale.dtype)
    # A few of the written terms also give a bound: those that are stored and on every diagonal.
    if tests := [*map(Present, _sparse_leaves(node.body)), *_equalities(node.body)]:
        few = chained("and", dict.fromkeys(tests))
        least = apply("max", least, _over_stored(node, few, magnitude(node.body)))
    return _checked(node, total, scale, [least], _is_inf(scale))


@recursive
def _equalities(node: Expr) -> list[Expr]:
    if is_apply(node, "eq") and is_condition(node):
        return [node]
    children = () if isinstance(node, Reduce) else node.children
    return [found for child in children for found in _equalities(child)]


def _checked(
    node: Reduce,
    total: Expr,
    scale: Expr,
    bounds: Sequence[Expr],
    has_overflowed: Expr,
    again: Expr | None = None,
) -> Expr:
    """`total`, unless it has lost digits or overflowed. Then it is computed `again`, or as written.

    Its error is relative to `scale`. That is fine if the total is about as large, or else if the
    written terms are, whose magnitudes add up to at least each of the `bounds`. Those are slower to
    find, so each is tried only if those before it leave a doubt.
    """
    value, enough = cast(total, node.dtype), apply("mul", scale, literal(_CANCELS, scale.dtype))
    is_sure = apply("and", apply("ge", apply("abs", total), enough), _is_finite(scale))
    rarely = again or node
    for bound in reversed(bounds):
        rarely = unless(apply("or", apply("lt", bound, enough), has_overflowed), rarely, value)
    return unless(apply("not", is_sure), rarely, value)


def _plus(left: Expr, right: Expr) -> Expr:
    return apply("add", left, right)


@recursive
def _linear_part(node: Expr, parts: Sequence[Expr], dtype: np.dtype) -> Expr | None:
    """A term less its background, if the term is linear in `parts`: `A * x` for `(A - m) * x`."""
    if as_absent(node, parts) == literal(0, node.dtype, annihilates=True):
        return cast(node, dtype)
    users = [child for child in node.children if as_absent(child, parts) is not child]
    if not isinstance(node, Apply) or node.dtype.kind == "b":
        return None
    if len(users) != 1:
        return _gathered(node, parts, dtype)
    is_first, inner = users[0] is node.children[0], _linear_part(users[0], parts, dtype)
    match node.operator:
        case _ if inner is None:
            return None
        case "add" | "sub" | "neg":
            is_negated = node.operator == "neg" or (node.operator == "sub" and not is_first)
            return apply("neg", inner) if is_negated else inner
        case "mul" | "div" if is_first:
            return apply(node.operator, inner, cast(node.children[1], dtype))
        case "mul":
            return apply("mul", cast(node.children[0], dtype), inner)
    return None


def _gathered(node: Apply, parts: Sequence[Expr], dtype: np.dtype) -> Expr | None:
    """The linear part of a sum of two terms: `A * (a - b)` for `A * a + (1 - A) * b`."""
    (part, *others), one = parts, literal(1, parts[0].dtype)
    if others or not is_apply(node, "add", "sub") or not same(absence(part).fill, 0):
        return None
    sides = [_linear_part(side, parts, dtype) for side in node.children]
    factors = [factors_of(side) for side in sides if side]
    uses = [[f for f in own if part in f.value.walk()] for own in factors]
    if uses != 2 * [[Factor(cast(part, dtype))]]:
        return None
    slopes = (replaced(side, {part: one}) for side in sides if side)
    return apply("mul", cast(part, dtype), apply(node.operator, *slopes))


def _is_finite(size: Expr) -> Expr:
    return apply("lt", size, literal(np.inf, size.dtype))


def _is_inf(size: Expr) -> Expr:
    """The test for infinity. A NaN comes from the data, so the written sum has it too."""
    return apply("eq", size, literal(np.inf, size.dtype))


# Other reductions


def _by_counting(node: Reduce, distributor: Distributor | None) -> Expr:
    """`any` and `all` as a count, which is an exact sum."""
    is_any = node.operator in ("or", "max")
    term = cast(node.body if is_any else apply("not", node.body), I64)
    total = _rewritten(replace(node, operator="add", body=term, dtype=I64), distributor)
    return apply("ne" if is_any else "eq", total, integer(0))


def _place(node: Reduce, parts: Sequence[Expr], background: Expr) -> Expr:
    """An `argmax` or an `argmin` of the stored terms, and of the background's values."""
    value = background.children[1]
    if set(node.over).isdisjoint(value.indices):
        return padded(node, parts)
    is_whole = set(node.over).issubset(value.indices)
    return corrected_place(node, any_present(parts), value) if is_whole else node


def _extremum(node: Reduce, parts: Sequence[Expr], background: Expr) -> Expr:
    """The best of the stored terms and of the background, if that is reached at an absent entry."""
    if not set(node.over).issubset(background.indices):
        return node
    base = replace(node, body=background, annihilates=False)
    stored, hidden = (
        _over_stored(node, any_present(parts), t, node.operator) for t in (node.body, background)
    )
    beats = "gt" if node.operator == "max" else "lt"
    is_sure = apply("or", apply(beats, stored, base), apply(beats, base, hidden))
    # A stored entry hides a best term of the background. Is there another that none hides?
    is_best = cast(apply("eq", background, base), I64)
    everywhere = Reduce("add", node.over, is_best, False, dtype=I64, span=node.span)
    all_hidden = apply("le", everywhere, _over_stored(node, any_present(parts), is_best))
    value = apply(node.operator, base, stored)
    return unless(apply("not", is_sure), unless(all_hidden, node, value), value)
