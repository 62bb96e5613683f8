"""A kernel in the making: its tensors and statements, and what a call must check first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsenb.importer.tensors.formulas import (
    I64,
    TRUE,
    Formula,
    apply,
    evaluated,
    index,
    leaf,
    number,
    when,
)
from sparsenb.importer.tree import MlirType, Opaque, Operation, ShapedType, UnsupportedError
from sparsenb.storage.formats import Format, dense_format
from sparsenb.support.errors import SparseError, SubscriptError
from sparsenb.support.operators import OPERATORS
from sparsenb.support.source import Span

_INDEX_NAMES = "ijklmnpqrstu"


@dataclass(eq=False)
class NamedTensor:
    """A tensor, or a scalar argument. `hint` is what the text calls it.

    An argument has a `position`, and a constant has `data`. An integer that a call works out from
    its arguments has a `formula`. A tensor whose elements are all one value is `uniform`, and is
    never formed. A temporary that holds part of a formula has that part's `presence`, and no format
    is declared for it.
    """

    hint: str
    dtype: np.dtype
    format: Format = dense_format(0)
    shape: tuple[Formula, ...] = ()
    position: int | None = None
    data: Any = None
    formula: Formula | None = None
    uniform: Formula | None = None
    presence: Formula | None = None
    elements: tuple[Formula, ...] = ()  # of a short vector, which may serve as a shape

    @property
    def declared_format(self) -> Format:
        """The format of its type. A constant is dense, even if it is kept as a list of entries."""
        return self.format if self.data is None else dense_format(len(self.shape))

    @property
    def is_sparse(self) -> bool:
        return self.declared_format.is_sparse

    @property
    def is_input(self) -> bool:
        return self.position is not None or self.data is not None or self.formula is not None

    def read(self, subscripts: Sequence[Formula] = ()) -> Formula:
        if self.uniform is None:
            return Formula("read", tuple(subscripts), self.dtype, self)
        if self.is_sparse and self.format.fill == 0:
            return when(apply("ne", self.uniform, number(0, self.dtype)), self.uniform)
        return self.uniform


@dataclass
class Assignment:
    """`target(subscripts) = value`, or with an `update`, the same from that operator's identity.

    `start` is the `outs` operand, whose name the target may take over. `span` is the operation's.
    """

    target: NamedTensor
    subscripts: tuple[Formula, ...]
    value: Formula
    update: str = ""
    start: NamedTensor | None = None
    span: Span | None = None


type Lookup = Callable[[Formula], Any]


@dataclass(frozen=True)
class SizeCheck:
    """Two sizes that must agree. The `complaint` has a `{}` for each."""

    sizes: tuple[Formula, Formula]
    complaint: str
    span: Span
    relation: str = "eq"

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.sizes

    def run(self, value_of: Lookup) -> None:
        sizes = [evaluated(size, value_of) for size in self.sizes]
        if not OPERATORS[self.relation].fold(*sizes):
            raise SparseError(self.complaint.format(*sizes), self.span)


@dataclass(frozen=True)
class BoundsCheck:
    """An affine subscript that must stay below `size` while each of `loops` runs to its own."""

    subscript: Formula
    size: Formula
    loops: Mapping[str, Formula]
    operand: str
    span: Span

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.subscript, self.size, *self.loops.values()

    def run(self, value_of: Lookup) -> None:
        def at(place: Mapping[str, int]) -> int:
            def value(part: Formula) -> Any:
                return place.get(part.detail, 0) if part.operator == "index" else value_of(part)

            return int(evaluated(self.subscript, value))

        sizes = {name: int(evaluated(size, value_of)) for name, size in self.loops.items()}
        moves = [(at({name: 1}) - at({})) * (size - 1) for name, size in sizes.items()]
        least, most = (at({}) + sum(pick(move, 0) for move in moves) for pick in (min, max))
        size = evaluated(self.size, value_of)
        if all(sizes.values()) and (least < 0 or most >= size):
            reach = least if least < 0 else most
            message = f"A subscript of `%{self.operand}` reaches {reach}, but the size is {size}."
            raise SubscriptError(message, self.span)


@dataclass
class Draft:
    """The statements and checks so far. `span` is that of the operation in hand."""

    span: Span | None = None
    assignments: list[Assignment] = field(default_factory=list)
    checks: list[SizeCheck | BoundsCheck] = field(default_factory=list)
    integers: dict[Formula, NamedTensor] = field(default_factory=dict)
    shared: dict[tuple[Formula, tuple[Formula, ...]], NamedTensor] = field(default_factory=dict)

    def assign(
        self, target: NamedTensor, subscripts: Sequence[Formula], value: Formula, **more: Any
    ) -> NamedTensor:
        self.assignments.append(
            Assignment(target, tuple(subscripts), value, span=self.span, **more)
        )
        return target

    def copy(self, source: NamedTensor, hint: str) -> NamedTensor:
        place = indices_for(len(source.shape))
        target = NamedTensor(hint, source.dtype, source.declared_format, source.shape)
        return self.assign(target, place, source.uniform or source.read(place))

    def everywhere(self, hint: str, format: Format, loops: Mapping[str, Formula]) -> Formula:
        """Reads a new tensor that is True at every point of these loops."""
        tensor = NamedTensor(hint, TRUE.dtype, format, tuple(loops.values()))
        place = [index(name) for name in loops]
        return self.assign(tensor, place, TRUE).read(place)

    def integer(self, formula: Formula, hint: str = "n") -> Formula:
        """An integer input, which each call works out by this formula."""
        if formula.operator == "read":
            return formula
        if formula.operator == "size":
            tensor, axis = formula.detail
            hint = f"{tensor.hint}_size{axis}"
        made = NamedTensor(hint, I64, formula=formula)
        return self.integers.setdefault(formula, made).read()

    def shifted(self, place: Formula, offset: Formula, is_whole: bool) -> Formula:
        """The subscript `place + offset`.

        An index that stands alone must cover its dimension. Unless it `is_whole`, it gets an offset
        even if that is 0.
        """
        is_alone = offset.number == 0 and place.operator == "index"
        if offset.number is None or (is_alone and not is_whole):
            offset = self.integer(offset, "offset")
        return apply("add", place, offset)

    def require(self, check: SizeCheck | BoundsCheck) -> None:
        """Makes a check now if the types decide it, and else before each call."""
        if any(formula.has("size", "read") for formula in check.formulas):
            self.checks.append(check)
        else:
            check.run(lambda part: None)

    def require_equal(self, one: Formula, other: Formula, complaint: str, span: Span) -> None:
        if one != other:
            self.require(SizeCheck((one, other), complaint, span))

    def fitted(self, shape: Sequence[Formula], op: Operation) -> tuple[Formula, ...]:
        """The shape of an operation's result, checked against the sizes that its type fixes."""
        declared = tensor_type(op.results[0].type, op.span).shape
        if len(declared) != len(shape):
            raise op.error(f"gives rank {len(shape)}, but its type has rank {len(declared)}")
        sizes = [found if n is None else number(n) for found, n in zip(shape, declared)]
        complaint = f"`{op.name}` gives the size {{}}, where its type has {{}}."
        for found, size in zip(shape, sizes):
            self.require_equal(found, size, complaint, op.span)
        return tuple(sizes)

    def size(self, formula: Formula, op: Operation) -> Formula:
        """A value that is used as a size. It must be known before the call, and not negative."""
        if formula.dtype != I64 or not is_known_at_call(formula):
            raise op.unsupported("with a size that depends on a tensor's elements")
        if formula.operator != "size":
            complaint = f"`{op.name}` is given the size {{}}, which is below {{}}."
            self.require(SizeCheck((formula, number(0)), complaint, op.span, "ge"))
        return formula


