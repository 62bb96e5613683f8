"""Draws a tree of partial results, and below it the steps to the named result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsenb.support.operators import OPERATORS
from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.reduce.partial_results import Step, Tree
from sparsenb.views.tokens import CHARACTER_WIDTH

_RISE, _HEIGHT = 46, 22
_MOST_STEPS = 5
_TICKS = "snb-small snb-muted snb-middle"


def tree_figure(tree: Tree) -> Figure:
    """Each leaf is a share of the iterations, as a thread or a lane would have."""
    canvas, levels = Canvas(), tree.levels
    labels = [f"#{s.start + 1}–{s.stop}" if s[1:] else f"#{s.stop}" for s in tree.shares]
    spacing = max(map(_width, (*map(spelled, tree.partials), *(label[1:] for label in labels)))) + 6
    xs, y = [number * spacing for number in range(len(labels))], 0.0
    for x, label, value in zip(xs, labels, levels[0]):
        canvas.text(x, -22, label, _TICKS)
        _node(canvas, x, y, spelled(value), "snb-node")
    for level in levels[1:]:
        pairs, y = [xs[n : n + 2] for n in range(0, len(xs), 2)], y + _RISE
        xs = [sum(pair) / len(pair) for pair in pairs]
        for x, pair, value in zip(xs, pairs, level):
            _wires(canvas, pair, x, y)
            if pair[1:]:
                sign = OPERATORS[tree.kind].spelling
                canvas.text(x, y - 26, sign, "snb-mono snb-middle snb-hue snb-reduce")
            _node(canvas, x, y, spelled(value), "snb-cell snb-reduce")
    (x,) = xs
    for action, note, value in _actions(tree.steps):
        y += _RISE
        _wires(canvas, xs, x, y)
        words = [(action, "snb-hue snb-reduce"), (f"  {note}" * bool(note), "snb-muted")]
        canvas.text(x + 8, y - _RISE / 2, words, "snb-mono snb-pre")
        _node(canvas, x, y, spelled(value), "snb-cell snb-reduce")
    name = tree.name if tree.is_whole else f"{tree.name}, so far"
    canvas.text(x, y + 24, name, "snb-mono snb-keyword snb-middle")
    return canvas.figure(f"A tree of partial results for {tree.name}")


def _actions(steps: Sequence[Step]) -> list[tuple[str, str, Any]]:
    """Many steps, as for a complex product, are drawn as one."""
    if len(steps) > _MOST_STEPS:
        return [("…", f"{len(steps)} more operations", steps[-1].result)]
    return [(_action(step), step.note, step.result) for step in steps]


def _action(step: Step) -> str:
    """Such as "3 * (-2)" or "max(-1, 0)"."""
    operands = list(map(spelled, step.operands))
    operator = OPERATORS.get(step.name)
    if step.name == "select":
        return f"chosen by {operands[0]}"
    if step.name == "cast":
        return f"{step.result.dtype}({operands[0]})"
    if operator is None or operator.spelling.isidentifier():
        return f"{operator.spelling if operator else step.name}({', '.join(operands)})"
    terms = [f"({text})" if text[0] == "-" or text[-1] == "j" else text for text in operands]
    return f" {operator.spelling} ".join(terms) if terms[1:] else operator.spelling + terms[0]


def _wires(canvas: Canvas, sources: Sequence[float], x: float, y: float) -> None:
    top, bottom = y - _RISE + _HEIGHT / 2, y - _HEIGHT / 2
    canvas.lines([((source, top), (x, bottom)) for source in sources], "snb-wire")


def _width(text: str) -> float:
    return max(32, len(text) * CHARACTER_WIDTH + 10)


def _node(canvas: Canvas, x: float, y: float, text: str, classes: str) -> None:
    canvas.box(x - _width(text) / 2, y - _HEIGHT / 2, _width(text), _HEIGHT, classes)
    canvas.text(x, y, text, "snb-mono snb-middle snb-partial")


def spelled(value: Any) -> str:
    """Six digits, or all those before the point."""
    if isinstance(value, np.floating) and 1e6 <= abs(float(value)) < 1e15:
        return f"{value:.0f}"
    return f"{value:.6g}" if isinstance(value, np.inexact) else str(value)
