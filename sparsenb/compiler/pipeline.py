"""The passes, in order, from a front end's sequential loops to blocks that LLVM can take."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal, NamedTuple

from sparsenb.backend.jit import Machine
from sparsenb.backend.native import Native, can_run, load
from sparsenb.backend.target import Target, current_target, host_target
from sparsenb.ir.core import Function
from sparsenb.ir.places import lower_places
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.lowering.merges import lower_merges
from sparsenb.lowering.outline import outline
from sparsenb.planning.options import LoopOptions
from sparsenb.support.caching import cached_property
from sparsenb.support.decisions import Decision
from sparsenb.support.process import IMPORTING
from sparsenb.support.records import record
from sparsenb.support.widths import Width
from sparsenb.transforms.cleanup.dead_code import remove_dead_arithmetic
from sparsenb.transforms.cleanup.simplify import simplify
from sparsenb.transforms.loops.backgrounds import write_backgrounds
from sparsenb.transforms.loops.coalesce import coalesce_loops
from sparsenb.transforms.loops.collapse import collapse_loops
from sparsenb.transforms.loops.dense_nests import jam_dense_nests
from sparsenb.transforms.loops.extremes import search_by_blocks
from sparsenb.transforms.loops.interior import split_off_interiors
from sparsenb.transforms.loops.jammed_sums import unroll_and_jam
from sparsenb.transforms.loops.lookup import look_up_rows
from sparsenb.transforms.loops.narrow_bands import write_out_bands
from sparsenb.transforms.loops.narrow_rows import jam_narrow_rows
from sparsenb.transforms.loops.periods import cut_at_wraps
from sparsenb.transforms.loops.prefetch import prefetch
from sparsenb.transforms.loops.specialize import specialize_widths
from sparsenb.transforms.loops.speculation import speculate
from sparsenb.transforms.loops.stretches import find_stretches
from sparsenb.transforms.loops.unroll import unroll
from sparsenb.transforms.parallel.bands import fuse_bands
from sparsenb.transforms.parallel.runs import cut_between_runs
from sparsenb.transforms.parallel.strategies import apply_strategy
from sparsenb.transforms.parallel.wide_totals import widen_totals
from sparsenb.transforms.vector.appends import appends_to_merges
from sparsenb.transforms.vector.invariant_loads import hoist_vector_loads
from sparsenb.transforms.vector.vectorize import vectorize

Explained = tuple[Function | list[Function], list[Decision]]


@record
class Settings:
    """All that the passes know besides the IR. A "routine" is IR that was written by hand."""

    front_end: Literal["notation", "python", "mlir", "routine"]
    vectorize: str = "auto"
    target: Target = field(default_factory=current_target)
    # For index notation:
    strategy: str = "auto"
    sparse_result: bool = False
    may_replay: bool = False
    widths: Mapping[int, Width] = field(default_factory=dict)  # by an argument's position
    # For a user's loops, in Python or MLIR:
    loop_options: LoopOptions = LoopOptions()
    large: Collection[str] = ()  # the arguments that may hold huge integers
    overlapping: Sequence[str] = ()  # the arrays that share memory

    @property
    def wraps(self) -> bool:
        """Whether an index wraps, as MLIR's does. Python's integers raise instead."""
        return self.front_end == "mlir"


class Unit(NamedTuple):
    """A function, with what the passes since the last stage have decided about it."""

    function: Function
    decisions: tuple[Decision, ...] = ()


class Pass(NamedTuple):
    """A named rewrite. `run` gives a new function, or new functions and the decisions made."""

    name: str
    run: Callable[[Function, Settings], Function | Explained]
    when: Callable[[Unit, Settings], bool] = lambda unit, settings: True


class Stage(NamedTuple):
    """A point in the pipeline at which the IR is kept, for users to print."""

    name: str


def _notation(unit: Unit, settings: Settings) -> bool:
    return settings.front_end == "notation"


def _users_loops(unit: Unit, settings: Settings) -> bool:
    return settings.front_end in ("python", "mlir")


def _may_regroup(unit: Unit, settings: Settings) -> bool:
    return settings.loop_options.parallel_reductions or settings.front_end == "mlir"


def _auto(unit: Unit, settings: Settings) -> bool:
    return settings.vectorize == "auto"


def _has_scalar_merges(unit: Unit, settings: Settings) -> bool:
    is_auto = _notation(unit, settings) and settings.strategy == "auto"
    return is_auto and not settings.target.has_packing


def _may_replay(unit: Unit, settings: Settings) -> bool:
    return settings.may_replay and settings.strategy == settings.vectorize == "auto"


def _has_widths(unit: Unit, settings: Settings) -> bool:
    return bool(settings.widths)


def _has_own_arrays(unit: Unit, settings: Settings) -> bool:
    return _users_loops(unit, settings) and _auto(unit, settings) and not settings.overlapping


def _transformed(unit: Unit, settings: Settings) -> bool:
    return bool(unit.decisions)


def _simplify(function: Function, s: Settings) -> Function:
    return simplify(function, bool(s.overlapping))


def _apply_strategy(function: Function, s: Settings) -> Explained:
    return apply_strategy(function, s.strategy, s.sparse_result, s.target.tuning)


def _parallelize(function: Function, s: Settings) -> Explained:
    with IMPORTING:  # index notation never needs the dependence analysis
        from sparsenb.analysis.affine.nests import Nests
        from sparsenb.transforms.parallel.affine import parallelize

    return parallelize(Nests(function, s.large, s.wraps), s.loop_options, s.overlapping)


def _replay_rows(function: Function, s: Settings) -> Explained:
    with IMPORTING:
        from sparsenb.transforms.replay.rows import replay_rows

    return replay_rows(function, s.target)


def _check_overflow(function: Function, s: Settings) -> Function:
    with IMPORTING:
        from sparsenb.transforms.checks import check_overflow

    return check_overflow(function, s.large, s.wraps)


def _check_subscripts(function: Function, s: Settings) -> Function:
    with IMPORTING:
        from sparsenb.transforms.checks import check_subscripts

    return check_subscripts(function, s.large)


def _carry_recurrences(function: Function, s: Settings) -> Explained:
    with IMPORTING:
        from sparsenb.transforms.loops.recurrences import carry_recurrences

    return carry_recurrences(function)


PIPELINE: list[Pass | Stage] = [
    Pass("simplify-emitted", _simplify, when=_notation),
    Pass("remove-dead-arithmetic", lambda f, s: remove_dead_arithmetic(f), when=_users_loops),
    Stage("sequential"),  # printed as `scf` or `affine`
    Pass("apply-strategy", _apply_strategy, when=_notation),
    Pass("parallelize", _parallelize, when=_users_loops),
    Stage("listed"),  # the loops that users see, printed as `pseudocode` or `affine-parallel`
    Pass("check-overflow", _check_overflow, when=_users_loops),
    Pass("check-subscripts", _check_subscripts, when=_users_loops),
    Pass("simplify-checked", _simplify, when=_users_loops),
    Pass("fuse-bands", lambda f, s: fuse_bands(f), when=_users_loops),
    Pass("widen-totals", lambda f, s: widen_totals(f), when=_may_regroup),
    Pass("cut-between-runs", lambda f, s: cut_between_runs(f), when=_notation),
    Stage("parallel"),
    # Code is fitted to its inputs, and parallel loops become functions for threads.
    Pass("specialize-widths", lambda f, s: specialize_widths(f, s.widths), when=_has_widths),
    Pass("look-up-rows", lambda f, s: look_up_rows(f, s.target.tuning), when=_has_scalar_merges),
    Pass("replay-rows", _replay_rows, when=_may_replay),
    Pass("outline", lambda f, s: outline(f, s.target.tuning)),
    Pass("parallel-to-for", lambda f, s: parallel_to_for(f)),
    Pass("simplify-lowered", _simplify),
    Stage("lowered"),
    # Loops are reshaped, so that they suit vector lanes and do less.
    Pass("carry-recurrences", _carry_recurrences, when=_has_own_arrays),
    Pass("collapse-loops", lambda f, s: collapse_loops(f), when=_auto),
    Pass("write-backgrounds", lambda f, s: write_backgrounds(f), when=_auto),
    Pass("speculate", lambda f, s: speculate(f, s.target.tuning), when=_auto),
    Pass("cut-at-wraps", lambda f, s: cut_at_wraps(f, s.target.tuning), when=_auto),
    Pass("split-off-interiors", lambda f, s: split_off_interiors(f), when=_auto),
    Pass("write-out-bands", lambda f, s: write_out_bands(f, s.target.tuning), when=_auto),
    Pass("jam-narrow-rows", lambda f, s: jam_narrow_rows(f, s.target.tuning), when=_has_widths),
    Pass("jam-dense-nests", lambda f, s: jam_dense_nests(f, s.target.tuning), when=_auto),
    Pass("search-by-blocks", lambda f, s: search_by_blocks(f, s.target.tuning), when=_auto),
    Pass("coalesce-loops", lambda f, s: coalesce_loops(f), when=_auto),
    Pass("appends-to-merges", lambda f, s: appends_to_merges(f, s.target), when=_auto),
    Pass("prefetch", lambda f, s: prefetch(f, s.target.tuning), when=_auto),
    Pass("find-stretches", lambda f, s: find_stretches(f, s.target.tuning), when=_auto),
    Pass("unroll-and-jam", lambda f, s: unroll_and_jam(f, s.target.tuning), when=_auto),
    Pass("simplify-transformed", _simplify, when=_transformed),
    # Loops go on lanes, and those that cannot are unrolled.
    Pass("vectorize", lambda f, s: vectorize(f, s.vectorize, s.target)),
    Pass("simplify-vectorized", _simplify, when=_has_widths),
    Pass("hoist-vector-loads", lambda f, s: hoist_vector_loads(f), when=_has_widths),
    Pass("unroll", lambda f, s: unroll(f, s.target.tuning), when=_auto),
    Pass("lower-merges", lambda f, s: lower_merges(f)),  # those that did not go on lanes
    Pass("lower-places", lambda f, s: lower_places(f), when=_notation),
    Stage("vectorized"),
    Pass("to-blocks", lambda f, s: to_blocks(f)),
    Stage("cfg"),
]


def run_pass(step: Pass, units: Iterable[Unit], settings: Settings) -> list[Unit]:
    """Runs one pass on each function that it applies to. The main function stays first."""
    done = []
    for unit in units:
        made = step.run(unit.function, settings) if step.when(unit, settings) else unit.function
        new, decisions = made if isinstance(made, tuple) else (made, [])
        first, *outlined = new if isinstance(new, list) else [new]
        done += [Unit(first, (*unit.decisions, *decisions)), *map(Unit, outlined)]
    return done


class Stages:
    """One function's way through the pipeline. Each stage is built when it is first needed.

    From `lowered` on, a stage is the main function followed by its outlined loop bodies.
    """

    def __init__(self, source: Function, settings: Settings) -> None:
        self.source, self.settings = source, settings
        self._built: dict[str, list[Unit]] = {}

    def at(self, stage: str) -> list[Function]:
        return [unit.function for unit in self._units(stage)]

    def decisions(self, *stages: str) -> list[Decision]:
        """What was decided by the passes that lead up to each of these stages."""
        return [d for stage in stages for unit in self._units(stage) for d in unit.decisions]

    def _units(self, stage: str) -> list[Unit]:
        units, passes = [Unit(self.source)], list[Pass]()
        for step in PIPELINE[: PIPELINE.index(Stage(stage)) + 1]:
            if isinstance(step, Pass):
                passes.append(step)
                continue
            if step.name not in self._built:
                for each in passes:
                    units = run_pass(each, units, self.settings)
                self._built.setdefault(step.name, units)  # threads that race get the first
            units, passes = [Unit(unit.function) for unit in self._built[step.name]], []
        return self._built[stage]

    @property
    def parallel(self) -> Function:
        return self.at("parallel")[0]

    @property
    def lowered(self) -> list[Function]:
        return self.at("lowered")

    @property
    def vectorized(self) -> list[Function]:
        return self.at("vectorized")

    @property
    def cfg(self) -> list[Function]:
        return self.at("cfg")

    @cached_property
    def machine(self) -> Machine:
        return Machine(self.cfg, self.settings.target)

    @cached_property
    def native(self) -> Native:
        return load(self.cfg, self.machine)


def compile_routine(function: Function, vectorization: str = "auto") -> Callable[..., Any]:
    """Compiles one of sparsenb's own, which runs here even if kernels are for another processor."""
    target = current_target() if can_run(current_target()) else host_target()
    return Stages(function, Settings("routine", vectorization, target)).native.call
