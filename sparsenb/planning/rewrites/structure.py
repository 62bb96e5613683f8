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

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count, product
from typing import NamedTuple

import numpy as np

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Expr,
    Extent,
    Guard,
    Literal,
    Present,
    Reduce,
    is_apply,
    is_implicit_cast,
    reduced_indices,
    substitute,
)
from sparsenb.notation.types import apply, cast, literal, unless
from sparsenb.planning.absence import absence, covered, may_be_present
from sparsenb.planning.conditions import negated
from sparsenb.planning.rewrites.padding import any_present, as_absent, pad_reductions, padded
from sparsenb.planning.rewrites.regrouping import Factor, factorings, merge_nested_sums
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import DTYPES, accumulator
from sparsenb.support.stack import recursive

_CANCELS = 2.0**-14  # a value this much smaller than what was added has lost four digits
_MOST_MONOMIALS = 16
_COUNT = DTYPES["i64"]


def corrected(node: Expr) -> Expr:
    """Rewrites each reduction that scans past absent entries as a background and a correction."""
    return _each_reduction(node, lambda reduction: _rewritten(reduction, None))


def distributed(node: Expr) -> Expr:
    """Does what `corrected` does, and also distributes products over sums of unlike terms."""
    taken = {*node.indices, *reduced_indices(node)}
    return _each_reduction(node, lambda reduction: _rewritten(reduction, _Distributor(taken)))


def multiplied_out(node: Expr) -> Expr:
    """Distributes the whole of each sum whose term mixes sparse operands with different indices.

    No one correction suits `(X(i,j) - m(j)) * (X(i,k) - m(k))`, but each of its products is cheap.
    """
    taken = {*node.indices, *reduced_indices(node)}
    return _each_reduction(node, lambda reduction: _by_monomials(reduction, _Distributor(taken)))


def _each_reduction(node: Expr, rewrite: Callable[[Reduce], Expr]) -> Expr:
    """Rewrites the outermost reductions that change, and else those inside them."""
    if isinstance(node, Reduce) and _may_change(node) and (new := rewrite(node)) is not node:
        return new
    return node.map(lambda child: _each_reduction(child, rewrite))


def _may_change(node: Reduce) -> bool:
    """Whether to try. A reduction that is sparse as a whole must stay so."""
    checked = (part for part in node.body.walk() if is_apply(part, "fit", "pow"))
    return not absence(node).annihilates and not any(map(_may_raise, checked))


def _rewritten(node: Reduce, distributor: _Distributor | None) -> Expr:
    if pad_reductions(node) != node.map(pad_reductions):  # padding is exact where it applies
        return node
    parts = _scanned_parts(node)
    background = as_absent(node.body, parts) if parts else node.body
    if parts and set(node.over).isdisjoint(background.indices):
        return padded(node, parts)
    if node.operator == "add":
        return _sum(node, parts, background, distributor)
    if parts and node.dtype.kind == "b" and node.operator in ("or", "and", "max", "min"):
        return _by_counting(node, distributor)
    if parts and node.operator in ("min", "max") and node.dtype.kind != "c":
        return _extremum(node, parts, background)
    return node


def _may_raise(node: Expr) -> bool:
    """Whether a checked integer operation could fail on a term that was never written."""
    return (
        node.dtype.kind == "i" and not isinstance(node.children[-1], Literal) and bool(node.indices)
    )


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
    identity = literal(OPERATORS[operator].identity(term.dtype), term.dtype)
    body = Guard(stored, term, identity, dtype=term.dtype)
    return Reduce(operator, node.over, body, False, dtype=term.dtype, span=node.span)


# Sums


class Monomial(NamedTuple):
    """The product of some factors, summed over the indices `over`."""

    factors: tuple[Factor, ...]
    over: tuple[Index, ...] = ()


