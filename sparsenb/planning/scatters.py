"""Plans a scatter: the loops follow its terms, and each term goes where its subscripts say.

    best(head(e)) max= w(e)         for all e
                                      for all r equal to head(e)
                                        best(r) max= w(e)

The search orders only the terms' loops. Each computed subscript then gets a loop of one iteration,
so that all that follows sees an ordinary target. `rewrites/inverses.py` has the other way round.
"""

from collections.abc import Sequence
from dataclasses import replace

from sparsenb.notation.digits import digits, may_collide
from sparsenb.notation.program import Declaration
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Apply, Expr, Scatter, is_apply, replaced
from sparsenb.notation.types import apply, as_if, astype, identity
from sparsenb.planning.absence import absence, same
from sparsenb.planning.bounds import confined
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.graph import depth_of
from sparsenb.planning.plan import Assign, Path, Sizes
from sparsenb.planning.rewrites.group_sizes import COUNT, pooled_fill, with_absent_terms_counted
from sparsenb.planning.rewrites.padding import pad_reductions
from sparsenb.planning.rewrites.selections import without_unchosen
from sparsenb.storage.formats import Fill, Format, dense_format, sparse_format

_FIRST = "Scatter first", "The terms are combined in a temporary, from which the result is made."


def as_operand(value: Expr, declared: Declaration, sizes: Sizes) -> Expr:
    """The value with a tensor in place of its scatter, from which a result's format follows."""
    if not (scatter := _scatter_in(value)):
        return value
    rank = len(scatter.indices)
    format = dense_format(rank)
    pooled = pooled_fill(scatter, sizes)
    is_sparse = _is_sparse(scatter, pooled is not None or skips_absent_terms(scatter))
    if is_sparse or (declared.format and declared.format.is_sparse):
        fill = _identity(scatter) if pooled is None else pooled
        format = sparse_format(range(rank), rank == 2, fill)
    tensor = replace(scatter.target.spanning, format=format, dtype=scatter.dtype)
    return replaced(value, {scatter: tensor})


def _is_sparse(scatter: Scatter, follows_entries: bool) -> bool:
    """Whether few elements can be expected to differ from the fill."""
    subscripts = scatter.target.subscripts
    few = confined(pad_reductions(scatter.body)) if follows_entries else set()
    if len(subscripts) == 1:
        tensors = [access for access in scatter.accesses if access.subscripts]
        return bool(few) and all(a.is_sparse and len(a.subscripts) == 1 for a in tensors)
    if all(s.computed and any(a.subscripts for a in s.computed.accesses) for s in subscripts):
        return True
    used = [index for subscript in subscripts for index in subscript.indices]
    few |= {index for index in used if used.count(index) > 1}  # as on a diagonal
    return bool(few) and all(few.intersection(s.indices) or not s.indices for s in subscripts)


def skips_absent_terms(scatter: Scatter) -> bool:
    """Whether some terms may be absent, with a value that changes nothing."""
    return same(absence(pad_reductions(scatter.body)).fill, _identity(scatter))


def _scatter_in(value: Expr) -> Scatter | None:
    nodes = value.walk() if value.computed else ()
    return next((node for node in nodes if isinstance(node, Scatter)), None)


def _identity(scatter: Scatter) -> Fill:
    return identity(scatter.operator, scatter.dtype).value.item() or 0


def scattering(goal: Goal, copies: Copies, in_place: tuple[Access, str, Expr] | None) -> Goal:
    """The goal that assigns each term of its scatter, if it has one.

    `in_place` has the start, the operator and the change of an update to a dense array.
    """
    if not (scatter := _scatter_in(goal.value)):
        return goal
    target, untouched = goal.target, _untouched(goal, scatter)
    if counted := with_absent_terms_counted(scatter, untouched, goal, copies):
        value, needs = replaced(goal.value, {scatter: counted.value}), goal.needs + counted.needs
        return _through_temporaries(goal.rewritten(value, *COUNT, needs=needs), copies)
    initial, _, value = in_place or (None, None, goal.value)
    if is_apply(value, "neg") and isinstance(inner := value.children[0], Scatter):
        value = replace(inner, body=apply("neg", inner.body))
    start = target.format.fill if target.is_sparse else _identity(scatter)
    if isinstance(value, Scatter) and same(untouched, start):
        placed, combine = _placed(value, target), value.operator
        return replace(goal, target=placed, value=value.body, combine=combine, initial=initial)
    return _through_temporaries(goal, copies)


