"""Shows the data race that kept a loop sequential.

It finds the writes that would collide, simulates a lost update, and says what `auto` does instead.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from markupsafe import Markup

from sparsenb.analysis.independence import Collision, independence
from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.compiler.kernels import CompiledNest, Compiler, compiler_for
from sparsenb.execution.explaining import explain
from sparsenb.ir.core import Op, Value
from sparsenb.ir.interpreter.running import Environment, interpret
from sparsenb.notation.tree import Access
from sparsenb.samples.windows import Window, window_of, window_remark
from sparsenb.support.decisions import Decision
from sparsenb.support.operators import OPERATORS
from sparsenb.transforms.parallel.strategies import is_refused_race
from sparsenb.views.canvas import Canvas
from sparsenb.views.cells import SIDE, VOID, Cell, cells_figure, draw_cell, draw_index, width_for
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.numerals import Place, element_name, exact, number, operation
from sparsenb.views.running import MOST_OPERATIONS, BoundedObserver, run_until
from sparsenb.views.scene import Scene


@dataclass(frozen=True)
class Update:
    """`element combine= term`, in one `iteration` of one `run` of the loop."""

    run: int
    iteration: int
    before: Any
    term: Any
    after: Any


@dataclass(frozen=True)
class LostUpdate:
    """A race between two `racing` updates of an element, on threads 0 and 1.

    The thread `loser` stores first. `stores` has what each stores. After the `later` updates the
    element is `wrong`, where it should be `right`.
    """

    place: Place
    racing: tuple[Update, Update]
    loser: int
    stores: list[Any]
    later: int
    wrong: Any
    right: Any

    @property
    def shows(self) -> bool:
        return not np.array_equal(self.wrong, self.right, equal_nan=True)


def refused_race(part: Part) -> Decision | None:
    """The first loop that the strategy wanted in parallel, whose iterations share an element."""
    for decision in part.decisions:
        collision = decision.evidence
        is_wanted = is_refused_race(decision) or decision.outcome == "parallel"
        is_update = isinstance(collision, Collision) and collision.store.attrs.get("combine")
        if is_update and is_wanted:
            return decision
    return None


def find_writes(window: Window) -> Writes | None:
    """Runs the nests up to the first with a refused race, and interprets that one."""
    if not (reached := run_until(refused_race, window.compiler, window.variables, rehearse=True)):
        return None
    compiled, arguments = reached
    writes = _nest_writes(compiled)
    interpret([compiled.part.sequential], *arguments, observer=writes)
    if compiled.nest.places and not window.altered:
        _restore_numbers(writes, compiled.nest.target, window)
    return writes


def _restore_numbers(writes: Writes, target: Access, window: Window) -> None:
    """Gives a scatter's iterations and elements the numbers that they have in the user's data."""
    own = {str(index): at for (name, index), at in window.scatters.items() if name == target.name}
    names = [writes.index.name, *(str(subscript.spanned) for _, subscript in target.levels)]
    if not own.keys() >= set(names):
        return
    iterations, *axes = (own[name] for name in names)
    renumbered, writes.updates, writes.is_renumbered = writes.updates, {}, False
    for place, updates in renumbered.items():
        writes.updates[tuple(axis[at] for axis, at in zip(axes, place))] = [
            replace(u, iteration=iterations[u.iteration]) if u.iteration >= 0 else u
            for u in updates
        ]


def _nest_writes(compiled: CompiledNest) -> Writes:
    function, decision = compiled.part.sequential, refused_race(compiled.part)
    assert decision
    loop = next(op for op in function.walk() if op.label is decision.subject)
    collision, body = independence(loop).collisions[0], loop.blocks[0]
    values = [*body.arguments, *(result for op in body.ops for result in op.results)]
    # A loop over a list of entries may meet one coordinate again, so positions tell them apart.
    index, array = collision.index, collision.store.operands[1]
    name = values[0].name if index in compiled.nest.target.indices else str(index)
    variable = next((value for value in values if value.name == name), values[0])
    stores = [op for op in function.walk() if op.attrs.get("combine") and op.operands[1] is array]
    return Writes(loop, variable, stores, collision.store.attrs["combine"], collision.tensor)


class Writes(BoundedObserver):
    """An observer that lists, by element, the `updates` that some `stores` make to one array.

    Each is `element combine= term`. `index` tells the loop's iterations apart.
    """

    def __init__(
        self, loop: Op, index: Value, stores: Sequence[Op], combine: str, tensor: str
    ) -> None:
        self.loop, self.index, self.combine, self.tensor = loop, index, combine, tensor
        self.stores, self.array = set(stores), stores[0].operands[1]
        self.inside, self.budget = set(loop.walk()), MOST_OPERATIONS
        self.updates: dict[Place, list[Update]] = defaultdict(list)
        self.run, self.loaded, self.is_renumbered = 0, index, True

    def observe(self, op: Op, environment: Environment) -> None:
        if op is self.loop and not environment.entered:
            self.run += 1
        elif op.name == "load" and op.operands[0] is self.array:
            self.loaded = op.result
        elif op in self.stores:
            value, _, *subscripts = op.operands
            # A complex minimum takes several operations, but its result can stand for its term.
            sides = value.op.operands if value.op and value.op.name != "select" else []
            term = next((side for side in sides if side is not self.loaded), value)
            iteration = int(environment.get(self.index, -1)) if op in self.inside else -1
            numbers = (environment[each] for each in (self.loaded, term, value))
            place = tuple(int(environment[subscript]) for subscript in subscripts)
            self.updates[place].append(Update(self.run, iteration, *numbers))


def collide(first: Update, second: Update) -> bool:
    """Whether two updates of an element come from different iterations of one run of the loop."""
    is_inside = min(first.iteration, second.iteration) >= 0
    return is_inside and first.run == second.run and first.iteration != second.iteration


def lose_an_update(updates: dict[Place, list[Update]], combine: str) -> LostUpdate | None:
    """Simulates a lost update: the first that changes the result, or else the first of all."""
    fold, found = OPERATORS[combine].fold, None
    for place, each in sorted(updates.items()):
        for at, pair in enumerate(pairwise(each)):
            for loser in (0, 1) if collide(*pair) else ():
                stores = [fold(pair[0].before, update.term) for update in pair]
                later = [update.term for update in each[at + 2 :]]
                wrong = reduce(fold, later, stores[1 - loser])
                loss = LostUpdate(place, pair, loser, stores, len(later), wrong, each[-1].after)
                if loss.shows:
                    return loss
                found = found or loss
    return found


# The view

_MOST_ROWS, _MOST_COLUMNS = 8, 12


def race_view(scene: Scene, compiler: Compiler, inputs: Mapping[str, Any]) -> Markup | None:
    """Draws the first loop that was refused for a race, or returns None if there is none."""
    if not any(map(refused_race, scene.compilation.parts)):
        return None
    window = window_of(compiler, inputs)
    if (writes := find_writes(window)) is None:
        return None
    auto = compiler_for(
        compiler.program.source, compiler.formats, replace(compiler.options, strategy="auto")
    )
    remedy = _remedy(explain(auto, inputs))
    remark = window_remark(window, writes.is_renumbered)
    return lost_update_view(scene, writes, remark, "`auto`", remedy)


def lost_update_view(scene: Scene, writes: Writes, remark: str, who: str, remedy: str) -> Markup:
    """Draws the updates and one that is lost. `remedy` says what `who` does about it."""
    loss = lose_an_update(writes.updates, writes.combine)
    is_subtle = loss and loss.shows and number(loss.wrong) == number(loss.right)
    return render(
        "race.html",
        index=writes.index.name,
        is_partial=writes.budget < 0,
        tensor=writes.tensor,
        remark=remark,
        loss=loss,
        element=loss and element_name(writes.tensor, loss.place),
        figure=loss and _writes_figure(writes, loss, scene.palette.of(writes.tensor)),
        colliding=sum(_is_shared(each) for each in writes.updates.values()),
        written=len(writes.updates),
        combined=partial(operation, OPERATORS[writes.combine].spelling),
        show=exact if is_subtle else number,
        who=who,
        remedy=remedy,
    )


def _is_shared(updates: list[Update]) -> bool:
    return any(collide(*pair) for pair in pairwise(updates))


def _remedy(auto: Compilation) -> str:
    """Says how `auto` avoids the race."""
    for part in auto.parts:
        if (decision := refused_race(part)) and decision.outcome == "parallel":
            return f"It runs the loop in parallel all the same. {decision.reason}"
    copies = [conversion.reason for conversion in Scene(auto).conversions]
    order = f"It takes the loops in the order {', '.join(f'`{i}`' for i in auto.loop_order)}"
    for loop in (loop for loop in auto.loops if loop.kind.startswith("parallel")):
        shared = f"{order}, and gives the threads to `{', '.join(loop.indices)}`."
        return " ".join([*copies, shared, loop.reason])
    return " ".join([*copies, f"{order}, and keeps them on one thread."])


def _writes_figure(writes: Writes, loss: LostUpdate, colour: str) -> Figure:
    """One run of the loop: a column for each iteration, and a row for each element."""
    first, second = loss.racing
    terms: dict[Place, dict[int, list[Any]]] = {}
    for place, each in sorted(writes.updates.items()):
        for update in (u for u in each if u.run == first.run and u.iteration >= 0):
            terms.setdefault(place, {}).setdefault(update.iteration, []).append(update.term)
    rows = sorted(sorted(terms, key=lambda place: place != loss.place)[:_MOST_ROWS])
    racing, every = (first.iteration, second.iteration), {at for p in rows for at in terms[p]}
    columns = sorted(sorted(every, key=lambda at: (at not in racing, at))[:_MOST_COLUMNS])
    texts = {
        (place, at): number(each[0]) + "…" * bool(each[1:])
        for place in rows
        for at, each in terms[place].items()
    }
    canvas, width = Canvas(), width_for([*texts.values(), "000"])
    index, split = writes.index.name, columns.index(second.iteration) * width
    with canvas.group(colour):
        draw_index(canvas, -8, -8, f"{index} =", "snb-end")
        for across, at in enumerate(columns):
            draw_index(canvas, (across + 0.5) * width, -8, str(at))
        for down, place in sorted(enumerate(rows), key=lambda row: row[1] == loss.place):
            y, count = down * SIDE, len(terms[place])
            canvas.text(
                -8, y + SIDE / 2, element_name(writes.tensor, place), "snb-mono snb-hue snb-end"
            )
            for across, at in sorted(enumerate(columns), key=lambda c: c[1] in terms[place]):
                cell = Cell(texts[place, at], "snb-entry") if at in terms[place] else VOID
                draw_cell(canvas, across * width, y, width, cell)
            if count > 1:
                note = f"{count} writers"
                canvas.text(
                    len(columns) * width + 8, y + SIDE / 2, note, "snb-small snb-hue snb-bad"
                )
        for at in racing:
            cell = Cell(texts[loss.place, at], "snb-held snb-bad")
            draw_cell(canvas, columns.index(at) * width, rows.index(loss.place) * SIDE, width, cell)
    canvas.lines([((split, -34), (split, len(rows) * SIDE + 4))], "snb-wire snb-dashed")
    canvas.text(split - 6, -26, "thread 0", "snb-small snb-end")
    canvas.text(split + 6, -26, "thread 1", "snb-small")
    return cells_figure(canvas, "The terms that each iteration adds to each element")