def _sum(
    node: Reduce, parts: Sequence[Expr], background: Expr, distributor: _Distributor | None
) -> Expr:
    """A sum as its background, multiplied out if there is a `distributor`, plus a correction."""
    if not parts:
        return _expanded(node, distributor.monomials(node.body, node.over)) if distributor else node
    wide, stored = accumulator(node.dtype), any_present(parts)
    whole = Monomial(tuple(_factors(background)))
    monomials = distributor.monomials(background, node.over) if distributor else []
    base = reduce(_plus, _sums(node, monomials or [whole], partial(cast, dtype=wide)))
    term, absent_term = cast(node.body, wide), _product(whole, partial(cast, dtype=wide))
    if linear := _linear_part(node.body, parts, wide):
        correction = replace(node, body=linear, dtype=wide, annihilates=False)
        total = _plus(base, merge_nested_sums(correction) if distributor else correction)
    else:
        total = _plus(base, _over_stored(node, stored, apply("sub", term, absent_term)))
    if node.dtype.kind not in "fc":
        return total

    scale = reduce(_plus, _sums(node, monomials or [whole], _magnitude))
    added, removed = (_over_stored(node, stored, _magnitude(t)) for t in (term, absent_term))
    absent = apply("sub", apply("abs", base) if monomials else scale, removed)
    return _checked(node, total, scale, _plus(added, absent), scale if monomials else removed)


def _by_monomials(node: Reduce, distributor: _Distributor) -> Expr:
    parts = list(dict.fromkeys(_sparse_leaves(node.body)))
    is_mixed = len({frozenset(part.indices) for part in parts}) > 1
    if node.operator != "add" or not is_mixed or not _scanned_parts(node):
        return node
    return _expanded(node, distributor.monomials(node.body, node.over), parts)


def _expanded(node: Reduce, monomials: Sequence[Monomial], parts: Sequence[Expr] = ()) -> Expr:
    """A sum as the sum of its monomials, if it has any. `parts` are its sparse operands."""
    if not monomials:
        return node
    total = reduce(_plus, _sums(node, monomials, partial(cast, dtype=accumulator(node.dtype))))
    if node.dtype.kind not in "fc":
        return total
    sizes = _sums(node, monomials, _magnitude)
    scale, largest = reduce(_plus, sizes), reduce(partial(apply, "max"), sizes)
    # The others cannot cancel more of the largest monomial than they hold.
    least = apply("sub", _plus(largest, largest), scale)
    if any(monomial.over for monomial in monomials):  # but an inner sum can cancel by itself
        least = literal(0, scale.dtype)
    if parts:
        all_present = reduce(partial(apply, "and"), list[Expr](map(Present, parts)))
        least = apply("max", least, _over_stored(node, all_present, _magnitude(node.body)))
    return _checked(node, total, scale, least, scale)


def _checked(node: Reduce, total: Expr, scale: Expr, written: Expr, finite: Expr) -> Expr:
    """`total`, or else the sum as written if that has lost digits or `finite` is not finite.

    Its error is relative to `scale`. That is fine if the total is about as large, or else if the
    written terms are, whose magnitudes add up to at least `written`. They are slower to find.
    """
    value, enough = cast(total, node.dtype), apply("mul", scale, literal(_CANCELS, scale.dtype))
    is_sure = apply("and", apply("ge", apply("abs", total), enough), _is_finite(scale))
    is_wrong = apply("or", apply("lt", written, enough), apply("not", _is_finite(finite)))
    return unless(apply("not", is_sure), unless(is_wrong, node, value), value)


def _plus(left: Expr, right: Expr) -> Expr:
    return apply("add", left, right)


@recursive
def _linear_part(node: Expr, parts: Sequence[Expr], dtype: np.dtype) -> Expr | None:
    """A term less its background, if the term is linear in `parts`: `A * x` for `(A - m) * x`."""
    if as_absent(node, parts) == literal(0, node.dtype, annihilates=True):
        return cast(node, dtype)
    users = [child for child in node.children if as_absent(child, parts) is not child]
    if not isinstance(node, Apply) or node.dtype.kind == "b" or len(users) != 1:
        return None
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


