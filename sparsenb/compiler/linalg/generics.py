"""Says a plan in terms of `linalg.generic`, which is one loop nest with at most one reduction.

Each nest of the plan becomes a generic. A number that the plan keeps in a register becomes a tensor
with a generic of its own, unless it is only added to an array that the sum can start from:

    y(i) = tanh(sum[j](A(i,j)))     sum_j(i) += A(i,j), and then y(i) = tanh(sum_j(i))
    y(i) = b(i) + sum[j](A(i,j))    y(i) += A(i,j), from b

A generic's maps are affine, so a gather is a `tensor.extract`. A scatter is a reduction over all
its terms, of which each element takes those whose subscripts equal its own.

An absent 0 times NaN is 0, but MLIR knows that only of a sparse tensor's entries. So where a false
condition or a sum with no terms is what is absent, the body tests for it. A sum that a factor has
left is dense, and the loops start again if it meets a NaN. A generic cannot do that, so where it
may happen the sum is printed as a sparse tensor.

Blocks and the tests that only decide which entries are stored belong to formats, and are left out.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from sparsenb.ir.opcodes import COMPARISONS
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Coordinate,
    Expr,
    Extent,
    Guard,
    Literal,
    Present,
    Reduce,
)
from sparsenb.notation.types import apply, cast, extreme_of, literal, term_count
from sparsenb.planning.absence import (
    Support,
    absence,
    annihilators,
    conditional_structure,
    evaluate,
    is_structural,
    join,
    leaves,
    same,
    skips_absent,
)
from sparsenb.planning.concretization import landing, temporary_name
from sparsenb.planning.plan import Conversion, Nest
from sparsenb.planning.results import natural_format
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.formats import Format, dense_format, sparse_format, with_dense_levels
from sparsenb.storage.stored import Stored
from sparsenb.support.caching import cached_property
from sparsenb.support.operators import OPERATORS, PLACES
from sparsenb.support.promotion import DTYPES

_KEEP_FINITE = {"add", "sub", "mul", "neg", "abs", "min", "max", "cast", "select", *COMPARISONS}


@dataclass(frozen=True)
class Generic:
    """`target = body`, or `target combine= body` from `initial` or else from the identity."""

    target: Access
    body: Expr
    summed: tuple[Index, ...] = ()
    combine: str | None = None
    initial: Access | None = None
    top: tuple[Index, Expr] | None = None  # it is followed by a `top` of this count
    runs_dense: bool = False  # its target is sparse only in this stage

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return self.target.indices + self.summed

    def __str__(self) -> str:
        spelling = OPERATORS[self.combine].spelling if self.combine else ""
        return f"{show(self.target)} {spelling}= {show(self.body)}"


def may_meet_nan(plans: Sequence[StatementPlan], inputs: Iterable[Stored]) -> bool:
    """Whether a regrouped product may meet a factor that is not finite, short of overflow."""
    if not any(map(_regrouped_factors, plans)):
        return False
    parts = [part for plan in plans for part in plan.value.walk()]
    numbers = [part.value for part in parts if isinstance(part, Literal)]
    numbers += [number for stored in inputs for number in (stored.values, stored.format.fill)]
    operators = {part.operator for part in parts if isinstance(part, Apply)}
    return not (operators <= _KEEP_FINITE and all(np.isfinite(each).all() for each in numbers))


def _regrouped_factors(plan: StatementPlan) -> set[str]:
    values = (step.assignment.value for step in plan.steps if isinstance(step, Nest))
    parts = (part for value in values for part in value.walk())
    checked = (part for part in parts if isinstance(part, Apply) and part.regrouped)
    return {access.name for product in checked for access in product.accesses}


def generics_of(plan: StatementPlan, meets_nan: bool = False) -> list[Conversion | Generic]:
    """The plan's conversions and generics, in order. The last one makes the result."""
    cutter = _Cutter(plan.statement.update == "sub", _regrouped_factors(plan) if meets_nan else ())
    for step in plan.steps:
        if isinstance(step, Nest):
            for whole in filter(None, (row.whole for row in step.rows)):
                cutter.nest(whole, whole.target)
            cutter.nest(step, step.target if step.is_temporary else plan.result)
        else:
            cutter.steps.append(step)
    return _without_unread(cutter.steps)


