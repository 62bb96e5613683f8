"""The planner's equations, set for a reader: short, and with the entries that each sum runs over.

sum[j](where(stored(A(i,j)), x(j), 0))     is set as     Σ j∈A (x(j))
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from markupsafe import Markup

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Expr,
    Guard,
    Literal,
    Present,
    Reduce,
    Top,
    is_apply,
    replaced,
)
from sparsenb.planning.absence import Junction, Support, evaluate, leaves, skips_absent, structure
from sparsenb.planning.concretization import temporary_name
from sparsenb.planning.laziness import usual
from sparsenb.planning.plan import Assign, Conversion
from sparsenb.support.operators import OPERATORS
from sparsenb.views.header import formula
from sparsenb.views.scene import Scene
from sparsenb.views.tokens import plan_tokens, spans

_AFTER = Markup('{} <span class="snb-muted">{}</span>')


def equation(assign: Assign | Conversion, scene: Scene) -> Markup:
    if isinstance(assign, Conversion) or isinstance(assign.value, Access):  # a copy
        return spans(plan_tokens(str(assign), scene))
    sign = f"{OPERATORS[assign.combine].spelling if assign.combine else ''}="
    return Markup(" ").join([formula(assign.target, scene), sign, formula(assign.value, scene)])


def shortened(assign: Assign | Conversion, scene: Scene) -> list[Markup]:
    """An equation's usual value, after a line for each reduction that it has more than once."""
    if isinstance(assign, Conversion):
        return [equation(assign, scene)]
    value = usual(assign.value)
    if (
        isinstance(value, Guard)
        and value.only_drops
        and (screened := keeping_to_entries(assign, scene))
    ):
        return [screened]  # such a guard is not printed
    uses = Counter(child for node in value.walk() for child in node.children)
    names, lines, seen = Counter[str](), list[Assign](), dict[Expr, Expr]()

    def short(node: Expr) -> Expr:
        if node not in seen:
            seen[node] = _over_entries(node).map(short)
            if isinstance(node, Reduce) and uses[node] > 1:
                names[name := _name(node)] += 1
                subscripts = tuple(map(Subscript.of, node.indices))
                lines.append(Assign(Access(name + "'" * (names[name] - 1), subscripts), seen[node]))
                seen[node] = lines[-1].target
        return seen[node]

    last = replace(assign, value=short(value))
    return [equation(line, scene) for line in (*lines, last)]


def with_repeats_named(value: Expr) -> Expr:
    """The value, with the plan's name in place of each reduction that it has more than once."""
    uses = Counter(child for node in value.walk() for child in node.children)
    repeated = [node for node, count in uses.items() if count > 1 and isinstance(node, Reduce)]
    names = Counter(map(temporary_name, repeated))
    unique = (node for node in repeated if names[temporary_name(node)] == 1)
    return replaced(value, {node: Access(temporary_name(node)) for node in unique})


def keeping_to_entries(assign: Assign, scene: Scene) -> Markup | None:
    """An equation with the entries that its loops keep to, or None if they can skip nothing."""

    def marked(node: Expr) -> Expr:
        return _over_entries(node).map(marked)

    visited = assign.value.body if isinstance(assign.value, Top) else assign.value
    value, support = marked(assign.value), structure(visited)
    line, free = equation(replace(assign, value=value), scene), set(assign.target.indices)
    if leaves(support) and all(free.issuperset(leaf.indices) for leaf in leaves(support)):
        return _AFTER.format(line, f"for {_membership(assign.target.indices, support)}")
    return None if value == assign.value else line


def _name(node: Reduce) -> str:
    term = node.body.value if isinstance(node.body, Guard) else None
    is_count = node.operator == "add" and isinstance(term, Literal) and term.value == 1
    return "count" if is_count else temporary_name(node)


def _over_entries(node: Expr) -> Expr:
    """A reduction with its indices renamed as `j∈A`, which only a printer can use.

    That says all that a guard on stored entries does, so such a guard is dropped.
    """
    if not isinstance(node, Reduce) or not skips_absent(node):
        return node
    body, support = node.body, structure(node.body)
    if all(set(node.over).isdisjoint(leaf.indices) for leaf in leaves(support)):
        return node
    body = body.map(_unguarded) if is_apply(body, "pair") else _unguarded(body)
    return replace(node, over=(Index(_membership(node.over, support)),), body=body)


def _unguarded(term: Expr) -> Expr:
    return term.value if isinstance(term, Guard) and _tests_patterns(term.condition) else term


def _tests_patterns(condition: Expr) -> bool:
    if is_apply(condition, "or"):
        return all(map(_tests_patterns, condition.children))
    return isinstance(condition, Present) and bool(leaves(structure(condition)))


def _membership(indices: Iterable[Index], support: Support) -> str:
    """Such as `i,j∈A∪B`: the coordinates at which `A` or `B` has an entry."""

    def join(operator: str, parts: list[str]) -> str:
        return f"({('∩' if operator == 'and' else '∪').join(dict.fromkeys(parts))})"

    names = evaluate(support, lambda access: access.name, join)
    listed = ",".join(dict.fromkeys(str(index.whole) for index in indices))
    return f"{listed}∈{names[1:-1] if isinstance(support, Junction) else names}"
