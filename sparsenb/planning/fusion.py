"""Loop fusion: loops over the same data become one, which reads it once.

    for all i                                     for all i
      s(i) = sum[j](A(i,j))                         s(i) = sum_j
    for all i                           =>          q(i) = sum_j'
      q(i) = sum[k](A(i,k) * A(i,k))                where
                                                      for all j
                                                        sum_j += A(i,j)
                                                        sum_j' += A(i,j) * A(i,j)

*Siblings* are reductions in one nest. *Neighbours* are statements in a row, whose results are
dense vectors or scalars. A later one that reads `s(i)` is given the value that is stored there.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Expr,
    Extent,
    Reduce,
    replaced,
    substitute,
)
from sparsenb.notation.types import alike, as_if, cast
from sparsenb.planning.absence import structure
from sparsenb.planning.editing import changed, mapped, swapped
from sparsenb.planning.inlining import is_too_long
from sparsenb.planning.plan import (
    Assign,
    Forall,
    Nest,
    Plan,
    Sequence,
    Where,
    assignment_of,
    parts_of,
    signature,
    together,
    value_of,
    walk,
)

_MOST_SIBLINGS = 32  # reductions in a nest. Each pair of them is compared.
_MOST_TOGETHER = 8  # assignments in one loop, whose totals should all stay in registers


def with_siblings_fused(nest: Nest) -> Nest:
    """The nest, with one loop for each set of reductions that run over the same entries."""
    body = nest.body
    if not 2 <= len(_numbers(body)) <= _MOST_SIBLINGS:
        return nest
    fusions = (_siblings(body, *pair, nest.sizes.partial) for pair in _pairs(body))
    fused = next(filter(None, fusions), None)
    return with_siblings_fused(replace(nest, body=fused)) if fused else nest


def _numbers(plan: Plan) -> list[Where]:
    return [node for node in walk(plan) if _is_number(node) and isinstance(node, Where)]


def _is_number(plan: Plan) -> bool:
    return isinstance(plan, Where) and bool(plan.holds) and not plan.temporary.subscripts


def _chain(plan: Plan) -> tuple[list[Where], Plan]:
    """The numbers that are computed first, in order, and the plan that then reads them."""
    chain = []
    while isinstance(plan, Where) and _is_number(plan):
        chain.append(plan)
        plan = plan.consumer
    return chain, plan


def _chained(chain: Iterable[Where], plan: Plan) -> Plan:
    for where in reversed(list(chain)):
        plan = replace(where, consumer=plan)
    return plan


def _pairs(plan: Plan) -> Iterator[tuple[Where, Where]]:
    """Each two numbers of one place, of which the second needs none from the first one on."""
    for first in _numbers(plan):
        passed = set[Expr]()
        for second in _chain(first)[0]:
            assert second.holds
            needs_none = passed.isdisjoint(second.holds.walk())
            if second is not first and needs_none and not (first.only_if or second.only_if):
                yield first, second
            passed.update(parts_of(second.holds))


def _siblings(plan: Plan, first: Where, second: Where, partial: frozenset[Index]) -> Plan | None:
    """The plan with two numbers in one loop, if they have the same loops and sparse operands."""
    assert first.holds and second.holds
    (mine, *others), (theirs, *more) = _reductions(first.holds), _reductions(second.holds)
    over = mine.over
    if len(theirs.over) != len(over) or len(others + more) + 2 > _MOST_TOGETHER:
        return None
    by = _subscripts(dict(zip(theirs.over, over)))
    renamed: dict[Expr, Expr] = {old: substitute(old, by) for old in (theirs, *more)}
    if theirs.over != over and not _can_rename(plan, theirs, over, partial):
        return None
    if not _have_same_entries(
        value_of(first.producer), substitute(value_of(second.producer), by), over
    ):
        return None
    loop = _zipped(first.producer, mapped(second.producer, by))
    if loop is None:
        return None
    chain, rest = _chain(first.consumer)
    consumer = _chained((where for where in chain if where is not second), rest)
    fused = Where(consumer, loop, together(mine, *others, *renamed.values()))
    return changed(swapped(plan, first, fused), lambda node: replaced(node, renamed))


def _reductions(holds: Expr) -> list[Reduce]:
    return [part for part in parts_of(holds) if isinstance(part, Reduce)]


def _can_rename(
    plan: Plan, node: Reduce, new: tuple[Index, ...], partial: frozenset[Index]
) -> bool:
    """Whether a reduction can take these indices: no loop over one is around it, or inside it."""
    pairs = [(old, index) for old, index in zip(node.over, new) if old != index]
    if any(i in partial or i.block_size for pair in pairs for i in pair):
        return False
    taken = {index for _, index in pairs}
    loops = (loop for loop in walk(plan) if isinstance(loop, Forall) and loop.index in taken)
    is_inside = any(node in value_of(loop).walk() for loop in loops)
    if sum(node in parts_of(where.holds) for where in _numbers(plan) if where.holds) > 1:
        return False
    return not is_inside and not any(taken.intersection(part.indices) for part in node.walk())


def _have_same_entries(one: Expr, other: Expr, over: tuple[Index, ...]) -> bool:
    """Whether loops over these indices visit the same places for both, and share an operand."""

    def moving(value: Expr) -> set[Access]:
        return {access for access in value.accesses if set(over).intersection(access.indices)}

    if structure(one) != structure(other) or any(a.is_sparse for a in moving(one) ^ moving(other)):
        return False
    shared = moving(one) & moving(other)
    return any({s.plain for s in access.subscripts}.issuperset(over) for access in shared)


def _zipped(one: Plan, other: Plan) -> Plan | None:
    """One set of loops for two plans that have the same loops, with both their assignments."""
    (before, one), (after, other) = _chain(one), _chain(other)
    known = {part for where in before if where.holds for part in parts_of(where.holds)}
    if any(where.only_if for where in (*before, *after) if before and after):
        return None  # what one of them needs only sometimes, the other may need always
    chain = before + [w for w in after if w.holds and not known.issuperset(parts_of(w.holds))]
    if isinstance(one, Assign) and isinstance(other, Assign):
        *also, last = _named_apart([*one.parts, *other.parts])
        return _chained(chain, replace(last, also=tuple(also)))
    if isinstance(one, Forall) and isinstance(other, Forall) and _range(one) == _range(other):
        body = _zipped(one.body, other.body)
        return body and _chained(chain, replace(one, body=body))
    return None


def _named_apart(assignments: list[Assign]) -> list[Assign]:
    """The assignments one by one, with a prime on each total whose name an earlier one has."""
    done: dict[str, Assign] = {}
    for each in assignments:
        name = each.target.name
        while name in done:
            name += "'"
        done[name] = Assign(replace(each.target, name=name), each.value, each.combine)
    return list(done.values())


def _range(loop: Forall) -> object:
    return signature(replace(loop, body=Sequence(())))


def fused_neighbours(first: Nest, second: Nest) -> tuple[Nest, dict[Index, Index]] | None:
    """One nest for two that follow each other, and the index that each of its new ones stands for.

    None unless their outermost loops run over the same data, and can safely be one.
    """
    if not (_may_join(first) and _may_join(second)) or _checks_ranges(first):
        return None
    if second.sizes.not_finite:  # it is being planned again, and the first may have run already
        return None
    made = {target.name: len(target.indices) for target in (*first.others, first.target)}
    if second.name in made or made.keys() & second.modest or len(made) >= _MOST_TOGETHER:
        return None
    if any(a.name in made for value in second.values for c in value.computed for a in c.accesses):
        return None
    offset = 1 + max((index.copy for index in _indices(second)), default=0)
    new = {index: index._replace(copy=index.copy + offset) for index in _indices(first)}
    one, other = mapped(_plain(first), _subscripts(new)), _plain(second)
    sizes = replace(
        second.sizes,
        vast=second.sizes.vast | {new[i] for i in first.sizes.vast if i in new},
        partial=second.sizes.partial | {new[i] for i in first.sizes.partial if i in new},
        wide=first.sizes.wide or second.sizes.wide,
    )
    body = _joined(one, other, made, sizes.partial)
    if body is None:
        return None
    nests = first, second
    unordered = frozenset(
        name
        for name in first.unordered | second.unordered
        if all(name in nest.unordered or name not in nest.operands for nest in nests)
    )
    targets = (part.target for node in walk(body) if isinstance(node, Assign) for part in node.also)
    others = tuple(target for target in targets if made.get(target.name) == len(target.indices))
    nest = replace(second, body=body, sizes=sizes, unordered=unordered, others=others)
    fused = with_siblings_fused(nest)
    sources = {index.written: old.written for old, index in new.items()}
    shares_a_loop = _loop_count(fused.body) < _loop_count(one) + _loop_count(other)
    return (fused, sources) if shares_a_loop else None


def _may_join(nest: Nest) -> bool:
    """Whether it makes a scalar, or a dense vector one element after another."""
    target = nest.target
    is_plain = target.format.plain and not nest.rows and nest.loops == target.indices
    is_scattered = nest.places or (nest.assignment.combine and not nest.initial)
    return is_plain and len(target.subscripts) < 2 and not is_scattered


def _checks_ranges(nest: Nest) -> bool:
    """Whether it may fail and be planned again, which would then be asked of its neighbour."""
    nodes = (node for value in nest.values for node in value.walk())
    return bool(nest.modest) or any(isinstance(node, Apply) and node.regrouped for node in nodes)


def _plain(nest: Nest) -> Plan:
    """The nest's plan, with an update such as `y(i) += e` written as `y(i) = y(i) + e`."""
    if not isinstance(nest.body, Sequence):
        return nest.body
    assign = nest.assignment
    assert nest.initial and assign.combine
    value = alike(assign.combine, cast(nest.initial, assign.value.dtype), assign.value)
    return swapped(nest.body.parts[-1], assign, Assign(assign.target, value))


