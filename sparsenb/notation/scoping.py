"""The scopes of a statement's indices: which names are indices, and where each is summed.

    b(i) + A(i,j)*x(j)             ->  b(i) + sum[j](A(i,j)*x(j))
    m(i) * (A(i,j)*x(j) + b(i))    ->  m(i) * (sum[j](A(i,j)*x(j)) + b(i))
    (A(i,j) + b(i)) * x(j)         ->  sum[j]((A(i,j) + b(i)) * x(j))

An implicit sum whose scope could be read in two ways is refused.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from sparsenb.notation.printing import show
from sparsenb.notation.program import Statement
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Extent,
    Present,
    Reduce,
    Top,
    is_apply,
    reduced_indices,
)
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import ATOM, COMPARISON, OPERATORS, POWER

MAX_INDICES = 128


def bind_indices(statement: Statement) -> Statement:
    """Tells a statement's indices from its scalars, and gives each reduction indices of its own."""
    sides = statement.target, statement.expression
    # Bare names are still scalars here, so these are the names that affine subscripts use.
    taken = {index for side in sides for index in side.indices}
    taken |= _measured(statement.expression) - set(reduced_indices(statement.expression))
    visible = {index.name: index for index in taken}
    expression = _bind(statement.expression, visible, taken)
    target = statement.target.map_parts(lambda computed: _bind(computed, visible, taken))
    known = {*target.indices, *expression.indices, *reduced_indices(expression)}
    known.update(index for each in expression.computed for index in reduced_indices(each))
    for node in (node for side in (target, expression) for node in side.walk_all()):
        if isinstance(node, Extent) and node.index not in known:
            message = f"`len` takes an index, and `{node.index}` is not one of this statement's."
            raise SparseError(message, node.span, "For the length of `x(i)`, write `len(i)`.")
    if len(taken) > MAX_INDICES:
        message = f"This statement has {len(taken)} indices; the limit is {MAX_INDICES}."
        raise SparseError(message, statement.span, "Split it into several statements.")
    return replace(statement, target=target, expression=expression)


def _measured(node: Expr) -> set[Index]:
    """The indices whose `len` is in a subscript, which can then give them a size."""
    nodes = (part for computed in node.computed for part in computed.walk())
    return {part.index for part in nodes if isinstance(part, Extent)}


def _bind(node: Expr, visible: dict[str, Index], taken: set[Index]) -> Expr:
    """Resolves names to the `visible` indices. A reduction that reuses a name gets a new copy."""
    match node:
        case Access(name, ()) if name in visible:
            return Coordinate(Subscript.of(visible[name]), span=node.span)
        case Access():
            parts = {index: Subscript.of(visible[index.name]) for index in node.indices}
            return node.map_parts(lambda computed: _bind(computed, visible, taken)).with_affine(
                parts
            )
        case Computed(value):
            return replace(node, value=_ungrouped(_bind(value, visible, taken)))
        case Extent(index):
            return replace(node, index=visible.get(index.name, index))
        case Reduce():
            sized = {*node.body.indices, *_measured(node.body)}
            if unused := [index for index in node.over if index not in sized]:
                message = f"No subscript in this reduction uses `{unused[0]}`, so it has no size."
                raise SparseError(message, node.span)
            own = {index.name: _fresh(index, taken) for index in node.over}
            body = _bind(node.body, visible | own, taken)
            return replace(node, over=tuple(own.values()), body=body)
        case Top(index, body):
            if index not in body.indices:
                message = f"No subscript in this `top` uses `{index}`, so it has nothing to rank."
                raise SparseError(message, node.span)
            node = replace(node, index=visible[index.name])
    return node.map(lambda child: _bind(child, visible, taken))


def _fresh(index: Index, taken: set[Index]) -> Index:
    while index in taken:
        index = index._replace(copy=index.copy + 1)
    taken.add(index)
    return index


Indices = tuple[Index, ...]

_QUOTIENTS = ("div", "floordiv", "mod")
_JOINERS = ("mul", "neg", "not", "and", "or", "xor", *_QUOTIENTS)