def _sums(node: Reduce, monomials: Sequence[Monomial], each: Callable[[Expr], Expr]) -> list[Expr]:
    """The sum of each monomial over the node's indices, with `each` applied to every factor."""

    def summed(monomial: Monomial) -> Expr:
        value = _product(monomial, each)
        indices = node.over + monomial.over
        if over := tuple(index for index in indices if index in value.indices):
            value = Reduce("add", over, value, False, dtype=value.dtype, span=node.span)
            value = list(factorings(value))[-1] if len(over) == 1 else value
        repeats = (cast(Extent(i, dtype=_COUNT), value.dtype) for i in indices if i not in over)
        return reduce(partial(apply, "mul"), repeats, value)

    return list(map(summed, monomials))


def _product(monomial: Monomial, each: Callable[[Expr], Expr]) -> Expr:
    """Multiplies a monomial's factors, with `each` applied to them. Factors of -1 become a sign."""
    factors = [factor._replace(value=each(factor.value)) for factor in monomial.factors]
    one, minus_one = (literal(n, factors[0].value.dtype) for n in (1, -1))
    signs = sum(factor.value == minus_one for factor in factors)
    value: Expr = one
    for factor in sorted(factors, key=lambda factor: factor.divides):
        if factor.value not in (one, minus_one):
            name = "div" if factor.divides else "mul"
            value = (
                factor.value if (value, name) == (one, "mul") else apply(name, value, factor.value)
            )
    return apply("neg", value) if signs % 2 else value


@recursive
def _factors(node: Expr) -> list[Factor]:
    match node:
        case Apply("mul", (left, right)) if node.dtype.kind != "b":
            return [*_factors(left), *_factors(right)]
        case Apply("div", (above, below)):
            return [*_factors(above), *(Factor(f.value, True) for f in _divisors(below))]
        case Apply("neg", (inner,)):
            return [_minus(node.dtype), *_factors(inner)]
        case Apply("pow", (Apply("neg", (base,)), two)) if _is_square(node):
            return _factors(node.with_children(base, two))
        case Apply("pow", (Apply("mul" | "div") as base, _)) if _is_square(node):
            return 2 * _factors(base)
    return [Factor(node)]


def _divisors(node: Expr) -> list[Factor]:
    factors = _factors(node)
    return [Factor(node)] if any(factor.divides for factor in factors) else factors


def _minus(dtype: np.dtype) -> Factor:
    return Factor(literal(-1, dtype))


def _magnitude(node: Expr) -> Expr:
    """The absolute value, as an f64."""
    if isinstance(node, Literal):
        return literal(abs(node.value), DTYPES["f64"])
    never_negative = node.dtype.kind == "f" and (_is_square(node) or is_apply(node, "abs", "exp"))
    return cast(node if never_negative else apply("abs", node), DTYPES["f64"])


def _is_square(node: Expr) -> bool:
    exponent = node.children[-1] if is_apply(node, "pow") else None
    return isinstance(exponent, Literal) and exponent.value == 2


def _is_finite(magnitude: Expr) -> Expr:
    return apply("lt", magnitude, literal(np.inf, magnitude.dtype))


