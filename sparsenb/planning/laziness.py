"""Finds what a plan needs only for the rare side of a lazy choice, so that it can be put off.

A rewrite that may lose digits checks each element, and computes a doubtful one again. That can
take temporaries of its own, which most calls never read. They are formed *on demand*: the nest
gets a blank in place of each, and stops if it comes to a branch that would read one.
"""

from collections.abc import Collection, Iterable, Sequence

from sparsenb.notation.tree import Access, Apply, Expr, Reduce, is_apply, remembered
from sparsenb.planning.absence import absence
from sparsenb.planning.plan import (
    Assign,
    Conversion,
    Nest,
    Plan,
    Step,
    Where,
    assignment_of,
    parts_of,
    walk,
)
from sparsenb.support.operators import PLACES


@remembered
def usual(node: Expr) -> Expr:
    """An expression without the rare branches of its checks, and the tests for them."""
    return usual(node.children[2]) if _is_check(node) else node.map(usual)


def _is_check(node: Expr) -> bool:
    """Whether it is a lazy choice, other than an `argmax`'s look at its absent entries."""
    is_lazy = isinstance(node, Apply) and node.is_lazy
    return is_lazy and not any(is_apply(part, *PLACES) for part in node.children[1].children)


def rare_nodes(plan: Plan) -> set[Plan]:
    """The parts of a plan that run only for the rare branch of a check."""
    lazy = (node for node in walk(plan) if isinstance(node, Where) and node.only_if)
    rare = [where for where in lazy if assignment_of(where.producer).combine != "run"]
    return nodes_of(where.producer for where in rare).union(rare)


def nodes_of(plans: Iterable[Plan]) -> set[Plan]:
    """Every node of some plans, with the assignments that share another's loops."""
    nodes = {node for plan in plans for node in walk(plan)}
    return nodes.union(*(node.also for node in nodes if isinstance(node, Assign)))


@remembered
def always_read(node: Expr) -> frozenset[str]:
    """The tensors that an expression reads when no lazy choice takes its rare side.

    A choice that can be absent counts as eager, since both of its sides steer the loops.
    """
    if isinstance(node, Access):
        return frozenset(access.name for access in node.accesses)
    is_lazy = isinstance(node, Apply) and node.is_lazy and absence(node.children[2]).fill is None
    return frozenset().union(*map(always_read, node.children[::2] if is_lazy else node.children))


def rarely_read(nest: Nest) -> frozenset[str]:
    """The operands that a nest reads only on the rare side of a lazy choice."""
    return frozenset(nest.operands).difference(*map(always_read, nest.expressions))


def put_off(steps: Collection[Step], demanded: Collection[str] = ()) -> set[Step]:
    """The steps that need not run for the sake of the last, or of those that are `demanded`."""
    backwards = list(steps)[::-1]
    needed, idle = {*demanded, *(step.name for step in backwards[:1])}, set()
    for step in backwards:
        if step.name not in needed:
            idle.add(step)
        elif isinstance(step, Conversion):
            needed.add(step.source)
        else:
            needed |= step.operands.keys() - rarely_read(step)
    return idle


def only_for_checks(steps: Sequence[Step]) -> set[Plan]:
    """The assignments whose values only the tests and rare sides of lazy choices read."""
    *_, last = nests = [step for step in steps if isinstance(step, Nest)]
    read: set[Expr | str] = {target.name for target in (last.target, *last.others)}
    unread = {assign: made for nest in nests for assign, made in _products(nest)}
    while needed := [assign for assign, made in unread.items() if made in read]:
        for assign in needed:
            del unread[assign]
            read.update(_usual_parts(assign.value))
    return set(unread)


def _products(nest: Nest) -> list[tuple[Assign, Expr | str]]:
    """Each assignment of a nest, with the reduction or else the tensor's name that it makes."""
    wheres = (node for node in walk(nest) if isinstance(node, Where) and not node.is_copied_out)
    held = {t: part for w in wheres if w.holds for t, part in zip(w.totals, parts_of(w.holds))}
    parts = (part for node in walk(nest) if isinstance(node, Assign) for part in node.parts)
    return [(part, held.get(part.target, part.target.name)) for part in parts]


@remembered
def _usual_parts(node: Expr) -> frozenset[Expr | str]:
    """The outermost reductions and the tensors that make up an expression's usual value."""
    if isinstance(node, Access | Reduce):
        return frozenset([node.name if isinstance(node, Access) else node])
    children = node.children[2:] if _is_check(node) else node.children
    return frozenset().union(*map(_usual_parts, children))