@dataclass
class _Ambiguity(Exception):
    index: Index
    reason: str
    place: Expr


def write_out_sums(statement: Statement) -> Statement:
    """The statement with a `Reduce` for each index that is not on its left."""
    expression = statement.expression
    others = tuple(i for i in expression.indices if i not in statement.target.indices)
    if statement.update in (None, "add", "sub"):
        try:
            expression = _scope(expression, others)
        except _Ambiguity as ambiguity:
            raise _refusal(ambiguity, expression, others) from None
    elif others:
        expression = Reduce(str(statement.update), others, expression, span=expression.span)
    return replace(statement, expression=_ungrouped(expression))


def _scope(node: Expr, summed: Indices) -> Expr:
    """Places the sums over `summed` as deep in the expression as the rules allow."""
    summed = _used(summed, node)
    if not summed:
        return node
    if is_apply(node, "add", "sub", "neg") or _is_parenthesised(node):
        return node.map(lambda term: _scope(term, summed))
    inside = tuple(index for index in summed if _belongs_to_one_factor(index, node))
    term = _scope_factors(node, inside)
    around = tuple(index for index in summed if index not in inside)
    return Reduce("add", around, term, span=node.span) if around else term


def _scope_factors(node: Expr, summed: Indices) -> Expr:
    if is_apply(node, *_JOINERS):
        return node.map(lambda factor: _scope_factors(factor, summed))
    return _scope(node, summed)


def _used(indices: Indices, node: Expr) -> Indices:
    return tuple(index for index in indices if index in node.indices)


def _is_parenthesised(node: Expr) -> bool:
    """Whether a node has parentheses. An explicit sum's count, since sums commute."""
    return is_apply(node, "group") or (isinstance(node, Reduce) and node.operator == "add")


def _factors(node: Expr, below: bool = False) -> Iterator[tuple[Expr, bool]]:
    """Each factor of a term, and whether it is a denominator."""
    if below or not isinstance(node, Apply) or node.operator not in _JOINERS:
        yield node, below
        return
    for position, factor in enumerate(node.arguments):
        yield from _factors(factor, position == 1 and node.operator in _QUOTIENTS)


def _belongs_to_one_factor(index: Index, term: Expr) -> bool:
    """Is the index summed inside one parenthesised factor, rather than over the whole term?"""
    users = [(factor, below) for factor, below in _factors(term) if index in factor.indices]
    for factor, below in users:
        if below and (len(users) == 1 or not isinstance(_ungrouped(factor), Access)):
            raise _Ambiguity(index, "it is in a denominator", factor)
    if len(users) == 1:
        factor = users[0][0]
        if construct := _opaque(factor):
            raise _Ambiguity(index, f"all its uses are inside one {construct}", factor)
        if isinstance(factor, Top) and index != factor.index:
            raise _Ambiguity(index, "all its uses are inside one `top`", factor)
        return _is_parenthesised(factor) or is_apply(factor, "add", "sub")
    for group in filter(_is_parenthesised, term.walk()):
        if _may_hold_its_own_sum(group, index, term):
            reason = "it pairs up in only some terms of these parentheses, and again outside them"
            raise _Ambiguity(index, reason, group)
    return False


def _may_hold_its_own_sum(group: Expr, index: Index, term: Expr) -> bool:
    """Whether a reader could end the sum at these parentheses, and start another outside them.

    By Einstein's convention a sum is complete once its index has paired up. So `A(i,j)*x(j) - b(i)`
    times itself may mean two sums, but in `(A(i,j) + b(i)) * x(j)` the only pair spans the product.
    """
    inside = _multiplicity(index, group)
    is_in_every_term = all(index in part.indices for part in _terms(group))
    return not is_in_every_term and inside > 1 and _multiplicity(index, term) - inside > 1


def _multiplicity(index: Index, node: Expr) -> int:
    """The most factors that use the index in any one term, once the node is multiplied out."""
    if index not in node.indices:
        return 0
    counts = [_multiplicity(index, child) for child in node.children]
    return sum(counts) if is_apply(node, *_JOINERS) else max(counts, default=1)


