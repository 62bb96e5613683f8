"""MLIR as it was read: types, attributes, and operations that hold regions of operations.

An operation gives the same tree in its own syntax as in the generic form. Attributes are plain
Python where they can be: a string or a symbol is a `str`, a list is a `tuple`, a dictionary is a
`dict`, and a name that stands alone is True. So is `true`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sparsenb.storage.formats import Format
from sparsenb.storage.spelling import format_name
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES
from sparsenb.support.source import Span
from sparsenb.support.stack import recursive


class UnsupportedError(SparseError):
    """The text may be valid MLIR, but sparsenb cannot compile it. Only its function is refused."""


class MlirSpan(Span):
    """A span that names its column too, as MLIR's own errors do."""

    @property
    def place(self) -> str:
        return f"line {self.line}, column {self.column}"


# A signless integer is kept in the signed type of its width.
_DTYPES = {
    "i1": DTYPES["bool"],
    "index": DTYPES["i64"],
    **{f"{sign}{n}": DTYPES[f"i{n}"] for sign in ("i", "si") for n in (8, 16, 32, 64)},
    **{f"ui{n}": DTYPES[f"u{n}"] for n in (8, 16, 32, 64)},
    **{f"f{n}": DTYPES[f"f{n}"] for n in (32, 64)},
    **{f"complex<f{n}>": DTYPES[f"c{2 * n}"] for n in (32, 64)},
}


@dataclass(frozen=True)
class ElementType:
    """A type with no shape, by its spelling: `f64`, `complex<f32>`, or one such as `!llvm.ptr`."""

    name: str

    @property
    def element(self) -> ElementType:
        return self

    @property
    def is_supported(self) -> bool:
        return self.name in _DTYPES

    def dtype(self, span: Span | None = None) -> np.dtype:
        if not self.is_supported:
            hint = "The types are i1, i8 to i64, index, f32, f64, and complex<f32> and <f64>."
            raise UnsupportedError(f"The type `{self.name[:60]}` is not supported.", span, hint)
        return _DTYPES[self.name]

    def __str__(self) -> str:
        return self.name


I1, INDEX_TYPE = ElementType("i1"), ElementType("index")


@dataclass(frozen=True)
class ShapedType:
    """A `tensor`, `memref` or `vector`. A size of None is `?`.

    `layout` is what follows the element type: a sparse encoding, or a memref's strides.
    """

    kind: str
    shape: tuple[int | None, ...]
    element: ElementType
    layout: Format | Opaque | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        layout = f"#{format_name(self.layout)}" if isinstance(self.layout, Format) else self.layout
        return f"{self.kind}<{sizes}{self.element}{f', {layout}' if layout else ''}>"


type MlirType = ElementType | ShapedType


class FunctionType(NamedTuple):
    inputs: tuple[MlirType, ...]
    results: tuple[MlirType, ...]


def with_element_type(shape: MlirType, element: ElementType) -> MlirType:
    """`element`, in the shape of another type."""
    return replace(shape, element=element) if isinstance(shape, ShapedType) else element


@dataclass(frozen=True)
class Opaque:
    """An attribute that is kept as text: `#arith.fastmath<fast>` has the body "fast".

    An encoding that sparsenb cannot store has a `refusal`. If another format holds the same
    entries in other arrays, that is the `nearest`.
    """

    name: str
    body: str = ""
    refusal: UnsupportedError | None = field(default=None, compare=False)
    nearest: Format | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.name}<{self.body[:100]}>" if self.body else self.name


@dataclass(frozen=True)
class TypedNumber:
    """`3 : i32`. The value is in the type's range, so `255 : i8` is -1."""

    value: int | float
    type: ElementType


@dataclass(frozen=True, eq=False)
class Elements:
    """`dense<…>` or `sparse<…>`. One that repeats a single value has `values` of rank 0.

    A sparse one has a row of `coordinates` for each entry.
    """

    type: ShapedType
    values: np.ndarray
    coordinates: np.ndarray | None = None


class AffineName(NamedTuple):
    """A map's dimension or symbol, by its place among those of its kind."""

    position: int
    is_symbol: bool = False


class AffineOperation(NamedTuple):
    """One of the operators `add`, `sub`, `mul`, `floordiv` and `mod`."""

    operator: str
    left: AffineExpr
    right: AffineExpr


type AffineExpr = int | AffineName | AffineOperation