class _Distributor:
    """Multiplies out a sum's term. `taken` has the indices in use, which new ones must avoid."""

    def __init__(self, taken: set[Index]) -> None:
        self.taken = taken

    def monomials(self, node: Expr, over: Sequence[Index]) -> list[Monomial]:
        """The node multiplied out, with like monomials gathered. Empty if it is one already."""
        alike: dict[object, list[Monomial]] = {}
        for monomial in self.expand(node, set(over)):
            key = frozenset(Counter(monomial.factors).items()), monomial.over
            alike.setdefault(key, []).append(monomial)
        found = [
            first._replace(factors=(Factor(literal(1 + len(others), node.dtype)), *first.factors))
            for first, *others in alike.values()
        ]
        return found if found[1:] or found[0].over else []

    @recursive
    def expand(self, node: Expr, over: set[Index]) -> list[Monomial]:
        """The node as a sum of monomials. Parts that all of one index set use stay whole."""
        monomials = list(self._expand(node, over)) if self._mixes(node, over) else []
        return (
            monomials
            if 0 < len(monomials) <= _MOST_MONOMIALS
            else [Monomial(tuple(_factors(node)))]
        )

    @staticmethod
    def _mixes(node: Expr, over: set[Index]) -> bool:
        """Whether the node varies with the sum, and has operands with different indices."""
        kinds = {frozenset(part.indices) for part in node.walk() if not part.children}
        return not over.isdisjoint(node.indices) and len(kinds - {frozenset()}) > 1

    def _expand(self, node: Expr, over: set[Index]) -> Iterator[Monomial]:
        match node:
            case Apply("add" | "sub", (left, right)) if node.dtype.kind != "b":
                sign = (_minus(node.dtype),) * (node.operator == "sub")
                yield from self.expand(left, over)
                yield from (m._replace(factors=sign + m.factors) for m in self.expand(right, over))
            case Apply("neg", (inner,)):
                yield from self._times([Monomial((_minus(node.dtype),))], self.expand(inner, over))
            case Apply("mul", (left, right)) if node.dtype.kind != "b":
                yield from self._times(self.expand(left, over), self.expand(right, over))
            case Apply("pow", (base, _)) if _is_square(node):
                yield from self._times(self.expand(base, over), self.expand(base, over))
            case Apply("div", (above, below)):
                divisors = tuple(Factor(factor.value, True) for factor in _divisors(below))
                yield from self._times(self.expand(above, over), [Monomial(divisors)])
            case Apply("cast", (inner,)) if is_implicit_cast(node) and inner.dtype.kind in "fc":
                yield from self.expand(inner, over)
            case Apply("cast", (inner,)) if is_apply(inner, "ne") and (equal := negated(inner)):
                yield Monomial((Factor(literal(1, node.dtype)),))
                yield Monomial((_minus(node.dtype), Factor(cast(equal, node.dtype))))
            case Reduce("add", own, body):
                inner_terms = self.expand(body, over.union(own))
                yield from (m._replace(over=own + m.over) for m in inner_terms)

    def _times(self, left: list[Monomial], right: list[Monomial]) -> Iterator[Monomial]:
        """A product of sums is one sum, over the indices of both. Those of a square get copies."""
        for first, second in product(left, right):
            copies = {index: self._copy(index) for index in second.over if index in first.over}
            parts = {index: Subscript.of(copy) for index, copy in copies.items()}
            factors = (f._replace(value=substitute(f.value, parts)) for f in second.factors)
            over = (copies.get(index, index) for index in second.over)
            yield Monomial((*first.factors, *factors), (*first.over, *over))

    def _copy(self, index: Index) -> Index:
        copies = (index._replace(twin=number) for number in count(1))
        copy = next(copy for copy in copies if copy not in self.taken)
        self.taken.add(copy)
        return copy


# Other reductions


def _by_counting(node: Reduce, distributor: _Distributor | None) -> Expr:
    """`any` and `all` as a count, which is an exact sum."""
    is_any = node.operator in ("or", "max")
    term = cast(node.body if is_any else apply("not", node.body), _COUNT)
    total = _rewritten(replace(node, operator="add", body=term, dtype=_COUNT), distributor)
    return apply("ne" if is_any else "eq", total, literal(0, _COUNT))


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
    is_best = cast(apply("eq", background, base), _COUNT)
    everywhere = Reduce("add", node.over, is_best, False, dtype=_COUNT, span=node.span)
    all_hidden = apply("le", everywhere, _over_stored(node, any_present(parts), is_best))
    value = apply(node.operator, base, stored)
    return unless(apply("not", is_sure), unless(all_hidden, node, value), value)
