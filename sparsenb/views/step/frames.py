"""The frames of one nest: its code, its variables, its lattice points and its tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from markupsafe import Markup

from sparsenb.ir.pseudocode.printer import Fold
from sparsenb.notation.printing import show
from sparsenb.planning.lattice import lattice_of
from sparsenb.planning.plan import Nest
from sparsenb.storage.stored import Stored
from sparsenb.support.caching import cached_property
from sparsenb.support.errors import SparseError
from sparsenb.views.cells import width_for
from sparsenb.views.figure import Figure
from sparsenb.views.numerals import exact, number
from sparsenb.views.scene import Scene
from sparsenb.views.step.cards import Array, Card, arrays_of, card_of, transposition
from sparsenb.views.step.layout import BESIDE_CODE, Column, arrange, draw_columns
from sparsenb.views.step.narration import narrate
from sparsenb.views.step.points import Point
from sparsenb.views.step.recorder import Recorder
from sparsenb.views.step.state import State, steps_of
from sparsenb.views.tokens import code_tokens, spans

_MOST_LINES, _MOST_COLUMNS, _MOST_POINTS = 13, 48, 15
_CHARACTER, _GUTTER, _LEAST_WIDTH = 6.7, 30, 240  # of the code, in pixels


@dataclass
class Count:
    """How often the loops over an index have been at one point so far."""

    label: str
    times: int
    is_active: bool


@dataclass
class Frame:
    """The `columns` of cards stand beside the code or the `results`, which are `width` wide.

    `code` has each line's text, its indentation, and whether it is the current one. `variables`
    has each one's name, its short and its full spelling, and whether it has just been set.
    """

    narration: str
    columns: list[list[Figure]]
    width: int = 0
    code: list[tuple[Markup, int, bool]] = field(default_factory=list)
    rows: int = 0
    variables: list[tuple[str, str, str, bool]] = field(default_factory=list)
    points: dict[str, list[Count]] = field(default_factory=dict)
    results: list[Figure] = field(default_factory=list)


class NestFrames:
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
        return arrange(self.cards, state, BESIDE_CODE)

    @cached_property
    def mentioned(self) -> set[str]:
        lines = (line for line in self.script.lines if not line.chore)
        return {word for line in lines for word, _ in code_tokens(line.code, self.scene)}

    @cached_property
    def points(self) -> dict[str, dict[Point, str]]:
        """For each index, the labels of its lattice's points and of the others that it met."""
        found: dict[str, dict[Point, str]] = {}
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
            found.setdefault(index, {}).update({(index, p): _label(index, p) for p in lattice})
        met = dict.fromkeys(step.point for step in self.steps if step.point)
        for index, present in met:
            is_idle = index in known and not any(p <= set(present) for p in known[index])
            label = _label(index, present) + " skipped" * is_idle
            found.setdefault(index, {}).setdefault((index, present), label)
        return {index: points for index, points in found.items() if any(i == index for i, _ in met)}

    def _counts(self, state: State, index: str) -> Iterator[Count]:
        active = state.active.get(index, (None,))[0]
        for place, (point, label) in enumerate(self.points[index].items()):
            if place < _MOST_POINTS or point == active:
                yield Count(label, state.counts[point], point == active)

    @cached_property
    def cards(self) -> list[Card]:
        """The operands, then what the nest makes, without the arrays that only chores use."""
        colour, cursors = self.scene.palette.of, self.recorder.cursors
        cards = [card_of(n, stored, colour(n), cursors) for n, stored in self.tensors.items()]
        seen = (step for step in self.steps if not self.script.lines[step.line].chore)
        used = {name for step in seen for name, _, _ in (*step.reads, *step.writes)}
        returned = set(map(self.script.names.get, self.script.function.entry.terminator.operands))
        groups: dict[str, list[Array]] = {}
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

    def _array(self, name: str) -> Array:
        """An array that the nest makes. Spare room at its end is not drawn."""
        shape = self.recorder.arrays[name].shape
        touches = [t for step in self.steps for t in (*step.reads, *step.writes) if t[0] == name]
        starts = [step.arrays[name] for step in self.steps if name in step.arrays]
        is_result = name == self.nest.name and not self.nest.target.is_sparse
        if len(shape) == 1 and not is_result and (starts[-1] is None or "." not in name):
            shape = (1 + max((place[0] for _, place, _ in touches), default=-1),)
        width = width_for(map(number, {value for _, _, value in touches}))
        return Array(name, shape, width, self.recorder.cursors.get(name, ()))


def _short(value: Any) -> str:
    return exact(value) if isinstance(value, np.bool_) else number(value)


def _rows(text: str) -> int:
    """About how many a line takes, once it has been wrapped."""
    return 1 + max(0, -(-(len(text) - _MOST_COLUMNS) // (_MOST_COLUMNS - 16)))


def _label(index: str, present: tuple[str, ...]) -> str:
    names = [access.partition("(")[0] for access in present]
    unique = names if len(set(names)) == len(names) else present
    return "{" + ", ".join(unique) + "}" if present else f"every {index}"
