"""What a value of the text stands for while it is translated. Only numbers are values of the IR."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sparsenb.importer.tree import INDEX_TYPE, MlirType
from sparsenb.ir.core import Value
from sparsenb.ir.types import INDEX, Scalar, scalar_type
from sparsenb.support.source import Span


@dataclass(frozen=True, eq=False)
class Buffer:
    """A memref or a dense tensor. Its element [i, j] is `memref[*prefix, i, j]`.

    The prefix picks a thread's own copy of an array that a loop allocates, or the one element of
    an array of rank 0. For the coordinates of a level that repeats none, `segments` is the level's
    positions. One that `is_alias` is one of several arrays, so its elements cannot be analysed.
    """

    memref: Value
    sizes: tuple[Value, ...]
    prefix: tuple[Value, ...] = ()
    is_index_array: bool = False
    segments: Value | None = None
    is_alias: bool = False


@dataclass(frozen=True, eq=False)
class SparseArgument:
    """A sparse tensor that the function was given: each level's size, and its arrays by name."""

    level_sizes: tuple[Value, ...]
    arrays: dict[str, Buffer]


# A tuple is an `!llvm.struct`, in which sparsenb prints an extreme and its place.
type Meaning = Value | Buffer | SparseArgument | tuple[Value, ...]


def number_type(type: MlirType, span: Span) -> Scalar:
    """The IR's type for a number of this type, or for one of its elements."""
    return INDEX if type.element == INDEX_TYPE else scalar_type(type.element.dtype(span))


def numbers_in(meanings: Sequence[Meaning]) -> list[Value]:
    """The values that control flow must carry. An array stays the same, so it needs none."""
    groups = ((each,) if isinstance(each, Value) else each for each in meanings)
    return [value for group in groups if isinstance(group, tuple) for value in group]


def with_numbers(meanings: Sequence[Meaning], numbers: Sequence[Value]) -> list[Meaning]:
    """The same meanings with other numbers: the inverse of `numbers_in`."""
    rest: Iterator[Value] = iter(numbers)

    def renewed(meaning: Meaning) -> Meaning:
        if isinstance(meaning, tuple):
            return tuple(next(rest) for _ in meaning)
        return next(rest) if isinstance(meaning, Value) else meaning

    return list(map(renewed, meanings))
