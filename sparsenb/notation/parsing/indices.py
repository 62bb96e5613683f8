"""Tells a statement's indices from its scalars, and gives each reduction indices of its own."""

from dataclasses import replace

from sparsenb.notation.expression import Expr
from sparsenb.notation.program import Statement
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Coordinate, Reduce
from sparsenb.support.errors import SparseError

MAX_INDICES = 128


def bind_indices(statement: Statement) -> Statement:
    target = statement.target
    left = [subscript.plain for subscript in target.subscripts]
    if None in left or len(set(left)) < len(left):
        raise SparseError(
            "The result's subscripts must be different indices.",
            target.span,
            "Select on the right side instead, as in `D(i,j) = where(i == j, A(i,j), 0)`.",
        )
    # Bare names are still scalars here, so these are the names that subscripts use.
    taken = {*target.indices, *statement.expression.indices}
    expression = _bind(statement.expression, {index.name: index for index in taken}, taken)
    if len(taken) > MAX_INDICES:
        message = f"This statement has {len(taken)} indices; the limit is {MAX_INDICES}."
        raise SparseError(message, statement.span, "Split it into several statements.")
    return replace(statement, expression=expression)


def _bind(node: Expr, visible: dict[str, Index], taken: set[Index]) -> Expr:
    """Resolves names to the `visible` indices. A reduction that reuses a name gets a new copy."""
    match node:
        case Access(name, ()) if name in visible:
            return Coordinate(Subscript.of(visible[name]), span=node.span)
        case Access():
            parts = {index: Subscript.of(visible[index.name]) for index in node.indices}
            return replace(node, subscripts=tuple(s.substitute(parts) for s in node.subscripts))
        case Reduce():
            if unused := [index for index in node.over if index not in node.body.indices]:
                message = f"No subscript in this reduction uses `{unused[0]}`, so it has no size."
                raise SparseError(message, node.span)
            own = {index.name: _fresh(index, taken) for index in node.over}
            body = _bind(node.body, visible | own, taken)
            return replace(node, over=tuple(own.values()), body=body)
    return node.map(lambda child: _bind(child, visible, taken))


def _fresh(index: Index, taken: set[Index]) -> Index:
    while index in taken:
        index = index._replace(copy=index.copy + 1)
    taken.add(index)
    return index
