"""Cuts a small window out of large inputs, for views that follow every step of a kernel.

A window is a smaller problem of its own: some coordinates of each input, numbered from 0, with
everything that the input holds at them. Nothing is masked or made up.

The first rows and columns of a large sparse matrix are often empty, so an axis keeps coordinates
at which there are entries, in whole blocks. Where neighbours matter, as in `x(i+1)`, or a
coordinate is a value, as in `i > j`, it keeps a contiguous range instead. An index array brings
along the coordinates that it selects. Only where it cannot are its values changed.
"""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsenb.compiler.kernels import Compiler
from sparsenb.execution.binding import Variables, bind
from sparsenb.execution.executor import Executor
from sparsenb.execution.operands.taking import canonical
from sparsenb.execution.subscripts import check_subscripts
from sparsenb.notation.sizes import Use, span_of
from sparsenb.notation.subscript import Index
from sparsenb.samples.index_arrays import Ranges, Root, fit_subscripts, folded, followed, selections
from sparsenb.samples.shapes import Shapes, ShapeSolver
from sparsenb.samples.slicing import Labels, colliding_rows, meetings, part_of
from sparsenb.storage.stored import Stored
from sparsenb.storage.walking import path_to, run_of, walk, whole_coordinates
from sparsenb.support.decisions import in_words

_MOST_WHOLE = {0: 1, 1: 24, 2: 12, 3: 6}  # by rank, the longest side that needs no window


@dataclass(frozen=True)
class Window:
    """A small problem that is cut from the inputs.

    `kept` has, for each input that was cut, the original coordinates along each dimension. `shrunk`
    has the new shapes of the results whose declared shapes were cut, and `unsorted` the inputs for
    which a sorted copy stands. If `moves_values`, the kernel uses a coordinate as a value, and that
    coordinate has been renumbered. `scatters` has the original coordinates for each scatter's
    target and index, and `altered` the index arrays that select other elements than they did.
    """

    compiler: Compiler
    variables: Variables
    kept: dict[str, list[Labels]] = field(default_factory=dict)
    shrunk: Shapes = field(default_factory=dict)
    unsorted: Sequence[str] = ()
    moves_values: bool = False
    scatters: dict[tuple[str, Index], Labels] = field(default_factory=dict)
    altered: Sequence[str] = ()

    @property
    def is_cut(self) -> bool:
        return bool(self.kept or self.shrunk or self.scatters)


def window_of(compiler: Compiler, inputs: Mapping[str, Any]) -> Window:
    """The inputs themselves if they are small, and otherwise a part of them that has entries."""
    program = compiler.program
    variables = bind(program, inputs)
    given = variables.stored
    stored = variables.stored = {name: canonical(name, s) for name, s in given.items()}
    unsorted = [name for name in stored if _was_sorted(given[name], stored[name])]
    shapes = {name: operand.shape for name, operand in stored.items()}
    declared = [s for d in program.declarations.values() if (s := d.shape_for(variables.integers))]
    if program.computes_subscripts:
        check_subscripts(Executor(compiler).plan(variables, {})[0], stored, every=True)
        declared += [(size,) for sizes in variables.reached.values() for size in sizes.values()]
    if all(max(s, default=0) <= _MOST_WHOLE.get(len(s), 4) for s in (*shapes.values(), *declared)):
        return Window(compiler, variables, unsorted=unsorted)
    # The solver takes block sizes from declarations, and these operands may have had none.
    formats = {n: replace(program.declaration(n), format=s.format) for n, s in stored.items()}
    whole = replace(program, declarations=program.declarations | formats)
    solver = ShapeSolver(whole, shapes, variables.integers)
    attempts: list[Window] = []

    def cut(ranges: Ranges) -> Variables:
        attempts.append(_cut(Window(compiler, variables, unsorted=unsorted), solver, ranges))
        return attempts[-1].variables

    fit_subscripts(solver, cut)
    return attempts[-1]


