"""The loop of each lattice point, to show right under the lattice while the point is hovered over.

The whole nest stands beside the lattice too, but with many points it is longer than a screen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from sparsenb.views import links
from sparsenb.views.loops.boxes import Box, Boxes, Code
from sparsenb.views.scene import Lattice
from sparsenb.views.tokens import spans

_MOST_IN_SIGHT = 3  # loops; a nest of so few needs no excerpt


@dataclass(frozen=True)
class PointLoop:
    """A loop's first line and its cases. `key` links it to its point."""

    key: str
    kind: str
    head: Markup
    cases: list[str]


def point_loops(lattice: Lattice, boxes: Boxes) -> list[PointLoop]:
    """The first loop of each point, if the points have loops of their own."""
    found: dict[str, PointLoop] = {}
    keys = {links.source(key): key for key in map(lattice.key, lattice.points)}
    for box in _walk(boxes.items):
        for key in filter(None, map(keys.get, box.head.classes.split())):
            cases = [item.case for item in box.body if isinstance(item, Code) and item.case]
            found.setdefault(key, PointLoop(key, box.note.kind, spans(box.head.tokens), cases))
    return list(found.values()) if len(found) > _MOST_IN_SIGHT else []


def _walk(items: Sequence[Box | Code]) -> Iterator[Box]:
    for item in items:
        if isinstance(item, Box):
            yield item
            yield from _walk(item.body)