class _Cutter:
    """Cuts nests into generics, which it appends to `steps`.

    `factors` names the tensors that regrouped products read.
    """

    def __init__(self, is_subtraction: bool, factors: Container[str]) -> None:
        self.is_subtraction, self.factors = is_subtraction, factors
        self.made_sparse: dict[str, Format] = {}
        self.steps: list[Conversion | Generic] = []
        self.sums: dict[Reduce, Access] = {}
        self.flattened: dict[Expr, Expr] = {}

    def nest(self, nest: Nest, result: Access) -> None:
        """Adds the generics for a nest that makes `result`."""
        target = _unsplit(replace(nest.target, format=result.format))
        value, combine = self.reformatted(_unsplit(nest.assignment.value)), nest.assignment.combine
        assert isinstance(target, Access)
        if nest.scan:  # linalg has no scan, so this is the reduction that it stands for
            self.assign(target, nest.scan.total)
            return
        outer = (index.whole for index in nest.loops if index.whole not in target.indices)
        summed = tuple(dict.fromkeys(outer))
        if summed and isinstance(value, Reduce) and value.operator == combine:
            summed, value = tuple(dict.fromkeys(summed + value.over)), value.body
        for place in (place for place in nest.places if place.index in nest.loops):
            value = landing(value, place, str(combine))
        if summed:
            value = Reduce(str(combine), summed, value, dtype=target.dtype)
        is_plain_sum = nest.is_temporary and isinstance(value, Reduce) and not nest.initial
        if is_plain_sum and target.name in self.factors and not target.is_sparse:
            target = self.keeping_absence(target, value)
        if nest.is_temporary and _has_other_fill(target, value):
            fill = literal(target.format.fill, value.dtype)
            value = Guard(Present(value), value, fill, dtype=value.dtype)
        if nest.initial and combine:
            self.update(target, nest.initial, combine, value)
        else:
            self.assign(target, value)
        if count := nest.assembly.keeps:
            assert isinstance(last := self.steps[-1], Generic)
            self.steps[-1] = replace(last, top=(nest.assembly.indices[-1], count))

    def keeping_absence(self, target: Access, total: Expr) -> Access:
        """A dense temporary as a sparse one, if that is what it takes to tell its empty sums."""
        depth = _deciding_depth(total, target.indices)
        if not depth or not absence(total).annihilates:
            return target
        leading = sparse_format(range(depth), depth > 1, absence(total).fill.item())
        format = with_dense_levels(leading, range(depth, len(target.indices)))
        self.made_sparse[target.name] = format
        return replace(target, format=format)

    def reformatted(self, node: Expr) -> Expr:
        """The expression, reading the temporaries that were made sparse in their new formats."""
        if isinstance(node, Access) and node.name in self.made_sparse:
            return replace(node, format=self.made_sparse[node.name])
        return node.map(self.reformatted)

    def assign(self, target: Access, value: Expr) -> None:
        match value:
            case Apply("add", (Access() as start, Reduce("add") as total)) if _fits(start, target):
                self.add(target, total, "add", start)
            case Apply("add", (Reduce("add") as total, Access() as start)) if _fits(start, target):
                self.add(target, total, "add", start)
            case _:
                self.add(target, value, None, None)

    def update(self, target: Access, old: Access, combine: str, change: Expr) -> None:
        if _fits(old, target):
            self.add(target, change, combine, old)
        else:
            self.assign(target, apply(combine, cast(old, target.dtype), change))

    def add(self, target: Access, value: Expr, combine: str | None, start: Access | None) -> None:
        """Adds the generic for `target = value`, or for `target combine= value` from `start`."""
        summed: tuple[Index, ...] = ()
        if isinstance(value, Reduce) and value.operator in (*PLACES, "run"):
            value = _as_minimum(value)
        if isinstance(value, Reduce) and combine in (None, value.operator):
            appearing = (index for index in value.body.indices if index in value.over)
            summed = tuple(dict.fromkeys([*appearing, *value.over]))
            combine, value = value.operator, value.body
        match value:  # the plan adds the negated terms of a `-=`, but MLIR is asked to subtract
            case Apply("neg", (term,)) if self.is_subtraction and combine == "add":
                value, combine = term, "sub"
        body, runs_dense = self.flat(value), target.name in self.made_sparse
        self.steps.append(Generic(target, body, summed, combine, start, runs_dense=runs_dense))

    def flat(self, node: Expr) -> Expr:
        """The expression with each reduction read from a tensor, and each guard as a choice."""
        if node not in self.flattened:
            self.flattened[node] = self._flat(node)
        return self.flattened[node]

    def _flat(self, node: Expr) -> Expr:
        match node:
            case Literal():
                return replace(node, annihilates=False)  # in MLIR it is only a number
            case Reduce():
                return self.temporary(node)
            case Guard(_, value, only_drops=True):
                return self.flat(value)
            case Guard(condition, value, otherwise):
                return apply("select", *map(self.flat, (condition, value, otherwise)))
            case Present(operand):
                return evaluate(absence(operand).support, self.holds, _junction)
            case Apply() if node.dtype.kind in "fc":
                return self.annihilated(node)
        return node.map(self.flat)

    def annihilated(self, node: Apply) -> Expr:
        """The operation, with a test for each absent operand that would else lose to a NaN."""
        hidden = [part for part in annihilators(node) if not self.shows_absence(part)]
        if not hidden:
            return node.map(self.flat)
        fill = literal(absence(node).fill, node.dtype)
        if absence(node).support is False:
            return fill
        is_present = _junction("and", [self.flat(Present(part)) for part in hidden])
        arguments = (a.value if a in hidden and isinstance(a, Guard) else a for a in node.arguments)
        value = node.with_children(*map(self.flat, arguments))
        return apply("select", is_present, value, fill)

    def shows_absence(self, node: Expr) -> bool:
        """Whether the entries of sparse tensors tell where it is absent, once it is flat."""

        def as_stored(leaf: Support) -> Support:
            if not isinstance(leaf, Reduce):
                return leaf
            tensor, depth = self.temporary(leaf), _deciding_depth(leaf, leaf.indices)
            return tensor if depth <= tensor.format.sparse_depth else leaf  # dense levels forget

        flat = absence(self.flat(node))
        is_alike = flat.support == evaluate(absence(node).support, as_stored, join)
        return is_alike and flat.annihilates and is_structural(flat.support)

    def holds(self, leaf: Support) -> Expr:
        """The condition that one leaf of a support stands for."""
        match leaf:
            case Access():
                return Present(leaf)
            case Guard(condition) | (Apply() as condition):
                return self.flat(condition)
            case Reduce(_, over, body):
                return self.flat(Reduce("or", over, Present(body), dtype=DTYPES["bool"]))
        return literal(leaf, DTYPES["bool"])

    def temporary(self, node: Reduce) -> Access:
        if node not in self.sums:
            name = temporary_name(node) + "'" * (1 + len(self.sums))  # no user's name has a prime
            subscripts = tuple(map(Subscript.of, node.indices))
            format = natural_format(node, node.indices)
            self.sums[node] = Access(name, subscripts, format, dtype=node.dtype)
            self.assign(self.sums[node], node)
        return self.sums[node]