def _opaque(factor: Expr) -> str:
    """The kind of construct that a sum cannot be moved through, if the factor is one."""
    if isinstance(factor, Reduce) and factor.operator != "add":
        return "reduction"
    if is_apply(factor, "cast"):
        return "cast"
    if isinstance(factor, Apply) and factor.operator in OPERATORS:
        names = {ATOM: "function call", POWER: "power", COMPARISON: "comparison"}
        return names.get(OPERATORS[factor.operator].precedence, "")
    return ""


def _terms(node: Expr) -> Iterator[Expr]:
    if is_apply(node, "add", "sub") or _is_parenthesised(node):
        for child in node.children:
            yield from _terms(child)
    else:
        yield node


def _refusal(ambiguity: _Ambiguity, expression: Expr, summed: Indices) -> SparseError:
    """Offers the whole right side twice: with its unclear sums widest, and with them narrowest."""
    narrow = _spelled_out(expression, summed, widely=False)
    # A narrow sum over one index can leave another's unclear, as in `w(k) / sum[j](B(j,k))`.
    readings = (_spelled_out(each, summed, widely=True) for each in (expression, narrow))
    offers = dict.fromkeys(f"`{show(_ungrouped(r))}`" for r in readings if _can_be_written(r))
    in_general = "each sum out, around terms of which one has its index in a subscript"
    message = f"The sum over `{ambiguity.index}` is ambiguous: {ambiguity.reason}."
    return SparseError(message, ambiguity.place.span, f"Write {' or '.join(offers) or in_general}.")


def _spelled_out(node: Expr, summed: Indices, widely: bool) -> Expr:
    summed = _used(summed, node)
    unclear = tuple(index for index in summed if _is_ambiguous(index, node))
    if not unclear:
        return node
    if is_apply(node, "add", "sub", "neg") or _is_parenthesised(node):
        return node.map(lambda term: _spelled_out(term, summed, widely))
    if not widely:
        return _around_products(node, unclear)
    factors = [factor for factor, _ in _factors(node) if _used(summed, factor)]
    if is_apply(node, "mul") and len(factors) == 1 and _is_parenthesised(factors[0]):
        return node.map(lambda factor: _spelled_out(factor, summed, widely))
    return Reduce("add", summed, node)


def _is_ambiguous(index: Index, node: Expr) -> bool:
    try:
        _scope(node, (index,))
    except _Ambiguity:
        return True
    return False


def _around_products(node: Expr, summed: Indices) -> Expr:
    summed = _used(summed, node)
    is_sized = partial(_gives_sizes, summed)
    if summed and (_is_plain_product(node, summed) or not all(map(is_sized, node.children))):
        return Reduce("add", summed, node)
    if is_apply(node, "mul") and is_apply(left := node.children[0], "mul"):
        # In `(…) * u(j) * v(j)` the last two factors are one product, though the tree parts them.
        last = Apply("mul", (left.children[1], node.children[1]))
        if summed and _is_plain_product(last, summed):
            return _around_products(node.with_children(left.children[0], last), summed)
    return node.map(lambda child: _around_products(child, summed))


def _gives_sizes(summed: Indices, node: Expr) -> bool:
    """Whether each of these indices that the node uses is in a subscript, which gives its size."""
    return {i for access in node.accesses for i in access.indices} >= set(_used(summed, node))


def _can_be_written(reading: Expr) -> bool:
    sums = (node for node in reading.walk() if isinstance(node, Reduce))
    return all(_gives_sizes(node.over, node.body) for node in sums)


def _is_plain_product(node: Expr, summed: Indices) -> bool:
    if is_apply(node, "mul", "neg", "group"):
        return all(_is_plain_product(child, summed) for child in node.children)
    return not node.children or isinstance(node, Present) or not _used(summed, node)


def _ungrouped(node: Expr) -> Expr:
    """Removes parentheses, and marks the arithmetic that they held as `explicit`."""
    if not is_apply(node, "group"):
        return node.map(_ungrouped)
    inner = _ungrouped(node.children[0])
    return replace(inner, explicit=True) if isinstance(inner, Apply) else inner
