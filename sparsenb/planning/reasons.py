"""Says what the planner chose for a nest, beyond the order of its loops."""

from collections.abc import Iterator

from sparsenb.notation.printing import show
from sparsenb.notation.tree import Apply, Reduce
from sparsenb.planning.plan import Nest
from sparsenb.support.decisions import Decision


def explain_nest(nest: Nest) -> Iterator[Decision]:
    yield from _hoisted(nest)
    for name in sorted(nest.unordered):
        reason = (
            f"`{name}` is read as it comes: each entry only adds its own term, so it need not be "
            "sorted or free of duplicates."
        )
        yield Decision("reading", name, "unordered", reason)


def _hoisted(nest: Nest) -> Iterator[Decision]:
    """Explains each product of a sum and a factor that does not take part in it."""
    for node in nest.expression.walk():
        if isinstance(node, Apply) and node.operator == "mul":
            factor, total = node.arguments
            if isinstance(total, Reduce) and factor.accesses:
                over = ", ".join(map(str, total.over))
                reason = f"`{show(factor)}` multiplies the sum over {over} once, not term by term."
                yield Decision("hoisting", nest.name, "outside the sum", reason)