def _untouched(goal: Goal, scatter: Scatter) -> Fill:
    """What a scatter gives an element with no term: a declared fill, unless it is combined."""
    value, format = goal.value, goal.target.format
    while isinstance(value, Apply) and not value.arguments[1:]:
        (value,) = value.arguments
    has_fill = value == scatter and scatter.takes_fill and (format.is_sparse or format.fill != 0)
    return format.fill if has_fill else _identity(scatter)


def _through_temporaries(goal: Goal, copies: Copies) -> Goal:
    """The goal with each scatter made beforehand."""
    needs, made = [need for need in goal.needs if not _scatter_in(need.value)], dict[Expr, Expr]()
    for scatter in (node for node in goal.value.walk() if isinstance(node, Scatter)):
        made[scatter] = temporary = _temporary(scatter, goal, copies)
        target, term = _placed(scatter, temporary), pad_reductions(scatter.body)
        needs.append(scatter_goal(target, scatter.operator, term, copies))
    readers = (need for need in goal.needs if _scatter_in(need.value))
    needs += (replace(need, value=replaced(need.value, made)) for need in readers)
    return goal.rewritten(replaced(goal.value, made), *_FIRST, needs=tuple(needs))


def _temporary(scatter: Scatter, goal: Goal, copies: Copies) -> Access:
    """A tensor for a scatter. It is dense if the result is, or if it is only one side of that."""
    indices, fill = scatter.indices, _untouched(goal, scatter)
    listing = copies.listing("terms", *indices, of=scatter)
    format = replace(listing.format, fill=fill)
    is_side = len(indices) == 1 < len(goal.target.indices) and goal.sizes.vast.isdisjoint(indices)
    if (is_side or not goal.target.is_sparse) and same(fill, _identity(scatter)):
        format = dense_format(len(indices))
    return replace(listing, format=format, dtype=scatter.dtype, span=scatter.span)


def _placed(scatter: Scatter, tensor: Access) -> Access:
    """The tensor under the scatter's subscripts. Blocks are made afterwards."""

    def apart(node: Expr) -> Expr:
        """Gives a sparse index array a cursor of its own, which no merge of the terms moves."""
        node = node.map_parts(apart)
        if isinstance(node, Access) and node.is_sparse:
            return replace(node, annihilates=False)
        return node

    subscripts = scatter.target.map_parts(apart).subscripts
    return replace(tensor, subscripts=subscripts, format=_unblocked(tensor.format))


def _unblocked(format: Format) -> Format:
    if not format.is_blocked:
        return format
    has_rows = format.rank > 1 and not format.levels[0].is_sparse
    return sparse_format(format.dimension_order, has_rows, format.fill)


def scatter_goal(temporary: Access, operator: str, term: Expr, copies: Copies) -> Goal:
    """The goal `temporary operator= term`, for a temporary that has computed subscripts."""
    return with_every_term(replace(copies.goal(temporary, term), combine=operator))


def with_every_term(goal: Goal) -> Goal:
    """A scatter's goal, made to visit its absent terms unless they change nothing."""
    target, value = goal.target, goal.value
    scatter = Scatter(str(goal.combine), target, value, dtype=value.dtype)
    neutral, fill = _identity(scatter), absence(value).fill
    untouched = astype(target.format.fill, value.dtype) if target.is_sparse else neutral
    if not same(untouched, neutral) and may_collide(scatter):
        untouched = None
    if fill is not None and not same(fill, untouched):
        return replace(goal, value=as_if("dense", value))
    if target.is_sparse and same(untouched, neutral):
        return replace(goal, value=without_unchosen(value, untouched))
    return goal


def with_places(assign: Assign, loops: Path, runs: list[float]) -> tuple[Assign, Path, list[float]]:
    """The assignment to an ordinary target, with a loop just where each subscript is known."""
    runs = list(runs)
    for computed in reversed(assign.target.own_computed):
        depth = depth_of(computed.indices, loops)
        loops = (*loops[:depth], computed.index, *loops[depth:])
        runs.insert(depth, runs[depth])
    return replace(assign, target=assign.target.spanning), loops, runs


def counted_in_order(target: Access, loops: Path, points: Sequence[Index]) -> Path:
    """The digits of the target's subscripts, if these loops bring its entries in order, once each.

    The loops over `points` have one iteration at most.
    """
    wanted: Path = ()
    for subscript in sorted(target.subscripts, key=lambda s: depth_of(s.indices, loops)):
        wanted += tuple(
            digits(subscript.computed.value) if subscript.computed else subscript.indices
        )
        if not {*wanted, *points}.issuperset(subscript.indices):
            return ()  # it comes from an index array, in any order
    return wanted if wanted == tuple(i for i in loops if i in wanted or i not in points) else ()
