"""Cuts a statement into what `linalg.generic` can say: one loop nest, with at most one sum.

y(i) = b(i) + sum[j](A(i,j) * x(j))    =>    sum_j(i) += A(i,j) * x(j)
                                             y(i) = b(i) + sum_j(i)
"""

from dataclasses import dataclass, replace

from sparsenb.notation.expression import Expr
from sparsenb.notation.printing import show, show_subscript
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Reduce
from sparsenb.notation.types import apply, cast
from sparsenb.planning.plan import Conversion, Nest
from sparsenb.planning.results import natural_format
from sparsenb.planning.statement import StatementPlan
from sparsenb.support.caching import cached_property
from sparsenb.support.operators import OPERATORS


@dataclass(frozen=True)
class Generic:
    """`target = body`, or `target combine= body` from `initial` or else from the identity."""

    target: Access
    body: Expr
    summed: tuple[Index, ...] = ()
    combine: str | None = None
    initial: Access | None = None

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return self.target.indices + self.summed

    def __str__(self) -> str:
        spelling = OPERATORS[self.combine].spelling if self.combine else ""
        return f"{show(self.target)} {spelling}= {show(self.body)}"


def steps_of(plan: StatementPlan) -> list[Conversion | Generic]:
    """The plan's conversions of operands, then the generics. The last one makes the result."""
    cutter, result, update = _Cutter(plan), plan.result, plan.statement.update
    value, old = plan.expression, plan.supplied
    in_place = value.dtype == result.dtype and not (old and result.is_sparse)
    if update and in_place and (not old or (old.dtype, old.format) == (value.dtype, result.format)):
        cutter.assign(result, value, update, old)
    else:
        if update and old:
            value = apply(update, old, value)
        elif update == "sub":
            value = apply("neg", value)
        cutter.assign(result, cast(value, result.dtype))
    return list(cutter.steps)


class _Cutter:
    def __init__(self, plan: StatementPlan) -> None:
        self.steps: dict[Conversion | Generic, None] = {}
        self.sums: dict[Reduce, Access] = {}
        self.conversions = [step for step in plan.steps if isinstance(step, Conversion)]
        nests = [step for step in plan.steps if isinstance(step, Nest)]
        self.read = {(a.name, _place(a)) for nest in nests for a in nest.expression.accesses}

    def assign(
        self, target: Access, value: Expr, update: str | None = None, old: Access | None = None
    ) -> None:
        summing = "add" if update == "sub" else update
        if isinstance(value, Reduce) and summing in (None, value.operator):
            appearing = (index for index in value.body.indices if index in value.over)
            summed = tuple(dict.fromkeys([*appearing, *value.over]))
            generic = Generic(target, self.flat(value.body), summed, update or value.operator, old)
        elif update and target.is_sparse:
            generic = Generic(target, self.flat(apply("neg", value) if update == "sub" else value))
        else:
            generic = Generic(target, self.flat(value), (), update, old)
        self.steps[generic] = None

    def flat(self, node: Expr) -> Expr:
        """With each sum read from a temporary, and each converted operand from its copy."""
        if isinstance(node, Access):
            return self.converted(node)
        if not isinstance(node, Reduce):
            return node.map(self.flat)
        if node not in self.sums:
            words = [OPERATORS[node.operator].reduction, *(index.name for index in node.over)]
            subscripts = tuple(map(Subscript.of, node.indices))
            name = "_".join(words) + "'" * (1 + len(self.sums))  # no user's name has a prime
            format = natural_format(node, node.indices)
            target = Access(name, subscripts, format, dtype=node.dtype)
            self.sums[node] = target
            self.assign(target, node)
        return self.sums[node]

    def converted(self, access: Access) -> Access:
        for conversion in self.conversions:
            if conversion.source == access.name and self._is_read(conversion.name, access):
                self.steps[conversion] = None
                copy = replace(access, name=conversion.name, format=conversion.format)
                return self.converted(copy)
        return access

    def _is_read(self, name: str, like: Access) -> bool:
        copies = (c.name for c in self.conversions if c.source == name)
        return (name, _place(like)) in self.read or any(self._is_read(c, like) for c in copies)


def _place(access: Access) -> tuple[str, ...]:
    """The subscripts as written, which splitting an index for blocks does not change."""
    return tuple(map(show_subscript, access.subscripts))
