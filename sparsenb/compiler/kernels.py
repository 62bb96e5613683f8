"""The pipeline for index notation: plan each statement, emit each nest, apply the strategy.

Plans and compiled nests are kept, by the formats and types that they were made for.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import field, replace
from functools import lru_cache
from math import prod
from typing import Any

from sparsenb.compiler.compilation import Part
from sparsenb.compiler.pipeline import Settings, Stages
from sparsenb.emission.nest import emit_nest
from sparsenb.emission.parameters import Layout, Parameter
from sparsenb.notation.printing import show
from sparsenb.notation.reader import read_program
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Apply, Reduce
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Forall, Nest, signature, walk
from sparsenb.planning.program import KEPT_VARIANTS, Planner
from sparsenb.support.decisions import Decision
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.records import record
from sparsenb.support.widths import Width, width_class

KEPT_KERNELS = 128
_LARGE_NEST, _SHORT_ROW = 2**14, 32  # iterations, by the plan's rough extents

Widths = tuple[tuple[Index, Width | None], ...]  # the classes that a nest is compiled for


@record
class CompiledNest:
    """A nest, its IR at every stage, and the arguments that its function takes."""

    nest: Nest
    part: Part
    parameters: tuple[Parameter, ...]
    widths: Widths = ()

    @property
    def native(self) -> Callable[..., Any]:
        """The machine code, which is called with a number of threads and then the arguments."""
        return self.part.stages.native.call


@record
class _NestKey:
    """A nest as a cache key. Nests that give the same code are equal."""

    signature: Hashable
    nest: Nest = field(compare=False)


@lru_cache(maxsize=KEPT_KERNELS)
def compiler_for(source: str, formats: tuple[tuple[str, str], ...], options: Options) -> Compiler:
    """The compiler for this text and options. It is shared, so a rerun cell compiles nothing."""
    return Compiler(source, dict(formats), options)


class Compiler:
    """One parsed program, with caches of its plans and its compiled nests."""

    def __init__(self, source: str, formats: Mapping[str, str], options: Options) -> None:
        self.program = read_program(source, formats)
        self.formats = tuple(formats.items())
        self.options = options
        self.planner = Planner(self.program, options)
        self._check_indices()
        kept = KEPT_VARIANTS * len(self.program.statements)
        self.compile = lru_cache(kept)(self._compile)
        self._dense_indices = lru_cache(kept)(dense_indices)
        self._emit_once = lru_cache(kept)(self._emit)

    def widths(self, nest: Nest, extents: Mapping[Index, int]) -> Widths:
        """The class of each dense width that `auto` compiles this nest for."""
        if not (self.options.is_auto and self.options.vectorize == "auto" and extents):
            return ()
        return tuple([(index, width_class(extents[index])) for index in self._dense_indices(nest)])

    def _compile(
        self, number: int, nest: Nest, layouts: tuple[Layout, ...], widths: Widths, is_regular: bool
    ) -> CompiledNest:
        """Compiles a nest of statement `number`. `layouts` follow `nest.operands`.

        Other sizes often lead to the same loops, and then share their code.
        """
        shared = self._emit_once(
            number, _NestKey(signature(nest), nest), layouts, widths, is_regular
        )
        return replace(shared, nest=nest, part=replace(shared.part, nest=nest))

    def _emit(
        self,
        number: int,
        key: _NestKey,
        layouts: tuple[Layout, ...],
        widths: Widths,
        is_regular: bool,
    ) -> CompiledNest:
        nest = key.nest
        name = f"compute_{nest.name}" + (f"_{number + 1}" if self.program.statements[1:] else "")
        emitted = emit_nest(nest, dict(zip(nest.operands, layouts)), name, self.options.is_auto)
        known = {Parameter("extent", index): width for index, width in widths if width}
        settings = Settings(
            "notation",
            self.options.vectorize,
            strategy=self.options.strategy,
            sparse_result=nest.target.is_sparse,
            may_replay=is_regular,
            widths={n: known[each] for n, each in enumerate(emitted.parameters) if each in known},
        )
        stages = Stages(emitted.function, settings)
        decisions = [*explain_nest(nest), *emitted.decisions, *stages.decisions("listed")]
        part = Part(stages, decisions, nest)
        return CompiledNest(nest, part, emitted.parameters, widths)

    def _check_indices(self) -> None:
        """Refuses an `order` or a `tile` that names an unknown index."""
        sizers = self.planner.sizers
        known = dict.fromkeys(index.name for sizer in sizers for index in sizer.indices)
        for option, indices in (("order", self.options.order), ("tile", dict(self.options.tile))):
            for index in indices:
                if index not in known:
                    hint = did_you_mean(index, known) or f"Its indices are {', '.join(known)}."
                    message = f"`{option}` names `{index}`, which is not an index of the kernel."
                    raise SparseError(message, hint=hint)


def dense_indices(nest: Nest) -> list[Index]:
    """The loops' indices whose widths are worth compiling for.

    Beside sparse operands, those are all that they lack. Else they are a large nest's short ones.
    """
    accesses = [access for value in nest.values for access in value.accesses if access.is_sparse]
    sparse = {index.written for access in accesses for index in access.indices}
    looped = dict.fromkeys(n.index.written for n in walk(nest.body) if isinstance(n, Forall))
    if sparse:
        return [index for index in looped if index not in sparse]
    extents = {index: extent for index, extent in nest.sizes.extents if index in looped}
    is_large = prod(extents.values()) >= _LARGE_NEST
    return [index for index, extent in extents.items() if is_large and extent <= _SHORT_ROW]


def explain_nest(nest: Nest) -> Iterator[Decision]:
    yield from _hoisted(nest)
    for name in sorted(nest.unordered):
        reason = (
            f"`{name}` is read as it comes: each entry only adds its own term, so it need not be "
            "sorted or free of duplicates."
        )
        yield Decision("reading", name, "unordered", reason)
    for name in sorted(nest.checked_by_row):
        reason = f"Few rows of `{name}` are read, so only those are checked, as they are opened."
        yield Decision("reading", name, "by row", reason)


def _hoisted(nest: Nest) -> Iterator[Decision]:
    """Explains each product of a sum and a factor that does not take part in it."""
    for node in nest.assignment.value.walk():
        if isinstance(node, Apply) and node.operator == "mul":
            factor, total = node.arguments
            if isinstance(total, Reduce) and factor.accesses:
                over = ", ".join(map(str, total.over))
                reason = f"`{show(factor)}` multiplies the sum over {over} once, not term by term."
                yield Decision("hoisting", nest.name, "outside the sum", reason)