def _joined(one: Plan, other: Plan, made: Container[str], partial: frozenset[Index]) -> Plan | None:
    """Both plans as one. The second may read each element of what the first has `made`."""
    mine = next((loop for loop in _outer_loops(one) if _stores(loop)), None)
    if mine is None:  # two scalars, whose reductions may be siblings
        return None if _reads(other, made) else _zipped(one, other)
    for loop in _outer_loops(other):
        if partial.isdisjoint([mine.index, loop.index]) and _is_whole(mine) and _is_whole(loop):
            aligned = mapped(one, {mine.index: Subscript.of(loop.index)})
            if joined := _in_one_loop(aligned, other, loop, made):
                return joined
    return None


def _in_one_loop(one: Plan, other: Plan, loop: Forall, made: Container[str]) -> Plan | None:
    """Both plans, with the loop in which the first stores its vectors joined to this one."""
    mine = next(each for each in _outer_loops(one) if _stores(each))
    stored: dict[Expr, Expr] = {part.target: as_if("dense", part.value) for part in _stores(mine)}
    reads = _reads(other, made)
    if not reads <= stored.keys() or not (reads or _along(mine) & _along(loop)):
        return None
    if sum(isinstance(node, Forall) and node.index == loop.index for node in walk(other)) > 1:
        return None
    place = _outer_loops(other).index(loop)
    other = changed(other, lambda node: replaced(node, stored))
    if reads and is_too_long([value_of(other)]):
        return None
    loop = _outer_loops(other)[place]
    fused = _zipped(mine, loop)
    before, own, after, end = _around(one, mine)
    early, theirs, late, last = _around(other, loop)
    if fused is None or (own and not theirs):
        return None
    if theirs and theirs.holds:
        held = [*(parts_of(own.holds) if own and own.holds else ()), *parts_of(theirs.holds)]
        rest = _zipped(_chained(after, end), _chained(late, last)) if own else _chained(late, last)
        fused = rest and Where(rest, fused, together(*held))
    return fused and _chained([*before, *early], fused)