@recursive
def fold_affine[V](
    expression: AffineExpr, leaf: Callable[[int | AffineName], V], apply: Callable[[str, V, V], V]
) -> V:
    """Evaluates an expression, given a meaning for its numbers and names, and for its operators."""
    if not isinstance(expression, AffineOperation):
        return leaf(expression)
    operator, left, right = expression
    return apply(operator, fold_affine(left, leaf, apply), fold_affine(right, leaf, apply))


@dataclass(frozen=True)
class AffineMap:
    dimensions: tuple[str, ...]
    symbols: tuple[str, ...]
    results: tuple[AffineExpr, ...]


@dataclass(frozen=True)
class AffineSet:
    """The points at which each result is at least 0, or for those that `are_exact`, is 0."""

    dimensions: tuple[str, ...]
    symbols: tuple[str, ...]
    results: tuple[AffineExpr, ...]
    are_exact: tuple[bool, ...]


@dataclass(eq=False)
class SsaValue:
    """An operation's result, or a block's argument. Its `name` has no `%`, and is not unique."""

    name: str
    type: MlirType
    span: Span = field(repr=False)


def types_of(values: Sequence[SsaValue]) -> list[MlirType]:
    return [value.type for value in values]


@dataclass(eq=False)
class BasicBlock:
    arguments: list[SsaValue] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


@dataclass(eq=False)
class Operation:
    """`span` covers its name. A region is a list of blocks, and `{}` has none."""

    name: str
    span: Span = field(repr=False)
    operands: list[SsaValue] = field(default_factory=list)
    results: list[SsaValue] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[list[BasicBlock]] = field(default_factory=list, repr=False)

    def walk(self) -> Iterator[Operation]:
        """This operation and all those inside it, in order."""
        yield self
        for region in self.regions:
            for block in region:
                for inner in block.operations:
                    yield from inner.walk()

    def error(self, complaint: str, hint: str = "") -> SparseError:
        """An error that goes on from the operation's name, as in "takes two operands"."""
        return SparseError(f"`{self.name}` {complaint}.", self.span, hint)

    def unsupported(self, case: str = "", hint: str = "") -> UnsupportedError:
        """A refusal of the operation, or of one `case` of it, such as "on vectors"."""
        subject = f"`{self.name[:60]}` {case}".strip()
        return UnsupportedError(f"{subject} is not supported.", self.span, hint)

    def attribute[T](self, name: str, kind: type[T]) -> T:
        """An attribute that the operation must have."""
        if not isinstance(value := self.attributes.get(name), kind):
            raise self.error(f"needs a valid attribute `{name}`")
        return value

    def integers(self, name: str, count: int) -> list[int]:
        """An attribute such as `dense<[2, 1]>`, which must list so many integers."""
        given = self.attribute(name, Elements)
        is_list = given.type.shape == (count,) and given.coordinates is None
        if not is_list or given.values.dtype.kind != "i":
            raise self.error(f"needs {count} integers as its `{name}`")
        return np.broadcast_to(given.values, count).tolist()

    def check_types(self, values: Sequence[SsaValue], wanted: Sequence[MlirType]) -> None:
        if (found := types_of(values)) != list(wanted):
            has, needs = (", ".join(map(str, types))[:200] for types in (found, wanted))
            raise self.error(f"has the types `({has})`, but needs `({needs})`")

    def check(self, operands: int | None = None, results: int = 0, regions: int = 0) -> None:
        """Checks how many parts it has, since the generic form can give it any number."""
        wanted = {"operands": operands, "results": results, "regions": regions}
        for part, count in wanted.items():
            if count is not None and (found := len(getattr(self, part))) != count:
                raise self.error(f"has {found} {part}, but must have {count}")


def entry_in[F](table: dict[str, F], names: str) -> Callable[[F], F]:
    """A decorator that enters a function in a table, under each of these operations' names."""

    def enter(function: F) -> F:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return enter


@dataclass(eq=False)
class MlirFunction:
    """A `func.func`. One whose body could not be read has a `refusal`, and no blocks."""

    name: str
    span: Span = field(repr=False)
    type: FunctionType
    blocks: list[BasicBlock] = field(repr=False)
    is_public: bool = True
    argument_attributes: tuple[dict[str, Any], ...] = ()
    refusal: UnsupportedError | None = None

    def walk(self) -> Iterator[Operation]:
        return (inner for b in self.blocks for op in b.operations for inner in op.walk())
