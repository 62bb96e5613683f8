"""The record of what the compiler chose, and why."""

from collections.abc import Iterable

from sparsenb.support.records import record


@record
class Decision:
    """One choice or refusal of the planner or of a pass.

    `topic` is the question asked: "parallel" (the loop's kind), "threads" (how a parallel loop
    really runs), "vector", "order", "conversion", "temporary", "merge", "result" and so on.
    `subject` is a loop's `LoopLabel`, or the name of a tensor or an index. `reason` is one plain
    sentence, and `evidence` is whatever a view needs to draw it.
    """

    topic: str
    subject: object
    outcome: str
    reason: str
    evidence: object = None


def in_words(items: Iterable[str], conjunction: str = "and") -> str:
    """Lists items in a sentence, as in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last
