"""One tensor: its pattern beside its level arrays.

Every position of every level has a key for hovering. A cell lights its own, and is lit by those
above and below it in the tree of levels.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sparsenb.storage.faults import trimmed
from sparsenb.storage.stored import Stored, path_to, whole_coordinates
from sparsenb.views import links
from sparsenb.views.canvas import Canvas
from sparsenb.views.cells import SIDE, VOID, Cell, cell_of, draw_cell, finished, width_for
from sparsenb.views.figure import Figure
from sparsenb.views.header import describe
from sparsenb.views.numerals import exact
from sparsenb.views.storage.arrays import cell_width, draw_ends, draw_whole, level_arrays
from sparsenb.views.storage.patterns import MOST_CELLS, Place, draw_bins, draw_cells, fits

_TOP = 34  # of the pattern, below the title
_WIDTH = 690  # what a notebook has room for in a window of 900 pixels
_LABELS = 58  # the room for the arrays' names
_MOST_WHOLE = 128  # elements of an array; a longer one shows its ends, unless its tensor is small
_MOST_LINKED = 96

Node = tuple[int, int]  # a level's depth, and a position in it


@dataclass(frozen=True)
class Cuts:
    """A parallel loop's chunks, as the coordinates along `dimension` at which they start."""

    dimension: int
    starts: Sequence[int]


def draw_title(canvas: Canvas, name: str, words: str) -> None:
    tokens = [(name, "snb-hue snb-name"), ("\u2002" * bool(name) + words, "snb-muted")]
    canvas.text(0, 6, tokens, "snb-small")


def tensor_figure(
    stored: Stored,
    name: str = "",
    colour: str = "snb-t0",
    cuts: Cuts | None = None,
    width: int = _WIDTH,
) -> Figure:
    """The arrays wrap at `width`. They must be in range, but may be unsorted and have repeats."""
    canvas = Canvas()
    with canvas.group(colour):
        draw_title(canvas, name, describe(stored))
        if stored.shape:
            _Picture(canvas, stored, name, width).draw(cuts)
        else:
            cell = cell_of(stored.values.flat[0], "snb-entry")
            draw_cell(canvas, 0, 20, width_for([cell.text]), cell)
    return finished(canvas, f"{name} {describe(stored)}".strip())


