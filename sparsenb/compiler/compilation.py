"""Everything that the compiler made and decided for one kernel or loop nest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sparsenb.compiler.pipeline import Stages
from sparsenb.ir.core import Block, Function, LoopLabel, Op
from sparsenb.lowering.merges import as_scf
from sparsenb.notation.subscript import Index
from sparsenb.planning.lattice import LatticePoint, lattice_of
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Nest
from sparsenb.planning.plan import Sequence as PlanSequence
from sparsenb.planning.statement import StatementPlan
from sparsenb.support.caching import cached_property
from sparsenb.support.decisions import Decision
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.process import IMPORTING
from sparsenb.support.records import record

if TYPE_CHECKING:
    from sparsenb.ir.listing import Listing
    from sparsenb.planning.iterations import Estimate


@record
class Loop:
    """One loop as users see it, with the reason that it is or is not parallel."""

    indices: tuple[str, ...]
    steps: tuple[int, ...]
    kind: str  # for, while, parallel or parallel+reduce
    reason: str
    op: Op = field(repr=False, compare=False)
    children: tuple[Loop, ...] = field(repr=False, compare=False)

    @property
    def label(self) -> LoopLabel:
        return self.op.attrs["label"]

    def walk(self) -> Iterator[Loop]:
        yield self
        for child in self.children:
            yield from child.walk()


@record
class Part:
    """One compiled function: a planned `nest`, or a user's loops.

    `decisions` are those about the loops that users see, and not about how they really run.
    """

    stages: Stages
    decisions: Sequence[Decision]
    nest: Nest | None = None

    @cached_property
    def sequential(self) -> Function:
        """The IR before any loop is made parallel."""
        return as_scf(self.stages.at("sequential")[0])

    @cached_property
    def listed(self) -> Function:
        """The IR with the loops that users see, parallel ones included."""
        return as_scf(self.stages.at("listed")[0])


@dataclass(eq=False)
class Compilation:
    """The plans, loops, decisions and code of one kernel or loop nest.

    `first_stages` print the stages of its source language, and `extents` follow the `parts`.
    Three functions run only on demand: `mlir_notes` says where MLIR would treat the loops
    differently, `estimate` counts their iterations, and `c_file` prints them as C.
    """

    source: str
    parts: Sequence[Part]
    first_stages: Mapping[str, Callable[[], Listing]]
    plans: Sequence[StatementPlan] = ()
    options: Options = Options()
    extents: Sequence[Mapping[Index, int]] = ()
    mlir_notes: Callable[[], list[Decision]] = list
    estimate: Callable[[], Iterable[Estimate]] = list
    c_file: Callable[[], Listing] | None = None

    def extents_of(self, part: Part) -> Mapping[Index, int]:
        """The size of each of the part's indices. It is empty if there were no inputs."""
        return next((sizes for each, sizes in zip(self.parts, self.extents) if each is part), {})

    @cached_property
    def decisions(self) -> list[Decision]:
        made: list[Decision] = []
        for part in self.parts:
            made += [*part.decisions, *part.stages.decisions("lowered", "vectorized")]
        return [*made, *self.mlir_notes()]

    @cached_property
    def estimates(self) -> list[Estimate]:
        """The iterations of each of the `plans`. There are none without inputs."""
        return list(self.estimate())

    @property
    def cost(self) -> int | None:
        """The estimated number of innermost iterations, for a kernel that was given its inputs."""
        return round(sum(each.total for each in self.estimates)) if self.estimates else None

    def loop_tree(self, part: Part) -> tuple[Loop, ...]:
        reasons = {d.subject: d.reason for d in part.decisions if d.topic == "parallel"}
        return tuple(_loops_in(part.listed.entry, reasons))

    @cached_property
    def loops(self) -> list[Loop]:
        """Every loop in program order."""
        return [loop for part in self.parts for top in self.loop_tree(part) for loop in top.walk()]

    @property
    def skeleton(self) -> str:
        """The loop tree as a string, such as `parallel(while for for)`."""
        return _skeleton([loop for part in self.parts for loop in self.loop_tree(part)])

    @property
    def loop_order(self) -> tuple[str, ...]:
        """The indices, outermost first."""
        nests = [part.nest for part in self.parts if part.nest]
        tiled = [index for nest in nests for index, _ in nest.tiles if not self.options.order]
        planned = [path[-1] for nest in nests for path, _ in nest.loop_paths()]
        listed = (index for loop in self.loops for index in loop.indices)
        return tuple(dict.fromkeys([i.name for i in (*tiled, *planned)] if nests else listed))

    @property
    def plan(self) -> PlanSequence:
        """The plan of the whole program: a tree of loops and temporaries, which prints readably."""
        return PlanSequence(tuple(statement.tree for statement in self.plans))

    @property
    def statements(self) -> list[str]:
        """Each statement with its sums written out, and its result's format and type."""
        return [str(plan) for plan in self.plans]

    def lattice(self, index: str) -> list[LatticePoint]:
        """The points of the first merge lattice for this index, from the top down."""
        for nest in (part.nest for part in self.parts if part.nest):
            for path, body in nest.loop_paths():
                if index in (path[-1].symbol, path[-1].name):
                    return lattice_of(body, path)
        choices = ", ".join(self.loop_order) if self.plans else "none"
        raise SparseError(f"There is no lattice for {index!r}.", hint=f"The indices are {choices}.")

    @property
    def stages(self) -> tuple[str, ...]:
        """The names that `text` takes."""
        return tuple(self._printers())

    def text(self, stage: str = "pseudocode") -> str:
        return self.listing(stage).text

    def listing(self, stage: str) -> Listing:
        """A stage's text, in which each line knows its operation."""
        printers = self._printers()
        if stage not in printers:
            hint = f"{did_you_mean(str(stage), printers)} The stages are {', '.join(printers)}."
            raise SparseError(f"There is no stage {stage!r}.", hint=hint.strip())
        return printers[stage]()

    def _printers(self) -> dict[str, Callable[[], Listing]]:
        with IMPORTING:  # a call needs no printers
            from sparsenb.ir.listing import Line, Listing
            from sparsenb.ir.mlir.printer import print_mlir
            from sparsenb.ir.pseudocode.printer import print_pseudocode

        def plain(texts: list[str]) -> Listing:
            return Listing(tuple(Line(line) for text in texts for line in text.splitlines()))

        stages = [part.stages for part in self.parts]
        return {
            "pseudocode": lambda: print_pseudocode([p.listed for p in self.parts]),
            **self.first_stages,
            "parallel": lambda: print_mlir([as_scf(s.parallel) for s in stages]),
            "lowered": lambda: print_mlir([as_scf(f) for s in stages for f in s.lowered]),
            "vectorized": lambda: print_mlir([f for s in stages for f in s.vectorized]),
            "cfg": lambda: print_mlir([f for s in stages for f in s.cfg]),
            "llvm": lambda: plain([s.machine.llvm for s in stages]),
            "assembly": lambda: plain([s.machine.assembly() for s in stages]),
            **({"c": self.c_file} if self.c_file else {}),
        }

    def __str__(self) -> str:
        loops = [f"{loop.kind} {', '.join(loop.indices)}: {loop.reason}" for loop in self.loops]
        return "\n".join([*self.statements, "", self.text("pseudocode"), *loops]).strip()

    def __repr__(self) -> str:
        return f"<Compilation {self.skeleton or 'with no loops'}>"


def _loops_in(block: Block, reasons: Mapping[object, str]) -> Iterator[Loop]:
    for op in block.ops:
        inner = tuple(loop for nested in op.blocks for loop in _loops_in(nested, reasons))
        if op.label:
            kind = "parallel+reduce" if op.name == "parallel" and op.results else op.name
            yield Loop(op.label.indices, op.label.steps, kind, reasons[op.label], op, inner)
        else:
            yield from inner


def _skeleton(loops: Sequence[Loop]) -> str:
    return " ".join(
        f"{loop.kind}({_skeleton(loop.children)})" if loop.children else loop.kind for loop in loops
    )
