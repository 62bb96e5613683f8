"""Other ways to group sums: factors move out, inner sums merge in, and like sums share a loop.

Integers give one answer in any grouping. Floats do not, so they are regrouped only where that
saves a loop. Such a product is marked `regrouped`, and checks its factors when it runs: if they
are so large that the grouping could matter, the statement is computed as written instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Apply, Expr, Literal, Reduce, is_apply, is_implicit_cast
from sparsenb.notation.types import alike, apply, cast, literal
from sparsenb.planning.absence import absence, has_other_fill, same
from sparsenb.planning.costs import Costs
from sparsenb.planning.rewrites.chains import Link, summing_order
from sparsenb.support.promotion import accumulator

# The product that distributes over each reduction, and the kinds of type on which it does.
_SEMIRINGS = {
    "add": ("mul", "iufc"),
    "min": ("add", "f"),
    "max": ("add", "f"),
    "or": ("and", "biu"),
}
_EXHAUSTIVE = 3  # with more summed indices, only the most promising one is summed first
_WORTH_WEIGHING = 5  # with more, a sum that can be factored always is

# Each rule's name and reason, for a goal's derivation.
FACTOR = "Factor", "What does not vary with an index moves out of the reduction over it."
SHARE = "Share a loop", "Sums over the same indices become one, so a single pass serves them all."
_MOST_MODEST = 12  # a product of so many parts, each at most 2**64, cannot overflow


class Factor(NamedTuple):
    value: Expr
    divides: bool = False


def factorings(node: Expr, costs: Costs | None = None) -> Iterator[Expr]:
    """The expression, and each way to sum its indices one after another.

    sum[j,k](A(i,j) * B(j,k) * x(k))  ->  sum[j](A(i,j) * sum[k](B(j,k) * x(k)))

    A long chain has too many ways, so it gets only the one that `costs` favour.
    """
    if isinstance(node, Reduce) and _product_for(node) == "add" and len(node.over) == 1:
        return iter((node, _with_offsets_outside(node)))
    return _factorings(node, costs)


def _with_offsets_outside(node: Reduce) -> Expr:
    """Moves what is added to every term out of a minimum or maximum.

    max[i](e(j) + v(i))  ->  e(j) + max[i](v(i))

    Rounding keeps order, so this is exactly one of the terms, as long as no `+` is regrouped.
    """
    if not is_apply(body := _as_a_sum(node.body), "add"):
        return node
    varying = [part for part in body.children if node.over[0] in part.indices]
    if len(varying) != 1 or set(varying[0].indices) == set(node.body.indices):
        return node
    inner = replace(node, body=varying[0], annihilates=True)
    if has_other_fill(inner):
        return node
    return body.map(lambda part: _with_offsets_outside(inner) if part in varying else part)


def _as_a_sum(node: Expr) -> Expr:
    """A dense `a - b` as `a + -b`, which rounds alike. Anything else stays as it is."""
    if not is_apply(node, "sub") or any(absence(part).fill is not None for part in node.children):
        return node
    return alike("add", node.children[0], alike("neg", node.children[1]))


def _factorings(node: Expr, costs: Costs | None) -> Iterator[Expr]:
    if not isinstance(node, Reduce) or not (times := _product_for(node)):
        yield node
        return
    if times == "mul" and any(_fills_with_infinity(f.value) for f in _factors(node.body, times)):
        yield node  # regrouped, 1 / inf could become an absent 0 that was not there before
        return
    options = dict.fromkeys(_summed_first(node, times, index) for index in node.over)
    useful = [option for option in options if option]
    if len(node.over) <= _EXHAUSTIVE or not useful:
        yield node
        for factored, _ in useful:
            yield from _factorings(factored, costs)
        return
    # The search may run out of effort, so the most promising form comes first.
    if costs and not costs.is_nominal:
        yield _as_a_chain(node, times, costs)
    else:
        yield from _factorings(min(useful, key=lambda option: _depth(option[1]))[0], costs)
    if len(node.over) <= _WORTH_WEIGHING:
        yield node


def _as_a_chain(node: Reduce, times: str, costs: Costs) -> Expr:
    """The expression with its indices summed one after another, in the cheapest order."""
    parts = [factor.value for factor in _factors(node.body, times)]
    links = [Link(frozenset(part.indices), costs.density(part)) for part in parts]
    form: Expr = node
    for index in summing_order(links, node.over, costs.extent):
        if isinstance(form, Reduce) and index in form.over:
            form, _ = _summed_first(form, times, index) or (form, None)
    return form


def _depth(inner: Reduce) -> tuple[int, int]:
    return len(inner.indices), len(inner.over)


def merge_nested_sums(node: Expr) -> Expr:
    """Undoes the user's grouping, where it would form a matrix that another one may not need.

    sum[k](sum[j](A(i,j) * B(j,k)) * x(k))  ->  sum[k,j](A(i,j) * B(j,k) * x(k))
    """
    node = node.map(merge_nested_sums)
    if not isinstance(node, Reduce) or not (times := _product_for(node)):
        return node
    over, factors = node.over, list[Factor]()
    for factor in _factors(node.body, times):
        inner = factor.value
        if isinstance(inner, Reduce) and not factor.divides and _can_merge(inner, node):
            over += inner.over
            factors += _factors(inner.body, times)
        else:
            factors.append(factor)
    return node if over == node.over else replace(node, over=over, body=_product(factors, times))


def _can_merge(inner: Reduce, outer: Reduce) -> bool:
    """Whether a nested reduction may join the outer one. A float minimum keeps its own terms.

    Merged, absent terms annihilate the other factors, so the inner sum must already do so.
    """
    keeps_meaning = absence(inner.body).fill is None or absence(inner).annihilates
    is_alike = inner.operator == outer.operator and _product_for(outer) != "add"
    return is_alike and len(inner.indices) > 1 and keeps_meaning


def _product_for(node: Reduce) -> str | None:
    times, kinds = _SEMIRINGS.get(node.operator, (None, ""))
    return times if node.dtype.kind in kinds else None


def _factors(
    node: Expr, times: str, is_whole: Callable[[Expr], bool] = lambda _: False
) -> Iterator[Factor]:
    """The factors of a product. A part that `is_whole` counts as one."""
    match node:
        case Apply("cast", (Apply(regrouped=True) as wide,)):
            yield from _factors(wide, times, is_whole)
        case _ if is_whole(node):
            yield Factor(node)
        case Apply(operator, arguments) if operator == times:
            for argument in arguments:
                yield from _factors(argument, times, is_whole)
        case Apply("sub") if times == "add" and (total := _as_a_sum(node)) is not node:
            yield from _factors(total, times, is_whole)
        case Apply("neg", (inner,)) if times == "mul" and node.dtype.kind != "c":
            yield Factor(literal(-1, node.dtype))
            yield from _factors(inner, times, is_whole)
        case Apply("div", (above, below)) if times == "mul" and _fills_with_zero_if_at_all(above):
            yield from _factors(above, times, is_whole)
            yield from (Factor(part, divides=True) for part in separated(below))
        case Apply("sqrt" | "pow") if times == "mul":
            yield from map(Factor, separated(node))
        case Apply("exp") if times == "mul":
            yield from map(Factor, exponentials(node))
        case Apply("cast", (inner,)) if times == "mul" and _is_product_of_truths(inner):
            for part in inner.children:
                yield from _factors(cast(part, node.dtype), times, is_whole)
        case _:
            yield Factor(node)


def separated(node: Expr) -> list[Expr]:
    """The factors of `d(i) * d(j)`, or of its root or power, if it is dense. Else just the node.

    A root of negative factors is NaN, which fails the check on a regrouped product.
    """
    is_power = is_apply(node, "sqrt", "pow") and not any(n.indices for n in node.children[1:])
    inner = _as_a_product(node.children[0] if is_power else node)
    if node.dtype.kind != "f" or not is_apply(inner, "mul") or absence(inner).fill is not None:
        return [node]
    left, right = (set(side.indices) for side in inner.children)
    if left <= right or right <= left:
        return [node]
    sides = (node.with_children(n, *node.children[1:]) if is_power else n for n in inner.children)
    return list(sides)


def _as_a_product(node: Expr) -> Expr:
    """`a * b / s` as `a * (b / s)`, if `s` is a scalar. Anything else stays as it is."""
    match node:
        case Apply("div", (Apply("mul", (left, right)), below)) if not below.indices:
            return alike("mul", left, alike("div", right, below))
    return node


def may_make_nan(node: Expr) -> bool:
    """Whether factoring could make a NaN of modest data, by parting a root or an exponential."""
    return any(
        exponentials(part)[1:] or (_is_root(part) and separated(part)[1:]) for part in node.walk()
    )


def _is_root(node: Expr) -> bool:
    match node:
        case Apply("pow", (_, Literal(exponent))):
            return not float(np.real(exponent)).is_integer()
    return is_apply(node, "sqrt", "pow")


def exponentials(node: Expr) -> list[Expr]:
    """The factors of a dense `exp(u(i) + v(j))`, or else just the node.

    A factor that is near either end of the floats reads as infinite, and so fails the check too.
    """
    if not is_apply(node, "exp") or node.dtype.kind != "f" or absence(node).fill is not None:
        return [node]
    groups: dict[frozenset[Index], list[SignedTerm]] = {}
    for minus, term in _signed_terms(node.children[0], node.children[0]):
        groups.setdefault(frozenset(term.indices), []).append((minus, term))
    if frozenset(node.indices) in groups:
        return [node]
    limit = literal(np.log(np.finfo(node.dtype).max) / (1 + len(groups)), node.dtype)
    infinity = literal(np.inf, node.dtype)
    return [
        apply("select", apply("gt", alike("abs", part), limit), infinity, alike("exp", part))
        for part in map(_chain, groups.values())
    ]


def _fills_with_infinity(node: Expr) -> bool:
    return absence(node).fill is not None and bool(np.isinf(absence(node).fill))


def _fills_with_zero_if_at_all(node: Expr) -> bool:
    return absence(node).fill is None or same(absence(node).fill, 0) or not node.accesses


def _is_product_of_truths(node: Expr) -> bool:
    """Whether it is a product of truths, which cannot wrap as one of integers can."""
    return is_apply(node, "mul", "and") and node.dtype.kind == "b"


def _summed_first(node: Reduce, times: str, index: Index) -> tuple[Expr, Reduce] | None:
    """The whole expression with `index` summed over only the factors that need it, and that sum."""
    inside, outside = _partition(node, times, index)
    if not inside or not outside:
        return None
    if all(factor.divides for factor in inside):
        if any(absence(factor.value).fill is not None for factor in inside):
            return None
        inside = [Factor(literal(1, node.dtype)), *inside]
    needed_outside = {i for factor in outside for i in factor.value.indices}
    later = tuple(i for i in node.over if i in needed_outside)
    first = tuple(i for i in node.over if i not in needed_outside)
    # In f64, products of f32 numbers neither overflow nor vanish.
    dtype = accumulator(node.dtype) if times == "mul" else node.dtype
    terms = _product([f._replace(value=cast(f.value, dtype)) for f in inside], times)
    inner = replace(node, over=first, body=terms, dtype=dtype, annihilates=True)
    if has_other_fill(inner):
        return None
    body: Expr = inner
    for factor in reversed(outside):
        body = _multiplied(body, factor, times)
    body = cast(body, node.dtype)
    return replace(node, over=later, body=body) if later else body, inner


def _partition(node: Reduce, times: str, index: Index) -> tuple[list[Factor], list[Factor]]:
    """The factors that stay in the sum over `index`, and those that move out.

    A float moves only if it has an index that the sum lacks, which is what saves a loop.
    """
    factors = list(_factors(node.body, times))
    own = {i for factor in factors if index in factor.value.indices for i in factor.value.indices}

    def stays(part: Expr) -> bool:
        return own.issuperset(part.indices) if node.dtype.kind in "fc" else index in part.indices

    if node.dtype.kind in "fc":
        factors = list(_factors(node.body, times, stays))
    return [f for f in factors if stays(f.value)], [f for f in factors if not stays(f.value)]


def _multiplied(total: Expr, factor: Factor, times: str) -> Expr:
    """A sum times a factor that has been moved out of it."""
    value = cast(factor.value, total.dtype)
    product = alike("div", total, value) if factor.divides else alike(times, value, total)
    return replace(product, regrouped=times == "mul" and total.dtype.kind in "fc")


def checked_operands(node: Expr) -> frozenset[str]:
    """The operands of a regrouped product, if it stays in range as long as they are all modest."""
    if not any(isinstance(part, Apply) and part.regrouped for part in (node, *node.children)):
        return frozenset()
    parts = list(node.walk())
    is_plain = all(isinstance(p, Access) or is_apply(p, "mul", "cast") for p in parts)
    is_real = all(part.dtype.kind == "f" for part in parts)
    is_bounded = is_plain and is_real and len(parts) <= _MOST_MODEST
    return frozenset(access.name for access in node.accesses if is_bounded)


def _product(factors: list[Factor], times: str) -> Expr:
    """Multiplies in the user's order where it can, since that may be what avoids an overflow."""
    others = list(factors)
    total = others.pop([factor.divides for factor in factors].index(False)).value
    for factor in others:
        total = alike("div" if factor.divides else times, total, factor.value)
    return total


