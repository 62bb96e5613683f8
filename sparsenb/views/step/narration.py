"""One sentence on what a line has just done."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sparsenb.ir.listing import Line
from sparsenb.ir.pseudocode.printer import Fold
from sparsenb.support.decisions import in_words
from sparsenb.views.numerals import exact
from sparsenb.views.step.recorder import Event, Touch

_MOST_NAMED = 4


def narrate(step: Event, line: Line | Fold, replaced: Mapping[str, Any]) -> str:
    """It has every digit, and the values that were `replaced`, so that a reader can check it."""
    if isinstance(line, Fold):
        return f"Housekeeping ({line.summary})."
    reads = f"reads {_listed(map(_element, step.reads))}" if step.reads else ""
    was = {name: f" (was `{exact(value)}`)" for name, value in replaced.items()}
    effects = [f"`{n} = {exact(value)}`{was.get(n, '')}" for n, (value, _) in step.sets.items()]
    is_loop = bool(line.op and line.op.name in ("for", "parallel"))
    verb = "starts the iteration" if is_loop else "sets"
    parts = [
        reads,
        f"{verb} {_listed(effects)}" if effects else "",
        f"writes {_listed(map(_element, step.writes))}" if step.writes else "",
        f"makes {_listed(f'`{name}`' for name in step.arrays)}" if step.arrays else "",
        _outcome(step, line, is_loop),
    ]
    sentence = ", then ".join(filter(None, parts)) or "runs this line"
    return f"{sentence[0].upper()}{sentence[1:]}.{_widening(step)}"


def _widening(step: Event) -> str:
    """Explains the digits that appear when an f32, such as 0.3, goes into an f64."""
    made = [*(value for value, _ in step.sets.values()), *(value for *_, value in step.writes)]
    if not any(isinstance(value, np.float64) for value in made):
        return ""
    narrow = (value for *_, value in step.reads if isinstance(value, np.float32))
    pairs = ((exact(value), exact(float(value))) for value in narrow)
    told = [f"`{short}` is `{full}`" for short, full in pairs if short != full]
    return f" As an f64, {_listed(told)}." if told else ""


def _outcome(step: Event, line: Line, is_loop: bool) -> str:
    if step.holds is None:
        return ""
    if is_loop:
        return "skips the loop, whose range is empty"
    if line.op and line.op.name == "if":
        return f"the test {'holds' if step.holds else 'fails'}"
    return "goes on with the loop" if step.holds else "leaves the loop"


def _element(touch: Touch) -> str:
    name, place, value = touch
    return f"`{name}[{', '.join(map(str, place))}] = {exact(value)}`"


def _listed(items: Iterable[str]) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    return in_words(names)