def _deciding_depth(node: Expr, indices: Sequence[Index]) -> int:
    """How many of the leading indices it takes to tell whether the expression is present."""
    deciding = {index for leaf in leaves(conditional_structure(node)) for index in leaf.indices}
    return max((depth for depth, index in enumerate(indices, 1) if index in deciding), default=0)


def _has_other_fill(target: Access, value: Expr) -> bool:
    """Whether an element of a reduction that gets no term is a fill, and not the identity."""
    is_sparse_total = target.is_sparse and isinstance(value, Reduce) and skips_absent(value)
    return is_sparse_total and not same(absence(value).fill, target.format.fill)


def _as_minimum(node: Reduce) -> Reduce:
    """A place as the least of those that qualify, which `linalg` may find in any order.

    An `argmax` takes those of the maximum. A run of entries ends at the first that is absent.
    """
    if isinstance(run := node.body, Guard):
        place = apply("sub", run.value, literal(1, node.dtype))
        term = apply("select", run.condition, term_count(node, node.dtype), place)
    else:
        place, value = node.body.children
        is_best = apply("eq", value, extreme_of(node))
        if value.dtype.kind in "fc":
            is_best = apply("or", is_best, apply("ne", value, value))
        none = literal(OPERATORS["min"].identity(node.dtype), node.dtype)
        term = apply("select", is_best, place, none)
    return Reduce("min", node.over, term, dtype=node.dtype, span=node.span)


def _junction(operator: str, parts: list[Expr]) -> Expr:
    return reduce(lambda left, right: apply(operator, left, right), parts)


def _fits(start: Access, target: Access) -> bool:
    """Whether a dense tensor can be a generic's `outs`, in place of its target."""
    is_alike = (start.levels, start.dtype) == (target.levels, target.dtype)
    return is_alike and not target.is_sparse and (start.name == target.name or bool(start.indices))


def _unsplit(node: Expr) -> Expr:
    """The expression with the two parts of each index that was split for blocks joined again."""
    match node:
        case Access(_, subscripts) if any(s.plain and s.plain.block_size for s in subscripts):
            # A temporary has a dimension for each part.
            joined = tuple(map(Subscript.of, dict.fromkeys(i.whole for i in node.indices)))
            return replace(node, subscripts=joined, format=dense_format(len(joined)))
        case Access(_, subscripts):
            return replace(node, subscripts=tuple(s.unsplit() for s in subscripts))
        case Coordinate(subscript):
            return replace(node, subscript=subscript.unsplit())
        case Extent(index) if index.is_within:
            return literal(1, node.dtype)
        case Extent(index):
            return replace(node, index=index.whole)
        case Reduce(_, over, body):
            whole = tuple(dict.fromkeys(index.whole for index in over))
            return replace(node, over=whole, body=_unsplit(body))
    return node.map(_unsplit)


def _without_unread(steps: list[Conversion | Generic]) -> list[Conversion | Generic]:
    """Leaves out the temporaries that served only to decide which entries are stored."""
    kept, read = list[Conversion | Generic](), set[str]()
    for step in reversed(steps):
        if kept and (step.target.name if isinstance(step, Generic) else step.name) not in read:
            continue
        kept.append(step)
        if isinstance(step, Generic):
            read |= {access.name for access in (*step.body.accesses, step.initial) if access}
        else:
            read.add(step.source)
    return kept[::-1]
