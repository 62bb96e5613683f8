"""Says a plan in terms of `linalg.generic`, which is one loop nest with at most one reduction.

Each nest of the plan becomes a generic. A number that the plan keeps in a register becomes a tensor
with a generic of its own, unless it is only added to an array that the sum can start from:

    y(i) = tanh(sum[j](A(i,j)))     sum_j(i) += A(i,j), and then y(i) = tanh(sum_j(i))
    y(i) = b(i) + sum[j](A(i,j))    y(i) += A(i,j), from b

A generic's maps are affine, so a gather is a `tensor.extract`. A scatter is a reduction over all
its terms, of which each element takes those whose subscripts equal its own.

Blocks and the tests that only decide which entries are stored belong to formats, and are left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sparsenb.emission.boundaries import folded
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import BOOL, I64, INDEX, scalar_type
from sparsenb.notation.boundaries import pad_of
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Extent,
    Guard,
    Literal,
    Present,
    Reduce,
)
from sparsenb.notation.types import apply, cast, extreme_of, literal, term_count
from sparsenb.planning.absence import Support, absence, evaluate, same, skips_absent
from sparsenb.planning.concretization import landing, temporary_name
from sparsenb.planning.plan import Conversion, Nest
from sparsenb.planning.results import natural_format
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.formats import dense_format
from sparsenb.support.caching import cached_property
from sparsenb.support.operators import OPERATORS, PLACES
from sparsenb.support.promotion import DTYPES
from sparsenb.support.stack import recursive


@dataclass(frozen=True)
class Generic:
    """`target = body`, or `target combine= body` from `initial` or else from the identity."""

    target: Access
    body: Expr
    summed: tuple[Index, ...] = ()
    combine: str | None = None
    initial: Access | None = None
    top: tuple[Index, Expr] | None = None  # it is followed by a `top` of this count

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return self.target.indices + self.summed

    def __str__(self) -> str:
        spelling = OPERATORS[self.combine].spelling if self.combine else ""
        return f"{show(self.target)} {spelling}= {show(self.body)}"


def generics_of(plan: StatementPlan) -> list[Conversion | Generic]:
    """The plan's conversions and generics, in order. The last one makes the result."""
    cutter = _Cutter(is_subtraction=plan.statement.update == "sub")
    for step in plan.steps:
        if isinstance(step, Nest):
            for whole in filter(None, (row.whole for row in step.rows)):
                cutter.nest(whole, whole.target)
            cutter.nest(step, step.target if step.is_temporary else plan.result)
        else:
            cutter.steps.append(step)
    return _without_unread(cutter.steps)


class _Cutter:
    """Cuts nests into generics, which it appends to `steps`."""

    def __init__(self, is_subtraction: bool) -> None:
        self.is_subtraction = is_subtraction
        self.steps: list[Conversion | Generic] = []
        self.sums: dict[Reduce, Access] = {}

    def nest(self, nest: Nest, result: Access) -> None:
        """Adds the generics for a nest that makes `result`."""
        target = _unsplit(replace(nest.target, format=result.format))
        value, combine = _unsplit(nest.assignment.value), nest.assignment.combine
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
        body = self.flat(value)
        self.steps.append(Generic(target, body, summed, combine, start))

    def flat(self, node: Expr) -> Expr:
        """The expression with each reduction read from a tensor, and each guard as a choice."""
        match node:
            case Reduce():
                return self.temporary(node)
            case Guard(_, value, only_drops=True):
                return self.flat(value)
            case Guard(condition, value, otherwise):
                return apply("select", self.flat(condition), self.flat(value), otherwise)
            case Present(operand):
                return evaluate(absence(operand).support, self.holds, _junction)
        return node.map(self.flat)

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


