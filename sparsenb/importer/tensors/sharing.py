"""Moves parts of a long formula into temporaries.

MLIR names a value once and uses it often, but the notation writes it out at each use. Twenty
squarings in a row would take a million terms.
"""

from collections import Counter
from collections.abc import Mapping

from sparsenb.importer.tensors.draft import Draft, temporary
from sparsenb.importer.tensors.formulas import Formula, index, presence, substituted

LONGEST = 100  # nodes, which keeps a statement within the notation's limits


def shortened(draft: Draft, formula: Formula, loops: Mapping[str, Formula]) -> Formula:
    """The formula, made no longer than `LONGEST` if that can be done."""
    while formula.length > LONGEST:
        uses = Counter(part for part in formula.walk() if _can_move(part))
        savings = {part: n * (part.length - 1 - len(part.indices)) for part, n in uses.items()}
        best = max(savings, key=lambda part: (uses[part] > 1, savings[part]), default=None)
        if not best:
            break
        formula = substituted(formula, {best: _moved(draft, best, loops)})
    return formula


def _can_move(part: Formula) -> bool:
    """Whether a temporary could hold it, and would be much shorter to read."""
    is_long = part.length <= LONGEST and part.length > 2 * len(part.indices) + 3
    return is_long and part.operator != "read"


def _moved(draft: Draft, part: Formula, loops: Mapping[str, Formula]) -> Formula:
    """Reads a temporary that holds `part`."""
    place = [index(name) for name in part.indices]
    shape = tuple(loops[name] for name in part.indices)
    if (part, shape) not in draft.shared:
        tensor = temporary("shared", part, shape)
        draft.shared[part, shape] = draft.assign(tensor, place, part)
        tensor.presence = shortened(draft, presence(part), loops)
    return draft.shared[part, shape].read(place)