def _outer_loops(plan: Plan) -> list[Forall]:
    chain, rest = _chain(plan)
    places = (*(where.producer for where in chain if not where.only_if), rest)
    return [loop for loop in places if isinstance(loop, Forall)]


def _around(plan: Plan, loop: Forall) -> tuple[list[Where], Where | None, list[Where], Plan]:
    """The numbers before an outermost loop, the one it computes, those after it, and the rest."""
    chain, rest = _chain(plan)
    for place, where in enumerate(chain):
        if where.producer is loop:
            return chain[:place], where, chain[place + 1 :], rest
    return chain, None, [], rest


def _stores(loop: Forall) -> list[Assign]:
    """The loop's assignments to vectors."""
    return [part for part in assignment_of(loop).parts if part.target.subscripts]


def _is_whole(loop: Forall) -> bool:
    """Whether the loop just counts through all its values, and assigns once at each."""
    value = value_of(loop)
    levels = (pair for access in value.accesses for pair in access.levels)
    is_tested = any(level.is_sparse and set(s.indices) <= {loop.index} for level, s in levels)
    is_plain = _range(loop) == _range(Forall(loop.index, loop)) and not loop.index.block_size
    is_single = isinstance(_chain(loop.body)[1], Assign)
    return is_plain and is_single and not is_tested and structure(value) is not False


def _along(loop: Forall) -> set[tuple[str, int]]:
    """The dimensions of operands that the loop runs along."""
    subscripts = (
        (a.name, *each) for a in value_of(loop).accesses for each in enumerate(a.subscripts)
    )
    return {(name, axis) for name, axis, subscript in subscripts if subscript.plain == loop.index}


def _reads(plan: Plan, names: Container[str]) -> set[Access]:
    return {access for access in value_of(plan).accesses if access.name in names}


def _indices(nest: Nest) -> list[Index]:
    nodes = (*walk(nest.body), *(node for value in nest.values for node in value.walk_all()))
    indexed = (node for node in nodes if isinstance(node, Forall | Extent | Computed))
    return list(dict.fromkeys(node.index for node in indexed))


def _loop_count(plan: Plan) -> int:
    return sum(isinstance(node, Forall) for node in walk(plan))


def _subscripts(new: Mapping[Index, Index]) -> dict[Index, Subscript]:
    return {old: Subscript.of(index) for old, index in new.items()}