SignedTerm = tuple[bool, Expr]  # whether it is subtracted, and what


def share_sums(node: Expr) -> Expr:
    """Joins the sums over the same indices, so that they share one loop nest.

    b + sum[j](A*x) - sum[j](B*x)  ->  b + sum[j](A*x - B*x)
    """
    node = node.map(share_sums)
    if not is_apply(node, "add", "sub", "neg"):
        return node
    terms = list(_signed_terms(node, node))
    groups: dict[object, list[SignedTerm]] = {}
    for position, (minus, term) in enumerate(terms):
        total = _sum_in(term)
        groups.setdefault(total.over if total else position, []).append((minus, term))
    if len(terms) == 1 and _sum_in(terms[0][1]):  # a lone sum takes its sign inside
        return _chain([_shared(terms)])
    if len(groups) == len(terms):
        return node
    return _chain([_shared(group) if group[1:] else group[0] for group in groups.values()])


def _signed_terms(node: Expr, whole: Expr, minus: bool = False) -> Iterator[SignedTerm]:
    """The terms of a chain of `+` and `-`. Floats that the user put in parentheses are one term."""
    is_bracketed = isinstance(node, Apply) and node.explicit and node.dtype.kind in "fc"
    if is_bracketed and node is not whole:
        yield minus, node
    elif is_apply(node, "add", "sub", "neg") and node.dtype == whole.dtype:
        *first, last = node.children
        for term in first:
            yield from _signed_terms(term, whole, minus)
        yield from _signed_terms(last, whole, minus if is_apply(node, "add") else not minus)
    else:
        yield minus, node


def _sum_in(term: Expr) -> Reduce | None:
    inner = term.children[0] if is_implicit_cast(term) and term.dtype.kind != "b" else term
    if not isinstance(inner, Reduce) or inner.operator != "add":
        return None
    # Integers wrap where floats do not, and other fills than 0 would meet term by term.
    may_wrap = inner.dtype.kind in "iu" and inner is not term and not _is_widened(inner.body)
    return None if may_wrap or has_other_fill(inner) else inner


def _is_widened(node: Expr) -> bool:
    return is_apply(node, "cast") and node.children[0].dtype.itemsize < node.dtype.itemsize


def _shared(group: list[SignedTerm]) -> SignedTerm:
    dtype = group[0][1].dtype
    sums = [(minus, total) for minus, term in group if (total := _sum_in(term))]
    body = _chain([(minus, cast(total.body, dtype)) for minus, total in sums])
    annihilates = any(total.annihilates for _, total in sums)
    return False, replace(sums[0][1], body=body, dtype=dtype, annihilates=annihilates)


def _chain(terms: list[SignedTerm]) -> Expr:
    (minus, total), *others = terms
    if minus:
        total = alike("neg", total)
    for minus, term in others:
        total = alike("sub" if minus else "add", total, term)
    return total
