"""Brings statements with computed subscripts into the form that the planner takes.

A scatter gets an index of its own for each computed dimension, and becomes an expression:

    M(label(i), j) = A(i,j)         =>      M(r,j) = the sum of the A(i,j) with label(i) == r

A subscript that holds a reduction is computed beforehand:

    y(i) = x(argmax[j](A(i,j)))     =>      let x_at(i) = argmax[j](A(i,j))
                                            y(i) = x(x_at(i))
"""

from dataclasses import replace
from functools import reduce

from sparsenb.notation.program import Statement
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Literal,
    Reduce,
    Scatter,
    Top,
)
from sparsenb.support.names import fresh_name
from sparsenb.support.source import Span


def with_scatter(statement: Statement) -> Statement:
    """The statement with different indices on its left, and if need be a `Scatter` on its right."""
    target, expression = statement.target, statement.expression
    plain = [subscript.plain for subscript in target.subscripts]
    if None not in plain and len(set(plain)) == len(plain):
        return statement
    taken = {index.name for node in (target, *expression.walk_all()) for index in node.indices}
    taken.update(access.name for node in (target, expression) for access in node.accesses)
    subscripts = list(target.subscripts)
    for axis, subscript in enumerate(target.subscripts):
        if plain[axis] is None or plain[axis] in plain[:axis]:
            span = subscript.span or target.span
            value = subscript.computed.value if subscript.computed else _as_value(subscript, span)
            index = Index(fresh_name("rcst"[axis : axis + 1] or "t", taken))
            computed = Computed(value, index, target.name, axis, span=span)
            subscripts[axis] = Subscript(computed=computed)
    operator = "add" if statement.update in (None, "sub") else statement.update
    written = replace(target, subscripts=tuple(subscripts))
    scatter = Scatter(str(operator), written, expression, span=expression.span)
    return replace(statement, target=written.spanning, expression=scatter)


def _as_value(subscript: Subscript, span: Span) -> Expr:
    """An affine subscript as an expression."""
    named: list[tuple[Expr, int]] = [
        *((Coordinate(Subscript.of(index), span=span), n) for index, n in subscript.terms),
        *((Access(name, span=span), n) for name, n in subscript.inputs),
    ]
    terms = [part if n == 1 else Apply("mul", (Literal(n), part), span=span) for part, n in named]
    if not terms:
        return Literal(subscript.offset, span=span)
    total = reduce(lambda left, right: Apply("add", (left, right), span=span), terms)
    operands = total, Literal(abs(subscript.offset))
    operator = "add" if subscript.offset > 0 else "sub"
    return Apply(operator, operands, span=span) if subscript.offset else total


def with_subscripts_first(statement: Statement, taken: set[str]) -> list[Statement]:
    """The statement, after a `let` for each subscript that reduces. New names avoid `taken`."""
    lets: list[Statement] = []

    def hoisted(node: Expr) -> Expr:
        if not node.computed and not isinstance(node, Computed):
            return node
        node = node.map_parts(hoisted)
        reduces = any(isinstance(part, Reduce | Top) for part in node.walk())
        if not isinstance(node, Computed) or not reduces:
            return node
        subscripts = tuple(map(Subscript.of, node.indices))
        temporary = Access(fresh_name(f"{node.tensor}_at", taken), subscripts, span=node.span)
        lets.append(Statement(temporary, None, node.value, statement.span, is_let=True))
        return replace(node, value=temporary)

    last = replace(statement, expression=hoisted(statement.expression))
    return [*lets, last]
