"""Terms with the same summed indices, as one sum and so one loop nest."""

from collections.abc import Iterator
from dataclasses import replace

from sparsenb.notation.expression import Expr
from sparsenb.notation.tree import Apply, Reduce, is_apply, is_implicit_cast
from sparsenb.notation.types import alike, cast
from sparsenb.planning.absence import has_other_fill

Term = tuple[bool, Expr]  # whether it is subtracted, and what


def share_sums(node: Expr) -> Expr:
    """b + sum[j](A*x) - sum[j](B*x)  ->  b + sum[j](A*x - B*x)"""
    node = node.map(share_sums)
    if not is_apply(node, "add", "sub", "neg"):
        return node
    terms = list(_terms(node, node))
    groups: dict[object, list[Term]] = {}
    for position, (minus, term) in enumerate(terms):
        total = _sum_in(term)
        groups.setdefault(total.over if total else position, []).append((minus, term))
    if len(terms) == 1 and _sum_in(terms[0][1]):  # a lone sum takes its sign inside
        return _chain([_shared(terms)])
    if len(groups) == len(terms):
        return node
    return _chain([_shared(group) if group[1:] else group[0] for group in groups.values()])


def _terms(node: Expr, whole: Expr, minus: bool = False) -> Iterator[Term]:
    """The terms of a chain of `+` and `-`. Floats that the user put in parentheses are one term."""
    is_bracketed = isinstance(node, Apply) and node.explicit and node.dtype.kind in "fc"
    if is_bracketed and node is not whole:
        yield minus, node
    elif is_apply(node, "add", "sub", "neg") and node.dtype == whole.dtype:
        *first, last = node.children
        for term in first:
            yield from _terms(term, whole, minus)
        yield from _terms(last, whole, minus if is_apply(node, "add") else not minus)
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


def _shared(group: list[Term]) -> Term:
    dtype = group[0][1].dtype
    sums = [(minus, total) for minus, term in group if (total := _sum_in(term))]
    body = _chain([(minus, cast(total.body, dtype)) for minus, total in sums])
    annihilates = any(total.annihilates for _, total in sums)
    return False, replace(sums[0][1], body=body, dtype=dtype, annihilates=annihilates)


def _chain(terms: list[Term]) -> Expr:
    (minus, total), *others = terms
    if minus:
        total = alike("neg", total)
    for minus, term in others:
        total = alike("sub" if minus else "add", total, term)
    return total
