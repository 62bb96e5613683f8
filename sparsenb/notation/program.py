"""A kernel's source as statements and declarations, with every name resolved."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sparsenb.notation.subscript import Pad, Subscript
from sparsenb.notation.tree import Access, Apply, Expr, Present, Reduce, Scatter
from sparsenb.storage.formats import Format
from sparsenb.support.caching import cached_property
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import COMPARISON, OPERATORS, PLACES
from sparsenb.support.promotion import dtype_name
from sparsenb.support.records import record
from sparsenb.support.source import Span


@record
class Declaration:
    """What a line such as `A: csr 16x32 f32` says of a tensor.

    Any part may be missing. `is_integer` is `source: int`. A shape that names integer inputs, such
    as `[n, n + 1]`, is in `sizes` and not in `shape`.

    Unless the format `names_fill`, the tensor keeps a fill that it already has.
    """

    format: Format | None = None
    shape: tuple[int, ...] | None = None
    dtype: np.dtype | None = None
    is_integer: bool = False
    span: Span | None = None
    names_fill: bool = False
    pad: Pad | None = None
    sizes: tuple[Subscript, ...] | None = None

    @property
    def has_shape(self) -> bool:
        return self.shape is not None or self.sizes is not None

    def shape_for(self, integers: Mapping[str, int]) -> tuple[int, ...] | None:
        """The declared shape, if there is one, in a call with these integer inputs."""
        if self.sizes is None:
            return self.shape
        shape = tuple(
            [s.offset + sum(n * integers[name] for name, n in s.inputs) for s in self.sizes]
        )
        if not all(0 <= size < 2**62 for size in shape):
            raise SparseError(f"No array can have the shape {shape}.", self.span)
        return shape

    def overridden(self, by: Declaration) -> Declaration:
        """This declaration, with each part that the other one names taken from it."""
        if by.format and self.format and self.names_fill and not by.names_fill:
            by = replace(by, format=replace(by.format, fill=self.format.fill))
        parts = {part: value for part, value in vars(by).items() if value is not None}
        parts["names_fill"] = self.names_fill or by.names_fill
        if by.has_shape:
            parts |= {"shape": by.shape, "sizes": by.sizes}
        return replace(self, **parts)


@record
class Statement:
    """`target = expression`; for `target += expression`, `update` is the operator.

    One that `is_let` makes its target a temporary, for the rest of the program.
    """

    target: Access
    update: str | None
    expression: Expr
    span: Span
    is_let: bool = False


@record
class Program:
    """A parsed kernel. `mentions` has the first use of each name, which fixes its rank."""

    source: str
    statements: tuple[Statement, ...]
    declarations: dict[str, Declaration]
    mentions: dict[str, Access]
    inputs: tuple[str, ...]
    updated: tuple[str, ...]  # targets of updates, which a call may supply or leave out

    @cached_property
    def temporaries(self) -> frozenset[str]:
        return frozenset(each.target.name for each in self.statements if each.is_let)

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The names that a call returns: all that are assigned, but for the temporaries."""
        assigned = dict.fromkeys(statement.target.name for statement in self.statements)
        return tuple(name for name in assigned if name not in self.temporaries)

    @cached_property
    def computes_subscripts(self) -> bool:
        return any(statement.expression.computed for statement in self.statements)

    @cached_property
    def index_arrays(self) -> frozenset[str]:
        """The tensors and scalars that must hold integers, since subscripts are made of them."""
        names = set[str]()
        for statement in reversed(self.statements):
            whole = statement.expression
            for value in (*whole.computed, *[whole] * (statement.target.name in names)):
                names.update(access.name for access in _integer_sources(value))
        return frozenset(names)

    @cached_property
    def sized_late(self) -> frozenset[int]:
        """The scatters whose shapes may depend on what earlier statements compute, by number."""
        names = [statement.target.name for statement in self.statements]
        return frozenset(
            number
            for number, statement in enumerate(self.statements)
            if isinstance(scatter := statement.expression, Scatter)
            and not self.declaration(names[number]).has_shape
            and any(access.name in names[:number] for access in scatter.target.accesses[1:])
        )

    @cached_property
    def calls_on_indices(self) -> frozenset[str]:
        """The functions and types that are applied to no tensor, as in `log2(i)` or `u8(i)`."""
        nodes = (node for statement in self.statements for node in statement.expression.walk_all())
        return frozenset(
            dtype_name(call.dtype) if call.operator == "cast" else OPERATORS[call.operator].spelling
            for call in nodes
            if isinstance(call, Apply)
            and call.operator in ("cast", *OPERATORS)
            and not any(access.subscripts for access in call.accesses)
        )

    def declaration(self, name: str) -> Declaration:
        return self.declarations.get(name, UNDECLARED)

    def rank(self, name: str) -> int:
        return len(self.mentions[name].subscripts)


def _integer_sources(node: Expr) -> list[Access]:
    """The accesses whose type an expression takes on: not those in a cast, a test or an argmax."""
    if isinstance(node, Access):
        return [node]
    name = node.operator if isinstance(node, Apply | Reduce) else ""
    is_test = name in OPERATORS and OPERATORS[name].precedence == COMPARISON
    if is_test or name in ("cast", "truth", *PLACES) or isinstance(node, Present):
        return []
    parts = node.children[1:] if name == "select" else node.children
    return [access for part in parts for access in _integer_sources(part)]


UNDECLARED = Declaration()