def _cut(whole: Window, solver: ShapeSolver, ranges: Ranges) -> Window:
    """A part of the inputs that has the solver's sizes, and index arrays within their `ranges`."""
    program, stored = whole.compiler.program, whole.variables.stored
    sparse = [name for name, s in stored.items() if s.format.is_sparse and s.values.size]
    for may_move in (False, True):
        chooser = WindowChooser(solver, stored, may_move)
        is_cut = (n for n, s in stored.items() if solver.shape(solver.first[n]) != s.shape)
        kept = {name: chooser.labels(name) for name in is_cut}
        parts = stored | {name: part_of(stored[name], kept[name]) for name in kept}
        if all(parts[name].values.size for name in sparse):
            break
    altered = []
    for name in sorted((ranges.keys() & stored.keys()) - whole.variables.integers.keys()):
        values, is_true = _renumbered(parts[name].values, name, chooser, ranges[name])
        parts[name] = replace(parts[name], values=values)
        altered += [name] * (not is_true)
    assigned = (statement.target.name for statement in program.statements)
    results = {name: solver.shape(solver.seen[-1][name]) for name in assigned}
    declared = {name: program.declaration(name).shape_for(solver.integers) for name in results}
    shrunk = {name: shape for name, shape in results.items() if declared[name] not in (None, shape)}
    scatters = {
        (sizer.statement.target.name, index): chooser.kept(solver.sets[number, index])
        for number, sizer in enumerate(solver.sizers)
        for index in (sizer.indices if sizer.scattered else ())
    }
    variables = replace(whole.variables, stored=parts, reached={})
    facts = kept, shrunk, whole.unsorted, chooser.moves_values, scatters, altered
    return Window(_resized(whole.compiler, shrunk), variables, *facts)


def _renumbered(
    values: np.ndarray, name: str, chooser: WindowChooser, allowed: range
) -> tuple[np.ndarray, bool]:
    """An index array's values in the window, and whether they still select what they did."""
    along = [chooser.kept(s.root) for s in selections(chooser.solver) if s.array == name]
    if along and along.count(along[0]) == len(along) and np.isin(values, along[0]).all():
        return np.searchsorted(along[0], values).astype(values.dtype), True
    return folded(values, allowed[: min(map(len, along), default=len(allowed))]), False


def _was_sorted(given: Stored, stored: Stored) -> bool:
    """Whether `canonical` had to sort the operand, which it does in a copy."""
    return bool(stored.values.size) and not np.may_share_memory(given.values, stored.values)


def _resized(compiler: Compiler, shapes: Shapes) -> Compiler:
    """The same plans and code, with other declared shapes."""
    program, smaller = compiler.program, copy.copy(compiler)
    declarations = {
        n: replace(program.declaration(n), shape=s, sizes=None) for n, s in shapes.items()
    }
    smaller.program = replace(program, declarations=program.declarations | declarations)
    return smaller


def window_remark(window: Window, is_renumbered: bool = True) -> str:
    """Says which part of the inputs a window shows. It is empty if that is all of them."""
    parts = [f"`{name}[{'; '.join(map(_ranges, axes))}]`" for name, axes in window.kept.items()]
    parts += [f"`{name}` cut to {'×'.join(map(str, s))}" for name, s in window.shrunk.items()]
    sentences = []
    if parts:
        sentences.append(f"The data is large, so this is a window of it: {in_words(parts)}.")
    axes = [*(axis for own in window.kept.values() for axis in own), *window.scatters.values()]
    if is_renumbered and any(len(axis) and axis[-1] >= len(axis) for axis in axes):
        also = ", also where the kernel uses them as values" * window.moves_values
        sentences.append(f"Its coordinates are renumbered from 0{also}.")
    if window.altered:
        names = in_words(f"`{name}`" for name in window.altered)
        sentences.append(f"The values of {names} are changed, to stay inside it.")
    if window.unsorted:
        names = in_words(f"`{name}`" for name in window.unsorted)
        sentences.append(f"In place of {names}, it shows a sorted copy, with repeats added up.")
    return " ".join(sentences)


def _ranges(coordinates: Labels) -> str:
    if isinstance(coordinates, range):
        runs = [(coordinates[0], coordinates[-1])] if coordinates else []
    else:
        present = set(coordinates)
        starts = (at for at in coordinates if at - 1 not in present)
        runs = list(zip(starts, (at for at in coordinates if at + 1 not in present)))
    return ", ".join(f"{a}" if a == b else f"{a}–{b}" for a, b in runs) or "none"


# Choosing the coordinates

_MOST_TRIED = 64  # coordinates of an axis, or entries of a tensor
_MEETINGS = 3
_MOST_WALKED = 2**16  # entries, or values of a subscript


