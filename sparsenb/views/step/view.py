"""Turns a run of a kernel into numbered frames: code, variables, lattice points and tensors."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup

from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.execution.executor import Execution, Executor, natively
from sparsenb.execution.steps import Compute, Convert, RunStep
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.pseudocode.folding import Fold
from sparsenb.notation.printing import show
from sparsenb.planning.lattice import lattice_of
from sparsenb.planning.plan import Nest
from sparsenb.samples.windows import window_of, window_remark
from sparsenb.storage.stored import Stored
from sparsenb.support.caching import cached_property
from sparsenb.support.decisions import in_words
from sparsenb.support.errors import SparseError
from sparsenb.views.cells import width_for
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.numerals import exact, number
from sparsenb.views.running import MOST_OPERATIONS
from sparsenb.views.scene import PointKey, Scene, point_name
from sparsenb.views.step.cards import (
    BESIDE_CODE,
    GAP,
    WIDTH,
    ArrayLayout,
    Card,
    Column,
    arrange,
    arrays_of,
    card_of,
    draw_columns,
    transposition,
)
from sparsenb.views.step.recorder import Recorder, Script
from sparsenb.views.step.state import Contents, State, narrate, steps_of
from sparsenb.views.tensors import tensor_figure
from sparsenb.views.tokens import code_tokens, spans

_MOST_LINES, _MOST_COLUMNS, _MOST_POINTS = 13, 48, 15
_CHARACTER, _GUTTER, _LEAST_WIDTH = 6.7, 30, 240  # of the code, in pixels


@dataclass
class PointCount:
    """How often the loops over an index have been at one point so far."""

    label: str
    times: int
    is_active: bool


@dataclass
class Frame:
    """One step as it is drawn. The `columns` of cards stand beside the code or the `results`.

    `code` has each line's text, its indentation, and whether it is the current one. `variables`
    has each one's name, its short and its full spelling, and whether it has just been set.
    `unseen` counts the lines above and below the `code`.
    """

    narration: str
    columns: list[list[Figure]]
    width: int = 0
    code: list[tuple[Markup, int, bool]] = field(default_factory=list)
    rows: int = 0
    variables: list[tuple[str, str, str, bool]] = field(default_factory=list)
    points: dict[str, list[PointCount]] = field(default_factory=dict)
    unseen: tuple[int, int] = 0, 0
    results: list[Figure] = field(default_factory=list)


class NestFrames:
    """Makes the frames of one nest from its recorded events."""

    def __init__(
        self, scene: Scene, nest: Nest, operands: Mapping[str, Stored], recorder: Recorder
    ) -> None:
        self.scene = scene
        self.nest = nest
        self.recorder = recorder
        self.script = recorder.script
        self.steps = steps_of(self.script, recorder.events())
        made = {name for step in self.steps for name in step.arrays}
        self.made = [name for name in recorder.arrays if name in made]
        self.tensors = {name: stored for name, stored in operands.items() if stored.shape}
        self.inputs = dict(recorder.numbers)
        for name, stored in self.tensors.items():
            self.inputs |= arrays_of(name, stored)

    def __len__(self) -> int:
        return len(self.steps)

    def frame(self, at: int) -> Frame:
        step, state = self.steps[at], State(self.script, self.inputs, self.steps[: at + 1])
        current = self.script.place[step.line]
        lines = [(n, self.texts[n]) for n in self._around(current)]
        return Frame(
            narrate(step, self.script.shown[current], state.replaced),
            draw_columns(self.columns, state),
            self.width,
            [self._line(text, n == current) for n, text in lines],
            min(sum(map(_rows, self.texts[1:])), _MOST_LINES),
            [
                (name, _short(value), exact(value), name in step.sets)
                for name, (value, _) in state.variables.items()
                if name in self.mentioned
            ],
            {index: list(self._counts(state, index)) for index in self.points},
            (lines[0][0] - 1, len(self.texts) - 1 - lines[-1][0]),
        )

    def _line(self, text: str, is_current: bool) -> tuple[Markup, int, bool]:
        code = text.lstrip()
        return spans(code_tokens(code, self.scene)), len(text) - len(code), is_current

    def _around(self, current: int) -> list[int]:
        """The nearest lines that fit, without the function's first."""
        near, room = list[int](), _MOST_LINES
        for line in sorted(range(1, len(self.texts)), key=lambda line: abs(line - current)):
            room -= _rows(self.texts[line])
            if room < 0 and near:
                break
            near.append(line)
        return sorted(near)

    @cached_property
    def texts(self) -> list[str]:
        return [
            "  " * (item.depth - 1) + (f"# {item.summary}" if isinstance(item, Fold) else item.code)
            for item in self.script.shown
        ]

    @cached_property
    def width(self) -> int:
        columns = min(max(map(len, self.texts[1:])), _MOST_COLUMNS)
        return max(round(columns * _CHARACTER) + _GUTTER, _LEAST_WIDTH)

    @cached_property
    def columns(self) -> list[Column]:
        state = State(self.script, self.inputs, self.steps[:1])
        spare = WIDTH - BESIDE_CODE - GAP - _LEAST_WIDTH  # what the code can give up
        return arrange(self.cards, state, BESIDE_CODE, spare)

    @cached_property
    def mentioned(self) -> set[str]:
        lines = (line for line in self.script.lines if not line.chore)
        return {word for line in lines for word, _ in code_tokens(line.code, self.scene)}

    @cached_property
    def points(self) -> dict[str, dict[PointKey, str]]:
        """For each index, the labels of its lattice's points and of the others that it met."""
        found: dict[str, dict[PointKey, str]] = {}
        known: dict[str, set[frozenset[str]]] = {}
        for path, body in self.nest.loop_paths():
            index = str(path[-1])
            try:
                lattice = [
                    tuple(map(show, p.present)) for p in lattice_of(body, path, _MOST_POINTS)
                ]
            except SparseError:
                continue
            known.setdefault(index, set()).update(map(frozenset, lattice))
            found.setdefault(index, {}).update({(index, p): point_name(index, p) for p in lattice})
        met = dict.fromkeys(step.point for step in self.steps if step.point)
        for index, present in met:
            is_idle = index in known and not any(p <= set(present) for p in known[index])
            label = point_name(index, present) + " skipped" * is_idle
            found.setdefault(index, {}).setdefault((index, present), label)
        return {index: points for index, points in found.items() if any(i == index for i, _ in met)}

    def _counts(self, state: State, index: str) -> Iterator[PointCount]:
        active = state.active.get(index, (None,))[0]
        for place, (point, label) in enumerate(self.points[index].items()):
            if place < _MOST_POINTS or point == active:
                yield PointCount(label, state.counts[point], point == active)

    @cached_property
    def cards(self) -> list[Card]:
        """The operands, then what the nest makes, without the arrays that only chores use."""
        colour, cursors = self.scene.palette.of, self.recorder.cursors
        cards = [card_of(n, stored, colour(n), cursors) for n, stored in self.tensors.items()]
        seen = (step for step in self.steps if not self.script.lines[step.line].chore)
        used = {name for step in seen for name, _, _ in (*step.reads, *step.writes)}
        returned = set(map(self.script.names.get, self.script.function.entry.terminator.operands))
        groups: dict[str, list[ArrayLayout]] = {}
        for name in (name for name in self.made if name in used | returned):
            groups.setdefault(self.recorder.owners[name], []).append(self._array(name))
        kind = "temporary" if self.nest.is_temporary else "result"
        for name, arrays in groups.items():
            arrays.sort(key=lambda array: array.holds_values)
            words, caveat = "", ""
            if name == self.nest.name:
                words, caveat = kind, transposition(self.nest.target.format)
            # An update's new array has a name of its own in the code.
            title = arrays[-1].name.partition(".")[0] if name in self.tensors else name
            cards.append(Card(title, words, colour(name), arrays, caveat))
        return cards

    def _array(self, name: str) -> ArrayLayout:
        """An array that the nest makes. Spare room at its end is not drawn."""
        shape = self.recorder.arrays[name].shape
        touches = [t for step in self.steps for t in (*step.reads, *step.writes) if t[0] == name]
        starts = [step.arrays[name] for step in self.steps if name in step.arrays]
        is_result = name == self.nest.name and not self.nest.target.is_sparse
        if len(shape) == 1 and not is_result and (starts[-1] is None or "." not in name):
            shape = (1 + max((place[0] for _, place, _ in touches), default=-1),)
        width = width_for(map(number, {value for _, _, value in touches}))
        return ArrayLayout(name, shape, width, self.recorder.cursors.get(name, ()))


