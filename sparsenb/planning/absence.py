"""Where an expression is absent, and what it equals there.

An entry that is not stored is *absent*, and reads as its tensor's *fill*, usually 0. It
*annihilates* if it fixes a result by itself: an absent 0 times NaN is 0. An expression's *support*
says which entries must be stored for it to be present.

Every lattice, result format and skipped iteration rests on this one analysis. With fill 0:

    expression    support     fill
    A * B         A and B     0       an absent factor annihilates
    A + B         A or B      0
    exp(A)        A           1
    A * x         A           0       x is dense
    A + x         everywhere  none
    i == j        i == j      False   a condition on coordinates is absent where it is false
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Expr,
    Guard,
    Literal,
    Present,
    Reduce,
    Top,
    is_apply,
    remembered,
)
from sparsenb.notation.types import astype, literal
from sparsenb.planning.conditions import is_condition, negated
from sparsenb.storage.formats import sparse_format
from sparsenb.support.operators import OPERATORS
from sparsenb.support.records import record


@record
class Junction:
    operator: str  # "and" or "or"
    parts: tuple[Support, ...]


# A formula. An access holds where it has an entry. An `Apply` is a condition on coordinates. Only
# running a `Reduce` or a `Guard` tells where they hold.
Support = bool | Access | Apply | Reduce | Guard | Junction


@record
class Absence:
    """Where an expression is absent: outside `support`.

    There it is `fill`, which may annihilate NaN and infinity.
    """

    support: Support = True
    fill: Any = None
    annihilates: bool = False


@remembered
def absence(node: Expr) -> Absence:
    found = _absence(node)
    return Absence() if found.support is True else found


def _absence(node: Expr) -> Absence:
    match node:
        case Literal():
            return Absence(False, node.value, node.annihilates)
        case Access() if node.is_sparse:
            return Absence(node, astype(node.format.fill, node.dtype), node.annihilates)
        case Present(operand):
            return Absence(absence(operand).support, np.False_, True)
        case Guard(condition, _, otherwise):
            support = absence(condition).support if isinstance(condition, Present) else node
            return Absence(support, otherwise.value, otherwise.annihilates)
        case Reduce() if skips_absent(node):
            body = absence(node.body)
            support = body.support if _holds_for_every_term(node) else node
            return Absence(support, body.fill, node.annihilates and body.annihilates)
        case Top():
            return absence(as_operand(node))
        case Apply("together", values):
            return Absence(join("or", map(structure, values)), node.dtype.type(0))
        case Apply("dense"):
            return Absence()
        case Apply("sparse", (value,)):
            return replace(absence(value), annihilates=True)
        case Apply("select", (condition, then, otherwise)):
            if absence(otherwise).fill is None and (opposite := negated(condition)):
                condition, then, otherwise = opposite, otherwise, then
            return _of_choice(*map(absence, (condition, then, otherwise)))
        case Apply("not", (inner,)) if opposite := negated(inner):
            return absence(opposite)
        case Apply():
            found = _of_operator(node)
            return _of_condition(node) if found.fill is None else found
    return Absence()


def absent_value(node: Expr) -> Literal:
    """The constant that an expression is where it is absent."""
    return literal(absence(node).fill, node.dtype, absence(node).annihilates)


def as_operand(node: Top) -> Access:
    """A sparse tensor that stands for a `top`. Its fill is that of the expression, or else 0."""
    fill, subscripts = absence(node.body).fill, tuple(map(Subscript.of, node.indices))
    format = sparse_format(range(len(subscripts)), False, 0 if fill is None else fill.item())
    return Access("top", subscripts, format, dtype=node.dtype)


def _of_condition(node: Apply) -> Absence:
    """`i == j` is an absent False off the diagonal, and `i != j` an absent True."""
    if is_condition(node):
        return Absence(node, np.False_, True)
    opposite = negated(node)
    if isinstance(opposite, Apply) and is_condition(opposite):
        return Absence(opposite, np.True_, True)
    return Absence()


def skips_absent(node: Reduce) -> bool:
    """Can the reduction ignore absent terms? A sum can ignore zeros, but a maximum cannot."""
    return same(absence(node.body).fill, OPERATORS[node.operator].identity(node.dtype))


def has_other_fill(node: Reduce) -> bool:
    """Are some terms absent, with a value that the reduction cannot ignore?"""
    return absence(node.body).fill is not None and not skips_absent(node)


def _holds_for_every_term(node: Reduce) -> bool:
    support = absence(node.body).support
    return is_structural(support) and not any(
        index in node.over for leaf in leaves(support) for index in leaf.indices
    )


def annihilators(node: Apply) -> list[Expr]:
    """The arguments whose absence alone fixes the result."""
    if node.operator not in OPERATORS:
        return []
    found = [
        argument
        for position, argument in enumerate(node.arguments)
        if absence(argument).annihilates
        and OPERATORS[node.operator].annihilates(position, absence(argument).fill)
    ]
    # In inf - inf each side would fix another result, so neither does.
    disagree = len(found) > 1 and np.isnan(fold(node, [absence(part).fill for part in found]))
    return [] if disagree else found


def watches(parent: Expr, child: Expr, watched: bool) -> bool:
    """Whether it matters where a child is absent, given whether that does for its parent."""
    if isinstance(parent, Present):
        return True
    if isinstance(parent, Guard) or absence(parent).fill is None:
        return False
    if isinstance(parent, Apply) and (absorbing := annihilators(parent)):
        return child in absorbing and (watched or parent.dtype.kind in "fc")
    return watched


def _of_operator(node: Apply) -> Absence:
    """An intersection of supports if an absent argument fixes the result, and else a union."""
    if absorbing := annihilators(node):
        one = node.dtype.type(1)
        fills = [absence(part).fill if part is absorbing[0] else one for part in node.arguments]
        supports = (absence(argument).support for argument in absorbing)
        return Absence(join("and", supports), fold(node, fills), True)
    parts = [absence(argument) for argument in node.arguments]
    support = join("or", (part.support for part in parts))
    fill = None if support is True else fold(node, [part.fill for part in parts])
    if fill is None:
        return Absence()
    return Absence(support, fill, any(part.annihilates for part in parts))


def fold(node: Apply, values: list[Any]) -> Any:
    """The node's value if its arguments have these `values`. None if computing it raises."""
    if node.operator == "fit" and int(astype(values[0], node.dtype)) != int(values[0]):
        return None
    if node.operator not in OPERATORS:
        return astype(values[0], node.dtype)
    if node.operator == "pow" and node.dtype.kind == "i" and values[1] < 0:
        return None
    return astype(OPERATORS[node.operator].fold(*values), node.dtype)