class _Picture:
    """`places` has the positions of the values at each place, if the tensor is small."""

    def __init__(self, canvas: Canvas, stored: Stored, name: str, width: int) -> None:
        self.canvas = canvas
        self.stored = stored
        self.name = name
        self.width = width
        self.values = stored.values.reshape(-1)
        self.entries = stored if stored.canonical else trimmed(stored, canonical=False)
        self.is_small = fits(stored.shape) and self.values.size <= MOST_CELLS
        self.places: dict[Place, list[int]] = defaultdict(list)
        self.relatives: dict[Node, dict[Node, None]] = defaultdict(dict)
        for position in range(self.entries.values.size * self.is_small):
            self._enter(position)

    def _enter(self, position: int) -> None:
        path = path_to(self.stored, position)
        self.places[whole_coordinates(self.stored, [key for _, key in path])].append(position)
        nodes = [(depth, at) for depth, (at, _) in enumerate(path)]
        for node in nodes if self.stored.format.is_sparse and position < _MOST_LINKED else ():
            self.relatives[node].update(dict.fromkeys(nodes))

    def draw(self, cuts: Cuts | None) -> None:
        stored, right, bottom, caption = self.stored, 0.0, _TOP - 24.0, ""
        width = width_for(self._entry(place).text for place in self.places)
        has_cells = self.is_small and fits(stored.shape, width)
        has_cells &= bool(stored.shape[1:]) or stored.values.size * width <= self.width
        if has_cells:
            right, bottom = draw_cells(
                self.canvas, _TOP, stored.shape, self._entry, width, self.width
            )
        elif stored.format.is_sparse:
            right, bottom, caption = draw_bins(self.canvas, _TOP, self.entries)
        if cuts and right and len(stored.shape) < 3:
            right, bottom = self._draw_cuts(cuts, right, bottom)
        if stored.format.is_sparse or not has_cells:
            is_beside = 0 < right < 0.4 * self.width
            x, y = (right + 12 + _LABELS, _TOP) if is_beside else (_LABELS, bottom + 24)
            bottom = max(bottom, self._draw_arrays(x, y))
        if caption:
            self.canvas.text(0, bottom + 14, caption, "snb-small snb-muted")

    def _draw_cuts(self, cuts: Cuts, right: float, bottom: float) -> tuple[float, float]:
        """Alternating bars beside the rows, or below the columns."""
        size = self.stored.shape[cuts.dimension]
        is_rows = cuts.dimension + 1 < len(self.stored.shape)
        first, last = (_TOP, bottom) if is_rows else (0, right)
        edges = [first + (last - first) * at / max(size, 1) for at in (*cuts.starts, size)]
        for chunk, (start, end) in enumerate(zip(edges, edges[1:])):
            length, middle = max(end - start - 2, 1), (start + end) / 2
            box = (
                (right + 5, start + 1, 4, length) if is_rows else (start + 1, bottom + 5, length, 4)
            )
            x, y, width, height = box
            self.canvas.box(x, y, width, height, "snb-solid snb-parallel", radius=1)
            if length >= 9:
                place = (right + 19, middle) if is_rows else (middle, bottom + 17)
                self.canvas.text(*place, str(chunk), "snb-tick snb-small snb-middle")
        return (right + 22, bottom) if is_rows else (right, bottom + 22)

    def _draw_arrays(self, x: float, y: float) -> float:
        room = self.width - x
        for label, depth, array in level_arrays(self.stored):
            self.canvas.text(x - 8, y + SIDE / 2, label, "snb-mono snb-hue snb-end")
            cell_at = partial(self._cell, label, depth, array)
            if self.is_small or len(array) <= _MOST_WHOLE:
                cells = [cell_at(at) for at in range(len(array))]
                bottom = draw_whole(self.canvas, x, y, cells, self._aligned(array, room), room)
            else:
                bottom = draw_ends(self.canvas, x, y, array, cell_at, room)
            y = bottom + 22
        return bottom

    def _aligned(self, array: np.ndarray, room: float) -> int:
        """A cell width that puts each coordinate above its value, if they fit on a line."""
        alike = [a for a in self.stored.arrays if a.shape == array.shape == self.values.shape]
        shared = max(map(cell_width, [array, *alike]))
        return shared if shared * len(array) <= room else cell_width(array)

    def _cell(self, label: str, depth: int, array: np.ndarray, at: int) -> Cell:
        if not label.startswith("pos"):
            style = "snb-entry" if label == "values" else "snb-slot"
            return cell_of(array[at], style, self._links(depth, at))
        # A position starts one parent's segment, and ends that of the parent before.
        ending = self.relatives.get((depth - 1, at - 1), ())
        follows = links.follower(*(self._key(node) for node in ending if node[0] >= depth - 1))
        return cell_of(array[at], "snb-slot", f"{self._links(depth - 1, at)} {follows}".strip())

    def _entry(self, place: Place) -> Cell:
        """A cell of the pattern. Where a coordinate is repeated, it has the sum of the values."""
        if not (positions := self.places.get(place)):
            return VOID
        depth, terms = len(self.stored.format.levels) - 1, self.values[positions]
        linked = " ".join(filter(None, (self._links(depth, at) for at in positions)))
        if len(terms) == 1:
            return cell_of(terms[0], "snb-entry", linked)
        with np.errstate(all="ignore"):
            total = np.cumsum(terms, dtype=terms.dtype)[-1]
        cell = cell_of(total, "snb-entry snb-summed", linked)
        return replace(cell, tooltip=f"{' + '.join(map(exact, terms))} = {exact(total)}")

    def _links(self, depth: int, at: int) -> str:
        if (depth, at) not in self.relatives:
            return ""
        others = (self._key(node) for node in self.relatives[depth, at] if node != (depth, at))
        return f"{links.source(self._key((depth, at)))} {links.follower(*others)}".strip()

    def _key(self, node: Node) -> str:
        return links.key("stored", self.name, node)
