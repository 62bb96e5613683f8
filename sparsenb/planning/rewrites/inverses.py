"""Runs a computed subscript backwards, from a coordinate to the indices that give it.

Loops must sometimes reach the coordinate first. A sparse result is built row by row, so a scatter
needs the terms of each row. A sparse row lists its columns, so a gather needs the picks of each.

    M(label(i), j) = A(i,j)         for all r, for all i with label(i) == r:     M(r,j) += A(i,j)
    Z(i,q) = A(i, pick(q))          for all i, s, for all q with pick(q) == s:   Z(i,q) = A(i,s)

The *inverse* of an index array is a sparse temporary, which a counting sort makes. It is the
one-hot matrix that one would build by hand. A subscript such as `i * len(k) + k` is just solved.
"""

from dataclasses import replace
from functools import reduce

from sparsenb.notation.digits import Undoing, digits
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Computed,
    Expr,
    Present,
    Reduce,
    reduced_indices,
    replaced,
)
from sparsenb.notation.types import alike, apply, coordinate_of, integer, literal
from sparsenb.planning.absence import absence, same
from sparsenb.planning.concretization import passing
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.plan import Path
from sparsenb.planning.scatters import scatter_goal
from sparsenb.storage.formats import coordinate_format

_BY_ROWS = (
    "Collect each row's terms",
    "The subscript is run backwards, so each row of the result finds its own terms and no two "
    "threads collide.",
)
_BY_ENTRIES = (
    "Follow the entries",
    "The subscript is run backwards, so each stored entry finds who picks it, and nothing is "
    "searched for.",
)


def inverse_forms(goal: Goal, copies: Copies) -> list[Goal]:
    """The goal, and its forms in which subscripts are run backwards."""
    if not goal.value.computed and not goal.target.computed:
        return [goal]
    forms = dict.fromkeys([goal, _gathered_by_entries(goal, copies)])
    return list(forms | dict.fromkeys(_scattered_by_rows(form, copies) for form in forms))


def _scattered_by_rows(goal: Goal, copies: Copies) -> Goal:
    """The goal of a sparse scatter with ordinary indices on all levels but the last."""
    target, value = goal.target, goal.value
    rows = [s.computed for _, s in target.levels[:-1] if s.computed]
    listed = [computed for computed in rows if not _is_solved(computed)]
    plain = {subscript.plain for subscript in target.subscripts}
    is_transposition = any(plain.issuperset(computed.indices) for computed in listed)
    if not target.is_sparse or not rows or listed[1:] or is_transposition:
        return goal
    assert goal.combine
    if listed and _are_triplets(goal, listed[0]):
        return goal
    tests, needs = _inverted(rows, copies)
    by_rows = _with_indices_for(rows, target)
    over = tuple(index for index in target.indices if index not in by_rows.indices)
    if isinstance(value, Reduce) and value.operator == goal.combine:
        over, value = over + value.over, value.body
    value = _where(tests, value, goal.combine, over)
    needs, leading = goal.needs + needs, _row_loops(target)
    return goal.rewritten(value, *_BY_ROWS, target=by_rows, needs=needs, leading=leading)


def _is_solved(computed: Computed) -> bool:
    """Whether a subscript needs no inverse. Its range must then be checked before the loops run."""
    return bool(digits(computed.value)) and all(access.weak for access in computed.accesses)


def _are_triplets(goal: Goal, row: Computed) -> bool:
    """Whether a matrix sums one term for each value of its row's subscript, as it does from COO.

    A counting sort of the terms themselves is then no longer than that of the inverse.
    """
    indices = {*goal.target.indices, *reduced_indices(goal.value)}
    is_matrix = len(goal.target.subscripts) == 2
    return goal.combine == "add" and is_matrix and indices == set(row.indices)


def _row_loops(target: Access) -> Path:
    """The loops down to a row's own terms: the levels' indices, and then those that give them."""
    rows = [subscript for _, subscript in target.levels[:-1]]
    givers = (index for subscript in rows for index in subscript.indices)
    return tuple(dict.fromkeys([*(subscript.spanned for subscript in rows), *givers]))