def is_known_at_call(formula: Formula) -> bool:
    """Whether it follows from the arguments' shapes and from scalar arguments."""
    return all(
        not part.arguments and (part.detail.position is not None or part.detail.formula is not None)
        if part.operator == "read"
        else part.operator in ("number", "size", "index", "cast", *OPERATORS)
        for part in formula.walk()
    )


def indices_for(rank: int) -> list[Formula]:
    return [index(name) for name in _INDEX_NAMES[:rank]]


def temporary(hint: str, part: Formula, shape: tuple[Formula, ...]) -> NamedTensor:
    """A tensor to hold part of a formula. The planner chooses its format, or inlines it."""
    return NamedTensor(hint, part.dtype, dense_format(len(shape)), shape, presence=TRUE)


def argument(name: str, position: int, type: MlirType, span: Span) -> NamedTensor:
    tensor = NamedTensor(name, type.element.dtype(span), position=position)
    if isinstance(type, ShapedType):
        sizes = enumerate(tensor_type(type, span).shape)
        tensor.format = format_of(type, span)
        tensor.shape = tuple(
            leaf("size", (tensor, a)) if n is None else number(n) for a, n in sizes
        )
    return tensor


def tensor_type(type: MlirType, span: Span) -> ShapedType:
    if not isinstance(type, ShapedType):
        raise SparseError(f"Expected a tensor with a rank, but the type is `{type}`.", span)
    if type.kind != "tensor":
        raise UnsupportedError(f"A {type.kind} among tensors is not supported.", span)
    return type


def format_of(type: MlirType, span: Span) -> Format:
    tensor = tensor_type(type, span)
    if not isinstance(layout := tensor.layout, Opaque):
        return layout or dense_format(tensor.rank)
    if layout.nearest and layout.nearest.rank == tensor.rank:
        return layout.nearest
    raise layout.refusal or UnsupportedError(f"The encoding `{layout}` is not supported.", span)
