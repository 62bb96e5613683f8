"""A compilation, with what every view of it needs to agree on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparsenb.compiler.compilation import Compilation, Loop, Part
from sparsenb.ir.core import LoopLabel
from sparsenb.ir.types import MemRef
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr
from sparsenb.planning.lattice import LatticePoint, lattice_of
from sparsenb.planning.laziness import rare_nodes
from sparsenb.planning.plan import Bounds, Conversion, Forall, Nest, Step, spine, value_of, walk
from sparsenb.planning.statement import StatementPlan
from sparsenb.support.caching import cached_property
from sparsenb.support.decisions import Decision
from sparsenb.support.errors import SparseError
from sparsenb.views import links
from sparsenb.views.markup import Palette

MAX_POINTS = 127
_EMPTY = "Nothing is left in it, because the result is known without its iterations."

PointKey = tuple[str, tuple[str, ...]]  # an index, and the accesses that have an entry there
# Gives the arguments of a part on the user's data, if there is any. The part may write to them.
Arguments = Callable[[Part], Sequence[Any] | None]


def point_name(index: str, accesses: Sequence[str]) -> str:
    """Such as "{A, B}" or "every i". Accesses keep their subscripts if a tensor has several."""
    names = [access.partition("(")[0] for access in accesses]
    listed = ", ".join(names if len(set(names)) == len(names) else accesses)
    return f"{{{listed}}}" if accesses else f"every {index}"


@dataclass(frozen=True)
class Lattice:
    """The merge lattice of the last index of `path`. One that is too large has no `points`."""

    path: tuple[Index, ...]
    body: Expr
    points: list[LatticePoint]
    is_too_large: bool = False
    bounds: Bounds = Bounds()
    is_rare: bool = False  # its loop runs only to compute an element again

    @property
    def index(self) -> str:
        return str(self.path[-1])

    def key(self, point: LatticePoint) -> str:
        """What links the point to its loop, its cases and its terms."""
        return links.point(self.index, map(show, point.present))


@dataclass(eq=False)
class Scene:
    compilation: Compilation

    @cached_property
    def conversions(self) -> list[Conversion]:
        steps = (step for plan in self.compilation.plans for step in plan.steps)
        return [step for step in steps if isinstance(step, Conversion)]

    @cached_property
    def originals(self) -> dict[str, str]:
        """For each converted copy, the tensor that it copies."""
        return {step.name: step.source for step in self.conversions}

    def loops(self, part: Part) -> list[Loop]:
        """All of a part's loops, each before those inside it."""
        return [loop for top in self.compilation.loop_tree(part) for loop in top.walk()]

    @cached_property
    def palette(self) -> Palette:
        if self.compilation.plans:
            plans = self.compilation.plans
            names = (a.name for plan in plans for a in (*plan.expression.accesses, plan.result))
            return Palette(names, self.originals)
        functions = [part.listed for part in self.compilation.parts]
        values = [value for function in functions for value in function.arguments]
        values += [op.result for each in functions for op in each.walk() if op.name == "alloc"]
        # A sparse tensor's arrays, such as `A.values`, share its colour.
        return Palette(v.name.partition(".")[0] for v in values if isinstance(v.type, MemRef))

    def original(self, name: str) -> str:
        return self.originals.get(name, name)

    def term(self, access: Access) -> str:
        """The access as the user wrote it, even if it now reads a copy."""
        return show(replace(access, name=self.original(access.name)))

    def steps(self, plan: StatementPlan) -> Iterator[Conversion | Part]:
        """A statement's conversions and compiled nests, but for those that run on demand."""
        for step in (step for step in plan.steps if step not in self.on_demand):
            yield step if isinstance(step, Conversion) else self._parts[id(step)]

    @cached_property
    def on_demand(self) -> list[Step]:
        """The steps that run only if a check fails."""
        pairs = ((plan.steps, plan.idle()) for plan in self.compilation.plans)
        return [step for steps, idle in pairs for step in steps if step in idle]

    @cached_property
    def _parts(self) -> dict[int, Part]:
        nests = (s for plan in self.compilation.plans for s in plan.steps if isinstance(s, Nest))
        return {id(nest): part for nest, part in zip(nests, self.compilation.parts)}

    @cached_property
    def decisions(self) -> dict[LoopLabel | None, list[Decision]]:
        """The decisions about each listed loop, and under None all the others."""
        listed = {loop.label for loop in self.compilation.loops}
        found: dict[LoopLabel | None, list[Decision]] = defaultdict(list)
        for decision in self.compilation.decisions:
            subject = decision.subject
            label = subject if isinstance(subject, LoopLabel) and subject in listed else None
            found[label].append(decision)
        for loop in self.compilation.loops:
            if not any(block.ops[:-1] for block in loop.op.blocks) and not loop.op.results:
                others = [d for d in found[loop.label] if d.topic != "vector"]
                found[loop.label] = [*others, Decision("vector", loop.label, "empty", _EMPTY)]
        return found

    @cached_property
    def lattices(self) -> dict[Nest, list[Lattice]]:
        nests = (part.nest for part in self.compilation.parts if part.nest)
        return {nest: list(_lattices(nest)) for nest in nests}


def _lattices(nest: Nest) -> Iterator[Lattice]:
    loops: dict[tuple[Index, Expr], Forall] = {}
    for loop in (node for node in walk(nest) if isinstance(node, Forall)):
        *_, last = spine(loop)
        loops.setdefault((loop.index, value_of(last)), loop)
    rare = rare_nodes(nest)
    for path, body in nest.loop_paths():
        loop = loops[path[-1], body]
        if not loop.place:  # a scatter's subscript is one value, and merges nothing
            yield replace(_lattice(path, body), bounds=loop.bounds, is_rare=loop in rare)


def _lattice(path: tuple[Index, ...], body: Expr) -> Lattice:
    try:
        return Lattice(path, body, lattice_of(body, path, MAX_POINTS))
    except SparseError:
        return Lattice(path, body, [], is_too_large=True)