def may_raise(node: Expr, indices: Iterable[Index]) -> bool:
    """Whether it can raise, as `2 ** -1` does, for just some values of these indices.

    A rewrite must then compute no term that was not written.
    """
    checked = (
        part.children[-1]
        for part in node.walk()
        if is_apply(part, "fit") or (is_apply(part, "pow") and part.dtype.kind == "i")
    )
    return not {index for operand in checked for index in operand.indices}.isdisjoint(indices)


def _of_choice(condition: Absence, then: Absence, otherwise: Absence) -> Absence:
    """The absence of `where`: its default side is absent, and the other side cannot show."""
    usual, other = (then, otherwise) if condition.fill else (otherwise, then)
    differs = other.support if same(other.fill, usual.fill) else True
    support = join("or", [usual.support, join("and", [condition.support, differs])])
    return Absence(support, usual.fill, any(p.annihilates for p in (condition, then, otherwise)))


def same(left: Any, right: Any) -> bool:
    """Whether two fills are equal.

    NaN equals itself, and None, which is no fill, equals nothing.
    """
    if left is None or right is None:
        return False
    return bool(left == right or (left != left and right != right))


def join(operator: str, parts: Iterable[Support]) -> Support:
    """The `and` or the `or` of some supports, simplified."""
    decisive = operator == "or"
    flat: dict[Support, None] = {}
    for part in parts:
        if part is decisive:
            return decisive
        if isinstance(part, Junction) and part.operator == operator:
            flat.update(dict.fromkeys(part.parts))
        elif not isinstance(part, bool):
            flat[part] = None
    kept = tuple(part for part in flat if not _is_absorbed(part, flat))
    return Junction(operator, kept) if len(kept) > 1 else next(iter(kept), not decisive)


