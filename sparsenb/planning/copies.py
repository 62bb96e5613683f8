"""The tensors that a plan makes for itself: converted operands, and temporaries for sums."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Expr, Guard, Present, Reduce, Top
from sparsenb.notation.types import true_where
from sparsenb.planning.absence import absence, absent_value, leaves, structure
from sparsenb.planning.bounds import conditions_of, confined
from sparsenb.planning.concretization import temporary_name
from sparsenb.planning.goals import Goal
from sparsenb.planning.graph import depth_of
from sparsenb.planning.plan import Conversion, Sizes
from sparsenb.planning.results import covered_first, in_dense_levels, sparse_depth
from sparsenb.storage.formats import Format, dense_format, sparse_format, with_dense_levels
from sparsenb.storage.spelling import format_name
from sparsenb.support.names import fresh_name
from sparsenb.support.promotion import DTYPES


class Copies:
    """Names the tensors that a plan makes for itself, and chooses their formats."""

    def __init__(
        self, taken: Collection[str], sizes: Sizes, declared: Sequence[Index], auto: bool
    ) -> None:
        self.taken = set(taken)
        self.sizes = sizes
        self.declared = declared
        self.auto = auto
        self.names: dict[Hashable, str] = {}

    def in_loop_order(self, access: Access, path: Sequence[Index]) -> tuple[Access, Conversion]:
        subscripts = access.subscripts
        order = sorted(range(len(subscripts)), key=lambda d: depth_of(subscripts[d].indices, path))
        loops = ", ".join(index.name for index in path if index in access.indices)
        return self._converted(access, order, f"its storage cannot follow the loop order {loops}")

    def without_blocks(self, access: Access) -> tuple[Access, Conversion]:
        cause = "its blocks do not line up with the rest of the statement"
        return self._converted(access, access.format.dimension_order, cause)

    def _converted(
        self, access: Access, order: Sequence[int], cause: str
    ) -> tuple[Access, Conversion]:
        """An access to a copy whose levels are in `order`, and the conversion that makes it."""
        # MLIR keeps the kinds of the levels. A dense first level is quicker, where it fits, but a
        # later one would store what was absent, or take far more room than the entries.
        wants_dense = self.auto or not access.format.levels[0].is_sparse
        dense_first = wants_dense and self._has_rows([access.subscripts[d] for d in order])
        format = sparse_format(order, dense_first, access.format.fill)
        if not self.auto and not access.format.is_blocked:
            levels = (
                replace(old, dimension=new.dimension) if old.is_sparse else new
                for old, new in zip(access.format.levels, format.levels)
            )
            format = replace(format, levels=tuple(levels))
        if not access.is_sparse:
            format = dense_format(len(order))
        spelling = format_name(replace(format, fill=0))
        suffix = spelling if spelling.isalpha() else "copy"
        name = self._name((access.name, format), f"{access.name}_{suffix}")
        conversion = Conversion(name, access.name, format, access, cause)
        return replace(access, name=name, format=format), conversion

    def _has_rows(self, subscripts: Sequence[Subscript]) -> bool:
        if len(subscripts) < 2 or not subscripts[0].plain:
            return len(subscripts) > 1 and not self.sizes.vast and bool(subscripts[0].indices)
        return subscripts[0].plain not in self.sizes.vast | self.sizes.partial

    def temporary(
        self,
        node: Reduce,
        path: Sequence[Index],
        watched: bool,
        wants_sparse: bool | None,
        lane: Index | None = None,
    ) -> tuple[Expr, list[Goal]]:
        """What to read in place of a reduction, and what must be computed for that.

        Unless `wants_sparse` says, a matrix is sparse if it can be, and a vector if it must be.
        A dense one has its rows along the `lane` index.
        """
        indices = [index for index in path if index in node.indices]
        fill = absence(node).fill
        if wants_sparse is None:
            wants_sparse = len({index.name for index in indices}) > 1
        levels = covered_first(node, indices)
        depth = _sparse_depth(node, levels, watched, self.sizes)
        if depth and (wants_sparse or self.sizes.vast.intersection(indices)):
            dense_first = self._has_rows(list(map(Subscript.of, levels[:depth])))
            leading = sparse_format(range(depth), dense_first, fill.item())
            format = with_dense_levels(leading, range(depth, len(levels)))
            target = self._target(node, levels, format)
            return replace(target, annihilates=absence(node).annihilates), [self.goal(target, node)]
        indices = _lane_last(indices, lane)
        target = self._target(node, indices, dense_format(len(indices)))
        if not watched or fill is None:
            return target, [self.goal(target, node)]
        # A dense array cannot say which sums had no terms, so a second one remembers.
        has_term = true_where(Present(node.body))
        any_term = Reduce("or", node.over, has_term, dtype=has_term.dtype, span=node.span)
        mask = self._target(any_term, indices, target.format)
        read = Guard(mask, target, absent_value(node), dtype=node.dtype)
        return read, [self.goal(target, node), self.goal(mask, any_term)]

    def table(
        self, node: Expr, path: Sequence[Index], lane: Index | None = None, word: str = "table"
    ) -> Goal:
        """The goal that computes a dense expression once for each value of its own indices."""
        indices = tuple(_lane_last([index for index in path if index in node.indices], lane))
        name = self._name((node, indices, word), word)
        subscripts, format = tuple(map(Subscript.of, indices)), dense_format(len(indices))
        return self.goal(Access(name, subscripts, format, dtype=node.dtype, span=node.span), node)

    def top(self, node: Top) -> Access:
        """The sparse temporary for a `top`, with its rows along that index."""
        indices = sorted(node.indices, key=lambda index: index == node.index)
        subscripts, fill = tuple(map(Subscript.of, indices)), absence(node).fill.item()
        format = sparse_format(range(len(indices)), self._has_rows(subscripts), fill)
        name = self._name(node, f"top_{node.index.name}")
        return Access(name, subscripts, format, dtype=node.dtype, span=node.span)

    def goal(self, temporary: Access, value: Expr) -> Goal:
        return Goal(temporary, value, self.sizes, is_temporary=True)

    def renamed(self, access: Access, suffix: str, stem: str = "") -> Access:
        return replace(access, name=self._name(access, f"{stem or access.name}_{suffix}"))

    def listing(self, word: str, *indices: Index, of: Expr | None = None) -> Access:
        """A sparse tensor that lists some values of the indices, such as those `of` a condition."""
        name = self._name((word, indices, of), "_".join([word, *(i.name for i in indices)]))
        subscripts = tuple(map(Subscript.of, indices))
        format = sparse_format(range(len(indices)), self._has_rows(subscripts))
        return Access(name, subscripts, format, dtype=DTYPES["bool"])

    def _target(self, node: Reduce, indices: list[Index], format: Format) -> Access:
        name = self._name((node, tuple(indices), format), temporary_name(node))
        subscripts = tuple(map(Subscript.of, indices))
        return Access(name, subscripts, format, dtype=node.dtype, span=node.span)

    def _name(self, key: Hashable, wish: str) -> str:
        if key not in self.names:
            self.names[key] = fresh_name(wish, self.taken)
        return self.names[key]


def _lane_last(indices: Sequence[Index], lane: Index | None) -> list[Index]:
    return sorted(indices, key=lambda index: index == lane)


def _sparse_depth(node: Reduce, indices: Sequence[Index], watched: bool, sizes: Sizes) -> int:
    """How many of a temporary's leading indices are stored sparsely.

    Dense levels below them forget which of their elements were absent. If that is `watched`, it
    must not depend on their indices.
    """
    bounded, dense = confined(node), in_dense_levels(node)
    most = len(indices) if bounded >= set(indices) else 0
    if most and (dense.isdisjoint(indices) or sizes.vast.intersection(indices)):
        return most
    depth = sparse_depth(node, indices, bounded)
    deciding = {index for access in leaves(structure(node)) for index in access.indices} - dense
    deciding.update(*(condition.indices for condition in conditions_of(node)))
    deciding.update(*(part.condition.indices for part in node.walk() if isinstance(part, Guard)))
    return most if watched and deciding.intersection(indices[depth:]) else depth
