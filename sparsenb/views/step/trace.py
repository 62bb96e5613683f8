"""A whole run of a kernel, as numbered frames."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from markupsafe import Markup

from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.execution.executor import Execution, Executor, natively
from sparsenb.execution.steps import Compute, Convert, RunStep
from sparsenb.ir.interpreter.running import interpret
from sparsenb.planning.plan import Nest
from sparsenb.storage.stored import Stored
from sparsenb.support.decisions import in_words
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.samples.windows import window_of
from sparsenb.views.scene import Scene
from sparsenb.views.step.cards import arrays_of, card_of
from sparsenb.views.step.frames import Frame, NestFrames
from sparsenb.views.step.layout import GAP, WIDTH, arrange, draw_columns
from sparsenb.views.step.recorder import Recorder
from sparsenb.views.step.script import Script
from sparsenb.views.step.state import Contents
from sparsenb.views.storage.picture import tensor_figure
from sparsenb.views.window_remark import window_remark

_BUDGET = 40_000  # operations that are interpreted, at most; machine code runs the rest
_MOST_ITERATIONS = 2**22  # of a nest that machine code finishes. Huge blocks can pass it.
_RESULT_WIDTH = 540


class Trace:
    """`len(trace)` frames. `results` are the kernel's, on the window if the data needed one.

    There are none if even the window is too much work. Its HTML needs the sheets `drawing`,
    `cells` and `step`.
    """

    def __init__(self, scene: Scene, compiler: Compiler, inputs: Mapping[str, Any]) -> None:
        self.scene = scene
        self.window = window = window_of(compiler, inputs)
        self.results: dict[str, Stored] = {}
        self._inputs = {name: s for name, s in window.variables.stored.items() if s.shape}
        self._frames: list[Callable[[], Frame]] = []
        self._budget = _BUDGET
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
        """How many the nest's innermost loops would have, if no operand were sparse."""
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
        sentence = f"Done. This is the result {names}{' for the window' * self.window.is_cut}."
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