def _is_absorbed(part: Support, siblings: Container[Support]) -> bool:
    """Whether a part adds nothing to its siblings: `a or (a and b)` is `a`, as is its dual."""
    return isinstance(part, Junction) and any(inner in siblings for inner in part.parts)


def evaluate[T](
    support: Support, leaf: Callable[[Any], T], combine: Callable[[str, list[T]], T]
) -> T:
    """Folds a formula. `leaf` also gets the constants True and False."""
    if isinstance(support, Junction):
        return combine(support.operator, [evaluate(part, leaf, combine) for part in support.parts])
    return leaf(support)


def leaves(support: Support) -> list[Any]:
    if isinstance(support, Junction):
        return [leaf for part in support.parts for leaf in leaves(part)]
    return [] if isinstance(support, bool) else [support]


def is_structural(support: Support) -> bool:
    """Whether the operands' patterns alone decide a support, whatever their values."""
    return all(isinstance(leaf, Access) for leaf in leaves(support))


@remembered
def structure(node: Expr) -> Support:
    """The patterns outside which the expression is surely absent: a formula of accesses only."""
    support = conditional_structure(node)
    return evaluate(support, lambda leaf: isinstance(leaf, Apply) or leaf, join)


@remembered
def conditional_structure(node: Expr) -> Support:
    """The same as a formula of accesses and of conditions on coordinates."""
    if is_apply(node, "together"):
        return join("or", map(conditional_structure, node.children))

    def expand(leaf: Support) -> Support:
        if isinstance(leaf, Reduce):
            return conditional_structure(leaf.body)
        if isinstance(leaf, Guard):
            has_pattern = same(absence(leaf.condition).fill, False)
            return conditional_structure(leaf.condition) if has_pattern else True
        return leaf

    return evaluate(absence(node).support, expand, join)


def may_be_present(node: Expr, absent: frozenset[Expr]) -> bool:
    """Whether it can be present where these accesses have no entry, or conditions are false."""
    return _holds(conditional_structure(node), absent)


def _holds(support: Support, absent: frozenset[Expr]) -> bool:
    if isinstance(support, Junction):
        test = all if support.operator == "and" else any
        return test(_holds(part, absent) for part in support.parts)
    return support is not False and support not in absent


def live_parts(node: Expr, absent: frozenset[Expr]) -> dict[Expr, None]:
    """The parts that can still affect the value, in order: in `A*B + C` with no A, not B."""
    found, pending = dict[Expr, None](), [node]
    while pending:
        if (part := pending.pop()) not in found and (not absent or may_be_present(part, absent)):
            found[part] = None
            pending += reversed(part.parts)
    return found


def live_accesses(node: Expr, absent: frozenset[Expr]) -> list[Access]:
    parts = live_parts(node, absent) if absent else node.accesses
    return [part for part in parts if isinstance(part, Access)]


def covered(node: Expr) -> set[Index]:
    """The indices that some sparse operand uses in every term."""

    def indices(leaf: Support) -> set[Index]:
        return set(leaf.indices) if isinstance(leaf, Access) else set()

    def combine(operator: str, parts: list[set[Index]]) -> set[Index]:
        return set.union(*parts) if operator == "and" else set.intersection(*parts)

    return evaluate(structure(node), indices, combine)
