"""Monomials: a sum's term as a sum of products, each of which can be factored on its own.

(u(i) + v(j)) * x(j)        u(i) * x(j)  +  v(j) * x(j)
sum[k](U(i,k))**2           U(i,k) * U(i,k'), summed over k and k' too
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from sparsenb.notation.subscript import Index, Subscript, unused_twin
from sparsenb.notation.tree import (
    Access,
    Apply,
    Expr,
    Literal,
    Reduce,
    is_apply,
    is_implicit_cast,
    substitute,
)
from sparsenb.notation.types import apply, cast, chained, length_of, literal
from sparsenb.planning.conditions import negated
from sparsenb.planning.rewrites.regrouping import Factor, factorings, separated
from sparsenb.support.promotion import DTYPES
from sparsenb.support.stack import recursive

_MOST_MONOMIALS = 16


class Monomial(NamedTuple):
    """The product of some factors, summed over the indices `over`."""

    factors: tuple[Factor, ...]
    over: tuple[Index, ...] = ()


def sums_of(
    node: Reduce, monomials: Sequence[Monomial], each: Callable[[Expr], Expr]
) -> list[Expr]:
    """The sum of each monomial over the node's indices, with `each` applied to every factor."""

    def summed(monomial: Monomial) -> Expr:
        value = multiplied(monomial, each)
        indices = node.over + monomial.over
        if over := tuple(index for index in indices if index in value.indices):
            value = Reduce("add", over, value, False, dtype=value.dtype, span=node.span)
            value = list(factorings(value))[-1] if len(over) == 1 else value
        repeats = (cast(length_of(i), value.dtype) for i in indices if i not in over)
        return chained("mul", [value, *repeats])

    return list(map(summed, monomials))


def multiplied(monomial: Monomial, each: Callable[[Expr], Expr]) -> Expr:
    """Multiplies a monomial's factors, with `each` applied to them. Factors of -1 become a sign."""
    factors = [factor._replace(value=each(factor.value)) for factor in monomial.factors]
    one, minus_one = (literal(n, factors[0].value.dtype) for n in (1, -1))
    signs = sum(factor.value == minus_one for factor in factors)
    value: Expr = one
    for factor in sorted(factors, key=lambda factor: factor.divides):
        if factor.value not in (one, minus_one):
            name = "div" if factor.divides else "mul"
            is_first = value == one and not factor.divides
            value = factor.value if is_first else apply(name, value, factor.value)
    return apply("neg", value) if signs % 2 else value


@recursive
def factors_of(node: Expr) -> list[Factor]:
    """The factors of a product, with its sign as a factor of -1."""
    match node:
        case Apply("mul", (left, right)) if node.dtype.kind != "b":
            return [*factors_of(left), *factors_of(right)]
        case Apply("div", (above, below)):
            return [*factors_of(above), *_reciprocal(below)]
        case Apply("neg", (inner,)):
            return [_minus(node.dtype), *factors_of(inner)]
        case Apply("pow", (Apply("neg", (base,)), two)) if _is_square(node):
            return factors_of(node.with_children(base, two))
        case Apply("pow", (Apply("mul" | "div" | "neg") as base, _)) if _degree(node):
            return _degree(node) * factors_of(base)
        case Apply("pow", (Apply("exp" | "sqrt") as base, _)) if _degree(node) and base.indices[1:]:
            return _degree(node) * factors_of(base)
        case Apply("sqrt" | "pow"):
            return list(map(Factor, separated(node)))
    return [Factor(node)]


def _reciprocal(node: Expr) -> list[Factor]:
    """The factors of `1 / node`. A quotient is taken apart only if that parts its indices."""
    factors = factors_of(node)
    is_parted = all(set(factor.value.indices) < set(node.indices) for factor in factors)
    if any(factor.divides for factor in factors) and not is_parted:
        factors = [Factor(node)]
    return [Factor(factor.value, not factor.divides) for factor in factors]


def _minus(dtype: np.dtype) -> Factor:
    return Factor(literal(-1, dtype))


def magnitude(node: Expr) -> Expr:
    """The absolute value, as an f64."""
    if isinstance(node, Literal):
        return literal(abs(node.value), DTYPES["f64"])
    never_negative = node.dtype.kind == "f" and (_is_square(node) or is_apply(node, "abs", "exp"))
    return cast(node if never_negative else apply("abs", node), DTYPES["f64"])


def _is_square(node: Expr) -> bool:
    return _degree(node) == 2


def _degree(node: Expr) -> int:
    """The exponent of a power that is small enough to multiply out, or else 0."""
    exponent = node.children[-1] if is_apply(node, "pow") else None
    return next((n for n in (2, 3, 4) if isinstance(exponent, Literal) and exponent.value == n), 0)


class Distributor:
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
        are_few = 0 < len(monomials) <= _MOST_MONOMIALS
        return monomials if are_few else [Monomial(tuple(factors_of(node)))]

    @staticmethod
    def _mixes(node: Expr, over: set[Index]) -> bool:
        """Whether the node varies with the sum, and has operands with different indices."""
        kinds = {frozenset(part.indices) for part in node.walk() if not part.children}
        return not over.isdisjoint(node.indices) and len(kinds - {frozenset()}) > 1

    def _expand(self, node: Expr, over: set[Index]) -> Iterator[Monomial]:
        match node:
            case Apply("sub", sides) if origin := _origin(node, over):
                left, right = (Factor(apply("sub", side, origin)) for side in sides)
                yield from (Monomial((left,)), Monomial((_minus(node.dtype), right)))
            case Apply("add" | "sub", (left, right)) if node.dtype.kind != "b":
                sign = (_minus(node.dtype),) * (node.operator == "sub")
                yield from self.expand(left, over)
                yield from (m._replace(factors=sign + m.factors) for m in self.expand(right, over))
            case Apply("neg", (inner,)):
                yield from self._times([Monomial((_minus(node.dtype),))], self.expand(inner, over))
            case Apply("mul", (left, right)) if node.dtype.kind != "b":
                yield from self._times(self.expand(left, over), self.expand(right, over))
            case Apply("pow", (base, _)) if _degree(node):
                power = terms = self.expand(base, over)
                for _ in range(1, _degree(node)):
                    power = list(islice(self._times(power, terms), _MOST_MONOMIALS + 1))
                yield from power
            case Apply("div", (above, below)):
                reciprocal = Monomial(tuple(_reciprocal(below)))
                yield from self._times(self.expand(above, over), [reciprocal])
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
        copy = unused_twin(index, self.taken)
        self.taken.add(copy)
        return copy


def _origin(difference: Expr, over: set[Index]) -> Expr | None:
    """One of the values in `x(i) - y(j)`, to subtract from both sides before they are parted.

    An offset that they share would otherwise be multiplied out too, and cancel.
    """
    sides = difference.children
    if difference.dtype.kind not in "fc" or not all(map(_is_dense_access, sides)):
        return None
    for side, other in (sides, sides[::-1]):
        own = set(side.indices).difference(other.indices)
        if own and own <= over and not set(other.indices) <= set(side.indices):
            return substitute(side, dict.fromkeys(own, Subscript()))
    return None


def _is_dense_access(node: Expr) -> bool:
    node = node.children[0] if is_implicit_cast(node) else node
    return isinstance(node, Access) and node.format.plain