class Body:
    """Builds the region of a generic, from the same arithmetic as the compiled loops.

    Five operations exist only here, and the linalg printer knows them:

    loop_index() {dimension}        linalg.index
    element(subscripts...) {tensor} tensor.extract, for what an affine map cannot reach
    size() {tensor, axis}           tensor.dim
    stored(value)                   sparse_tensor.unary: is there an entry?
    power(base, exponent)           math.ipowi or complex.pow, in place of a loop
    """

    def __init__(self, generic: Generic, numbers: Mapping[Any, Value]) -> None:
        self.generic = generic
        self.numbers = numbers  # the scalar inputs, and the sizes of indices
        self.builder = Builder("body")
        self.known: dict[Expr | Index, Value] = {}

    def build(self, operands: Sequence[Access]) -> Block:
        """A block with an argument for each operand, and a last one for the result's element."""
        b, generic = self.builder, self.generic
        arguments = [
            Value(scalar_type(access.dtype), access.name.rstrip("'").lower() + _suffix(access))
            for access in (*operands, generic.target)
        ]
        self.known.update(zip(operands, arguments))
        with b.inside(Block(arguments)) as block:
            value = self.value(generic.body)
            if generic.combine:
                value = arithmetic.apply(b, generic.combine, [arguments[-1], value])
            b.emit("yield", [value])
        return block

    def value(self, node: Expr) -> Value:
        if node not in self.known:
            with self.builder.at(span=node.span):
                self.known[node] = self._compute(node)
        return self.known[node]

    @recursive
    def _compute(self, node: Expr) -> Value:
        b, type = self.builder, scalar_type(node.dtype)
        match node:
            case Literal(value):
                return b.constant(value, type)
            case Access(name, ()):
                return arithmetic.convert(b, self.numbers[name], type)
            case Access() if pad_of(node) is not None:
                return self._padded(node)
            case Access(name, subscripts):
                place = [self._subscript(subscript) for subscript in subscripts]
                return b.emit("element", place, [type], tensor=name).result
            case Coordinate(subscript):
                return b.cast(self._subscript(subscript), type)
            case Computed(value):
                return self.value(value)
            case Extent(index):
                return b.cast(self.numbers[index], type)
            case Present(operand):
                return b.emit("stored", [self.value(operand)], [BOOL]).result
        assert isinstance(node, Apply)
        arguments = [self.value(argument) for argument in node.arguments]
        if node.operator not in OPERATORS:
            return arithmetic.convert(b, arguments[0], type)
        if node.operator == "pow" and type.kind == "c":
            return b.emit("power", arguments, [type]).result
        if node.operator == "pow" and type.kind in "iu" and arguments[1].constant is None:
            wide = [b.cast(argument, I64) for argument in arguments]  # MLIR's exponent is signed
            return b.cast(b.emit("power", wide, [I64]).result, type)
        return arithmetic.apply(b, node.operator, arguments)

    def _padded(self, access: Access) -> Value:
        """An element of a tensor that has a boundary."""
        b, type, pad = self.builder, scalar_type(access.dtype), pad_of(access)
        place, is_inside = [], b.truth(True)
        for axis, subscript in enumerate(access.subscripts):
            at = self._subscript(subscript)
            if subscript.pad is not None:
                size = b.emit("size", (), [INDEX], tensor=access.name, axis=axis).result
                is_inside = b.op("and", is_inside, test := b.op("below", at, size))
                at = folded(b, pad, at, size, test)
            place.append(at)
        element = b.emit("element", place, [type], tensor=access.name).result
        return (
            element if isinstance(pad, str) else b.select(is_inside, element, b.constant(pad, type))
        )

    def _subscript(self, subscript: Subscript) -> Value:
        b = self.builder
        if subscript.computed:
            return b.cast(self.value(subscript.computed), INDEX)
        terms = [(self._index(index), n) for index, n in subscript.terms]
        terms += [(self.numbers[name], n) for name, n in subscript.inputs]
        return b.combine("add", [*(b.mul(v, n) for v, n in terms), b.constant(subscript.offset)])

    def _index(self, index: Index) -> Value:
        if index not in self.known:
            dimension = self.generic.indices.index(index)
            op = self.builder.emit("loop_index", (), [INDEX], dimension=dimension)
            self.known[index] = named(op.result, index.name)
        return self.known[index]


def _suffix(access: Access) -> str:
    """The ending of an element's name, as in `%a_ij` for `A(i,j)`."""
    return "_" + ("".join(index.name for index in access.indices) or "value")