class WindowChooser:
    """Chooses the coordinates that a window keeps, in whole blocks, which are in `chosen`.

    A root in `starts` keeps the range from there, and `chosen` has what the loops reach of it.
    Ranges start at 0, and so keep their numbers, unless they `may_move` to where the entries are.
    """

    def __init__(self, solver: ShapeSolver, stored: Mapping[str, Stored], may_move: bool) -> None:
        sparse = {n: s for n, s in stored.items() if s.format.is_sparse and s.values.size}
        self.solver = solver
        self.sizes = solver.sizes
        self.blocks = {root: solver.multiples.get(root, 1) for root in self.sizes}
        self.chosen: dict[Root, set[int]] = {root: set() for root in self.sizes}
        self.affine = [
            (number, use)
            for number, sizer in enumerate(solver.sizers)
            for use in (*sizer.uses, *sizer.padded)
            if use not in sizer.exact and not use.subscript.computed
        ]
        self.valued = {
            solver.sets[number, index]
            for number, sizer in enumerate(solver.sizers)
            for node in sizer.coordinates
            for index in node.indices
        }
        indices = {root for number, use in self.affine for root, _ in self._terms(number, use)}
        axes = {self._axis(number, use) for number, use in self.affine}
        in_place = {*solver.fixed, *(() if may_move else self.valued)}
        self.starts = dict.fromkeys(indices | axes | in_place, 0)
        if may_move:
            self._move_ranges(sparse)
        for root in indices | in_place:
            self._reach(root, range(min(self.sizes[root], _MOST_TRIED)))
        for number, use in self.affine:
            self._reach(self._axis(number, use), self._values_of(number, use))
        blocked = (root for root, size in self.blocks.items() if size > 1)
        self.chosen |= followed(solver, stored, {*self.starts, *blocked})
        self._choose(sparse)

    def labels(self, name: str) -> list[Labels]:
        """The coordinates that an input keeps along each dimension."""
        return [self.kept(root) for root in self._roots(name)]

    @property
    def moves_values(self) -> bool:
        """Whether an index that is used as a value gets other numbers."""
        return any(self.kept(r)[-1] >= self.sizes[r] for r in self.valued if self.sizes[r])

    def kept(self, root: Root) -> Labels:
        if root in self.starts:
            return range(self.starts[root], self.starts[root] + self.sizes[root])
        size = self.blocks[root]
        return [block * size + at for block in sorted(self.chosen[root]) for at in range(size)]

    def _roots(self, name: str) -> list[Root]:
        return [self.solver.sets[axis] for axis in self.solver.first[name]]

    def _axis(self, number: int, use: Use) -> Root:
        return self.solver.sets[self.solver.seen[number][use.access.name][use.axis]]

    def _terms(self, number: int, use: Use) -> list[tuple[Root, int]]:
        return [(self.solver.sets[number, index], step) for index, step in use.subscript.terms]

    def _values_of(self, number: int, use: Use) -> Iterator[int]:
        """The first values that a subscript takes within the window."""
        first, _ = span_of(use.subscript, self.solver.integers, {})
        moves = (
            range(0, step * min(self.sizes[root], _MOST_TRIED), step)
            for root, step in self._terms(number, use)
        )
        offsets = itertools.islice(itertools.product(*moves), _MOST_WALKED)
        return (first + sum(each) for each in offsets)

    def _reach(self, root: Root, offsets: Iterable[int]) -> None:
        inside = (self.starts[root] + at for at in offsets if 0 <= at < self.sizes[root])
        self.chosen[root].update(at // self.blocks[root] for at in inside)

    def _move_ranges(self, sparse: Mapping[str, Stored]) -> None:
        """Slides each index so that it meets an entry, and each axis along with its subscript."""
        moved: dict[Root, int] = {}
        for name, stored in sparse.items():
            for axis, at in enumerate(_place_of(stored, 0)):
                self._slide_to(name, axis, at, moved)
        for number, use in self.affine:
            start = sum(step * moved.get(root, 0) for root, step in self._terms(number, use))
            moved.setdefault(self._axis(number, use), start)
        for root in moved.keys() & self.starts.keys():
            self.starts[root] = self._within_limits(root, moved[root])

    def _slide_to(self, name: str, axis: int, at: int, moved: dict[Root, int]) -> None:
        for number, use in self.affine:
            terms = self._terms(number, use)
            rising = [(r, step) for r, step in terms if step > 0 and r not in self.solver.fixed]
            if (use.access.name, use.axis) == (name, axis) and rising:
                (root, step), first = rising[0], span_of(use.subscript, self.solver.integers, {})[0]
                moved.setdefault(root, self._within_limits(root, (at - first) // step - 1))
                return
        moved.setdefault(root := self._roots(name)[axis], self._within_limits(root, at - 1))

    def _within_limits(self, root: Root, start: int) -> int:
        if root in self.solver.limits:
            start = min(start, self.solver.limits[root] - self.sizes[root])
        return max(start, 0) // self.blocks[root] * self.blocks[root]

    def _add(self, root: Root, coordinates: Iterable[int], most: int = 1) -> None:
        """Keeps the blocks of the first `most` new coordinates, as far as there is room."""
        chosen, block = self.chosen[root], self.blocks[root]
        new = (int(at) // block for at in coordinates if at // block not in chosen)
        room = 0 if root in self.starts else self.sizes[root] // block - len(chosen)
        for each in itertools.islice(new, min(most, room)):
            chosen.add(each)

    def _choose(self, sparse: Mapping[str, Stored]) -> None:
        """First gives each row an entry, then more while there is room, then fills up with any."""
        met = list(self._meetings(sparse))
        anchors = [
            list(zip(self._roots(name), place))
            for name, stored in sparse.items()
            for place in self._anchors(name, stored)
        ]
        for root, at in itertools.chain(*met[:1], *anchors[:2], *met[1:], *anchors[2:]):
            self._add(root, [at])
        leading = {name: _leading_keys(stored) for name, stored in sparse.items()}
        for is_greedy in [False] * 8 + [True] * 3:
            for name, stored in sparse.items():
                self._grow(name, stored, leading[name], is_greedy)
        for root, size in self.sizes.items():
            self._add(root, itertools.count(step=self.blocks[root]), size)

    def _meetings(self, sparse: Mapping[str, Stored]) -> Iterator[list[tuple[Root, int]]]:
        """For each statement, a few coordinates at which its sparse operands have entries."""
        for number, sizer in enumerate(self.solver.sizers):
            accesses = [
                (sparse[access.name], [subscript.indices[0] for subscript in access.subscripts])
                for access in sizer.statement.expression.accesses
                if access.name in sparse and all(s.plain for s in access.subscripts)
            ]
            if len(accesses) > 1 or any(len(set(each)) < len(each) for _, each in accesses):
                roots = {i: self.solver.sets[number, i] for _, each in accesses for i in each}
                table = meetings(accesses, {i: self.blocks[root] for i, root in roots.items()})
                for row in zip(*(column[:_MEETINGS].tolist() for column in table.values())):
                    yield [(roots[i], at * self.blocks[roots[i]]) for i, at in zip(table, row)]

    def _anchors(self, name: str, stored: Stored) -> list[tuple[int, ...]]:
        """The entries to start from. There are none if a range decides which entries are read."""
        roots = self._roots(name)
        last, each = _last_listed(stored)
        places = [_place_of(stored, at * each) for at in colliding_rows(last) or [0]]

        def is_reached(root: Root, at: int) -> bool:
            return root not in self.starts or at // self.blocks[root] in self.chosen[root]

        return [place for place in places if all(map(is_reached, roots, place))]

    def _grow(self, name: str, stored: Stored, leading: list[list[int]], is_greedy: bool) -> None:
        """Walks the chosen part of a tensor, and takes one more coordinate where it ends."""
        roots = self._roots(name)

        def choose(depth: int, segment: np.ndarray | range) -> list[int]:
            level = stored.format.levels[depth]
            if level.modulus:
                return list(map(int, segment[:1]))  # a block is kept whole
            root, keys = roots[level.dimension], list(map(int, segment[:_MOST_TRIED]))
            if isinstance(segment, range):
                self._add(root, (key * level.divisor for key in leading[depth] + keys))
            elif is_greedy or not depth or not self._meets(segment, root, level.divisor):
                self._add(root, (key * level.divisor for key in keys))
            return self._keys(root, level.divisor)

        for _ in itertools.islice(walk(stored, choose), _MOST_WALKED):
            pass

    def _meets(self, segment: np.ndarray, root: Root, divisor: int) -> bool:
        runs = (run_of(segment, key) for key in self._keys(root, divisor))
        return any(start < end for start, end in runs)

    def _keys(self, root: Root, divisor: int) -> list[int]:
        """The first of the chosen coordinates, as a level with this divisor lists them."""
        each = self.blocks[root] // divisor
        keys = (range(block * each, (block + 1) * each) for block in sorted(self.chosen[root]))
        return list(itertools.islice(itertools.chain(*keys), _MOST_TRIED))


def _place_of(stored: Stored, position: int) -> tuple[int, ...]:
    return whole_coordinates(stored, [key for _, key in path_to(stored, position)])


def _last_listed(stored: Stored) -> tuple[np.ndarray, int]:
    """The last sparse level's coordinates, and how many values lie under each."""
    last = next(listed for listed in reversed(stored.coordinates) if listed is not None)
    return last, stored.values.size // len(last)


def _leading_keys(stored: Stored) -> list[list[int]]:
    """For each level, the keys that lead to the first entries. A dense one has many others."""
    last, each = _last_listed(stored)
    paths = [path_to(stored, at * each) for at in range(min(len(last), _MOST_TRIED))]
    return [[key for _, key in level] for level in zip(*paths)]