def _gathered_by_entries(goal: Goal, copies: Copies) -> Goal:
    """The goal with each sparse operand that would be searched read from a gathered copy."""
    needs, copied = list(goal.needs), dict[Expr, Expr]()
    for access in (node for node in goal.value.walk() if isinstance(node, Access)):
        if not (searched := _searched(access)):
            continue
        tests, inverses = _inverted(searched, copies)
        over = tuple(computed.index for computed in searched)
        entries = _where(tests, _with_indices_for(searched, access), "add", over)
        if _is_only_copied(access, goal):
            needs += inverses
            return goal.rewritten(entries, *_BY_ENTRIES, needs=tuple(needs), is_disjoint=True)
        copied[access] = copy = _gathered(access, copies)
        needs.append(replace(copies.goal(copy, entries), needs=inverses, is_disjoint=True))
    return goal.rewritten(replaced(goal.value, copied), *_BY_ENTRIES, needs=tuple(needs))


def _is_only_copied(access: Access, goal: Goal) -> bool:
    """Whether the goal's result is to have just the access's entries."""
    is_alike = goal.target.is_sparse and same(absence(access).fill, goal.target.format.fill)
    return is_alike and access == goal.value and not goal.combine and not goal.keeps


def _searched(access: Access) -> list[Computed]:
    """The subscripts that would be searched for in every row, whatever entries that row has."""
    used = [index for subscript in access.subscripts for index in subscript.indices]
    lower = (s.computed for level, s in access.levels[1:] if level.is_sparse and s.computed)
    return [c for c in lower if c.indices and all(used.count(index) == 1 for index in c.indices)]


def _gathered(access: Access, copies: Copies) -> Access:
    """A temporary that has an entry wherever the access has one."""
    indices = dict.fromkeys(index for _, subscript in access.levels for index in subscript.indices)
    copy = copies.listing(access.name, *indices, of=access)
    format = replace(copy.format, fill=access.format.fill)
    return replace(access, name=copy.name, subscripts=copy.subscripts, format=format)


def _with_indices_for(chosen: list[Computed], access: Access) -> Access:
    subscripts = (Subscript.of(s.spanned) if s.computed in chosen else s for s in access.subscripts)
    return replace(access, subscripts=tuple(subscripts))


def _where(tests: list[Expr], term: Expr, operator: str, over: tuple[Index, ...]) -> Expr:
    """The reduction of those terms that are present and pass the tests."""
    terms = passing(tests, term, operator)
    return Reduce(operator, over, terms, dtype=term.dtype, span=term.span) if over else terms


def _inverted(subscripts: list[Computed], copies: Copies) -> tuple[list[Expr], tuple[Goal, ...]]:
    """The tests that each subscript equals its own index, and the inverses that those read."""
    tests, needs = list[Expr](), list[Goal]()
    for computed in subscripts:
        if _is_solved(computed):
            place: Expr = coordinate_of(computed.index)
            for index, steps in digits(computed.value).items():
                tests.append(apply("eq", coordinate_of(index), reduce(_undone, steps, place)))
        else:
            needs.append(_inverse(computed, copies))
            tests.append(Present(needs[-1].target.spanning))
    return tests, tuple(needs)


def _inverse(computed: Computed, copies: Copies) -> Goal:
    """The goal that lists, for each value of a subscript, the indices that give it."""
    arrays = [access.name for access in computed.accesses if access.subscripts]
    inverse = copies.listing("inverse", computed.index, *computed.indices, of=computed)
    inverse = copies.renamed(inverse, "inverse", arrays[0]) if arrays else inverse
    levels = inverse.format.levels
    format = coordinate_format(range(len(levels)), dense_first=not levels[0].is_sparse)
    subscripts = Subscript(computed=computed), *inverse.subscripts[1:]
    target = replace(inverse, subscripts=subscripts, format=format, span=computed.span)
    goal = scatter_goal(target, "or", literal(True, inverse.dtype), copies)
    return replace(goal, leading=computed.indices)


def _undone(place: Expr, step: Undoing) -> Expr:
    operator, operand = step
    if operator != "exact":
        return alike(operator, place, operand)
    divides = apply("eq", alike("mod", place, operand), integer(0))
    return apply("select", divides, alike("floordiv", place, operand), integer(-1))