def _short(value: Any) -> str:
    return exact(value) if isinstance(value, np.bool_) else number(value)


def _rows(text: str) -> int:
    """About how many rows a line of code takes, once it has been wrapped."""
    return 1 + max(0, -(-(len(text) - _MOST_COLUMNS) // (_MOST_COLUMNS - 16)))


# The whole run

_MOST_ITERATIONS = 2**22  # of a nest that machine code finishes. Huge blocks can pass it.
_RESULT_WIDTH = 540


class Stepper:
    """Runs a kernel in the interpreter, and draws any of its `len(stepper)` frames.

    `results` are the kernel's, on the window if the data needed one. There are none if even the
    window is too much work.
    """

    def __init__(self, scene: Scene, compiler: Compiler, inputs: Mapping[str, Any]) -> None:
        self.scene = scene
        self.window = window = window_of(compiler, inputs)
        self.results: dict[str, Stored] = {}
        self._inputs = {name: s for name, s in window.variables.stored.items() if s.shape}
        self._frames: list[Callable[[], Frame]] = []
        self._budget = MOST_OPERATIONS
        self._recorder: Recorder | None = None
        self._counts: Callable[[], Frame] | None = None
        self._execution = Execution(Executor(window.compiler), window.variables, 1, self._execute)
        with suppress(_TooLong):
            self.results = self._execution.run(self._watch)
        self._frames.append(self._last)

    def __len__(self) -> int:
        return len(self._frames)

    def frame(self, number: int) -> Markup:
        number = range(len(self))[number]
        return render(
            "step.html",
            frame=self._frames[number](),
            number=number,
            count=len(self),
            is_window=self.window.is_cut,
            remark=window_remark(self.window),
        )

    def _execute(self, compiled: CompiledNest, threads: int, arguments: list[Any]) -> Sequence[Any]:
        """Records a nest while the budget lasts, and has machine code finish a short one."""
        self._recorder = None
        if self._budget > 0:
            script = Script(compiled.part.listed)
            self._recorder = Recorder(script, arguments, self._budget)
            outputs = interpret([script.function], *arguments, observer=self._recorder)
            self._budget = self._recorder.budget
            if self._budget >= 0:
                return outputs
        self._budget = -1
        if self._iterations(compiled.nest) > _MOST_ITERATIONS:
            self._add_steps(compiled.nest)
            raise _TooLong
        return natively(compiled, threads, arguments)

    def _iterations(self, nest: Nest) -> int:
        """How many iterations the nest's innermost loops would have on dense operands."""
        extents = self._execution.extents
        paths = (path for path, _ in nest.loop_paths())
        return max(
            (math.prod(index.extent(extents) for index in path) for path in paths), default=1
        )

    def _watch(self, step: RunStep, made: Stored) -> None:
        if isinstance(step, Compute):
            self._add_steps(step.nest)
        elif isinstance(step, Convert) and self._budget >= 0:
            source = self._execution.tensors[step.reads[0]]
            self._frames.append(partial(self._converted, step, source, made))

    def _add_steps(self, nest: Nest) -> None:
        if self._recorder:
            operands = {name: self._execution.tensors[name] for name in nest.operands}
            frames = NestFrames(self.scene, nest, operands, self._recorder)
            self._frames += [partial(frames.frame, number) for number in range(len(frames))]
            self._counts = self._frames[-1] if len(frames) else None

    def _converted(self, step: Convert, source: Stored, copy: Stored) -> Frame:
        return Frame(step.reason, self._cards({step.reads[0]: source, step.name: copy}, WIDTH))

    def _last(self) -> Frame:
        """The results in full, beside the inputs."""
        if not self.results:
            sentence = "The trace stops here, with no result: the rest is too long to run."
            return Frame(sentence, self._cards(self._inputs, WIDTH))
        names = in_words(f"`{name}`" for name in self.results)
        subject = "These are the results" if len(self.results) > 1 else "This is the result"
        sentence = f"Done. {subject} {names}{' for the window' * self.window.is_cut}."
        if self._budget < 0:
            sentence += " The trace stopped early, and machine code ran the rest."
        results = [
            tensor_figure(stored, name, self.scene.palette.of(name), width=_RESULT_WIDTH)
            for name, stored in self.results.items()
        ]
        width = math.ceil(max(240, *(figure.width for figure in results)))
        room = WIDTH - width - GAP if width < 0.65 * WIDTH else WIDTH  # else they go below
        frame = Frame(sentence, self._cards(self._inputs, room, self.results), width)
        frame.results = results
        frame.points = self._counts().points if self._counts and self._budget >= 0 else {}
        for points in frame.points.values():
            for point in points:
                point.is_active = False
        return frame

    def _cards(
        self, tensors: Mapping[str, Stored], width: int, old: Container[str] = ()
    ) -> list[list[Figure]]:
        """Cards with nothing marked. Those of `old` say that the kernel has changed them since."""
        cards = [card_of(name, s, self.scene.palette.of(name)) for name, s in tensors.items()]
        cards = [
            replace(c, caveat=f"{c.caveat} before".strip()) if c.name in old else c for c in cards
        ]
        contents = Contents({n: a for item in tensors.items() for n, a in arrays_of(*item).items()})
        return draw_columns(arrange(cards, contents, width), contents)


class _TooLong(Exception):
    """Ends the run at a nest that is too much work."""
