"""A refused race: the colliding writes, a simulated lost update, and what `auto` does instead."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from markupsafe import Markup

from sparsenb.analysis.independence import Collision
from sparsenb.compiler.compilation import Compilation
from sparsenb.compiler.kernels import Compiler, compiler_for
from sparsenb.execution.explaining import explain
from sparsenb.planning.plan import Conversion
from sparsenb.support.operators import OPERATORS
from sparsenb.views.canvas import Canvas
from sparsenb.views.cells import SIDE, Cell, draw_cell, draw_index, finished, width_for
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.numerals import exact, number
from sparsenb.views.race.writes import (
    LostUpdate,
    Place,
    Update,
    Writes,
    collide,
    find_writes,
    lose_an_update,
    refused_race,
)
from sparsenb.views.samples.windows import window_of
from sparsenb.views.scene import Scene
from sparsenb.views.window_remark import window_remark

_MOST_ROWS = 8


def race_view(scene: Scene, compiler: Compiler, inputs: Mapping[str, Any]) -> Markup | None:
    """None if no loop was refused for a race. It needs the sheets `drawing` and `cells`."""
    if not any(map(refused_race, scene.compilation.parts)):
        return None
    window = window_of(compiler, inputs)
    if (writes := find_writes(window)) is None:
        return None
    collision, updates = writes.collision, writes.updates
    combine = collision.store.attrs["combine"]
    loss = lose_an_update(updates, combine)
    auto = compiler_for(
        compiler.program.source, compiler.formats, replace(compiler.options, strategy="auto")
    )
    return render(
        "race.html",
        index=writes.index.name,
        is_partial=writes.budget < 0,
        tensor=collision.tensor,
        remark=window_remark(window),
        loss=loss,
        element=loss and _element(collision, loss.place),
        figure=loss and _writes_figure(writes, loss, scene.palette.of(collision.tensor)),
        colliding=sum(_is_shared(each) for each in updates.values()),
        written=len(updates),
        spelling=OPERATORS[combine].spelling,
        show=exact if loss and number(loss.wrong) == number(loss.right) else number,
        remedy=_remedy(explain(auto, inputs)),
    )


def _is_shared(updates: list[Update]) -> bool:
    return any(collide(*pair) for pair in pairwise(updates))


def _element(collision: Collision, place: Place) -> str:
    return f"{collision.tensor}[{', '.join(map(str, place))}]"


def _remedy(auto: Compilation) -> str:
    """What `auto` does, in its own words."""
    for part in auto.parts:
        if (decision := refused_race(part)) and decision.outcome == "parallel":
            return f"It runs the loop in parallel all the same. {decision.reason}"
    copies = [s.reason for plan in auto.plans for s in plan.steps if isinstance(s, Conversion)]
    order = f"It takes the loops in the order {', '.join(f'`{i}`' for i in auto.loop_order)}"
    for loop in (loop for loop in auto.loops if loop.kind.startswith("parallel")):
        shared = f"{order}, and gives the threads to `{', '.join(loop.indices)}`."
        return " ".join([*copies, shared, loop.reason])
    return " ".join([*copies, f"{order}, and keeps them on one thread."])


def _writes_figure(writes: Writes, loss: LostUpdate, colour: str) -> Figure:
    """One run of the loop: a column for each iteration, and a row for each element."""
    collision, updates = writes.collision, writes.updates
    first, second = loss.updates[loss.lost : loss.lost + 2]
    terms: dict[Place, dict[int, list[Any]]] = {}
    for place, each in sorted(updates.items()):
        for update in (u for u in each if u.run == first.run and u.iteration >= 0):
            terms.setdefault(place, {}).setdefault(update.iteration, []).append(update.term)
    rows = sorted(sorted(terms, key=lambda place: place != loss.place)[:_MOST_ROWS])
    columns = sorted({iteration for place in rows for iteration in terms[place]})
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
            canvas.text(-8, y + SIDE / 2, _element(collision, place), "snb-mono snb-hue snb-end")
            for across, at in sorted(enumerate(columns), key=lambda c: c[1] in terms[place]):
                cell = (
                    Cell(texts[place, at], "snb-entry")
                    if at in terms[place]
                    else Cell(style="snb-void")
                )
                draw_cell(canvas, across * width, y, width, cell)
            if count > 1:
                note = f"{count} writers"
                canvas.text(
                    len(columns) * width + 8, y + SIDE / 2, note, "snb-small snb-hue snb-bad"
                )
        for at in (first.iteration, second.iteration):
            cell = Cell(texts[loss.place, at], "snb-held snb-bad")
            draw_cell(canvas, columns.index(at) * width, rows.index(loss.place) * SIDE, width, cell)
    canvas.lines([((split, -34), (split, len(rows) * SIDE + 4))], "snb-wire snb-dashed")
    canvas.text(split - 6, -26, "thread 0", "snb-small snb-end")
    canvas.text(split + 6, -26, "thread 1", "snb-small")
    return finished(canvas, "The terms that each iteration adds to each element")
