"""Results that are stored in place: dense arrays, and the values for an operand's own pattern."""

from typing import Any

from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.refusals import refusal
from sparsenb.emission.scope import Scope
from sparsenb.emission.values import combined, total_type
from sparsenb.ir.builder import Builder, Values, sweep
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import MemRef, Scalar, scalar_type
from sparsenb.notation.digits import digits
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.absence import absence, leaves, structure
from sparsenb.planning.plan import Forall, Nest, Path, Plan, Sequence, spine, value_of
from sparsenb.support.operators import OPERATORS


def emit_in_place(loops: LoopEmitter, nest: Nest) -> Values:
    """Emits a nest that stores each value at its place, and returns the result's arrays."""
    b, scope = loops.builder, loops.levels.roots()
    for other in (other for other in nest.others if other.subscripts):
        size, type = loops.levels.parameters.extent(*other.indices), scalar_type(other.dtype)
        with b.at(tensor=other.name, housekeeping="fill"):
            loops.others[other.name] = b.alloc(type, [size], other.name, error=refusal(nest))
    if not nest.target.subscripts and not nest.tiles:
        return _scalars(loops, nest, scope)
    with b.at(tensor=nest.name, housekeeping="fill"):
        result = _allocate(loops, nest)
    pattern = _pattern(loops, nest)  # now, while validation has left it in the cache
    distinct = _distinct_indices(loops, nest)
    element = show(nest.written_target).replace("(", "[").replace(")", "]")

    def assign(plan: Plan, scope: Scope, _: Values) -> Values:
        loops.store_others(plan, scope)
        value = loops.evaluator.value(nest.assignment.value, scope)
        with b.at(tensor=nest.name, span=nest.target.span):
            place = _place(loops, nest, scope)
            if nest.assignment.combine:
                value = combined(b, nest.assignment.combine, b.load(result, *place), value)
            b.store(
                value,
                result,
                *place,
                indices=distinct,
                combine=nest.assignment.combine,
                element=element,
            )
        return []

    loops.emit(_after_copy(nest), scope, [], assign)
    result = _rounded(b, result, nest)
    last = result if nest.target.subscripts else b.load(result, 0)
    return [*loops.others.values(), *pattern, last]


def _after_copy(nest: Nest) -> Plan:
    """The nest's plan, without the copy of an initial value that allocating has made."""
    return nest.body.parts[-1] if isinstance(nest.body, Sequence) else nest.body


def _element_type(nest: Nest) -> Scalar:
    """The result's type while the loops run: that of a running total, if they sum into it."""
    is_summed_into = not set(nest.target.indices).issuperset([*nest.loops, *dict(nest.tiles)])
    return total_type(nest.assignment.combine if is_summed_into else None, nest.target.dtype)


def _rounded(b: Builder, totals: Value, nest: Nest) -> Value:
    """The totals in the result's own type."""
    type = scalar_type(nest.target.dtype)
    if totals.type.element == type:
        return totals
    assert isinstance(totals.type, MemRef)
    with b.at(tensor=nest.name, housekeeping="round the sums"):
        sizes = [b.dim(totals, axis) for axis in range(totals.type.rank)]
        result = b.alloc(type, sizes, f"{nest.name}.rounded", error=refusal(nest))
        sweep(b, result, sizes, lambda place: arithmetic.convert(b, b.load(totals, *place), type))
    return result


def _pattern(loops: LoopEmitter, nest: Nest) -> Values:
    """Copies of the index arrays that the result takes over, since SciPy changes them in place."""
    if not nest.assembly.like:
        return []
    arrays = loops.levels.parameters.arrays[nest.pattern]
    with loops.builder.at(tensor=nest.name, housekeeping="copy the pattern"):
        return [_copied(loops.builder, array, nest) for array in arrays.indices.values()]


def _copied(b: Builder, array: Value, nest: Nest) -> Value:
    name, size = f"{nest.name}.{array.name.rpartition('.')[2]}", b.dim(array)
    copy = b.alloc(array.type.element, [size], name, error=refusal(nest))
    sweep(b, copy, [size], lambda place: b.load(array, *place))
    return copy


def _scalars(loops: LoopEmitter, nest: Nest, scope: Scope) -> Values:
    """Emits a result that is one number, and needs no array. Any `others` come before it."""
    scope, _ = loops.levels.descend(value_of(nest.body), scope)
    _, scope = loops.produce(_after_copy(nest), scope)
    assign = nest.assignment
    made = loops.others | {
        a.target.name: loops.evaluator.value(a.value, scope) for a in assign.also
    }
    value = loops.evaluator.value(assign.value, scope)
    if nest.initial and assign.combine:
        value = arithmetic.apply(loops.builder, assign.combine, [_initial(loops, nest, []), value])
    return [*(made[other.name] for other in nest.others), value]


def _place(loops: LoopEmitter, nest: Nest, scope: Scope) -> Values:
    if nest.assembly.like:
        return [scope.cursors[nest.assembly.like].position]
    place = [loops.levels.subscript(subscript, scope) for _, subscript in nest.target.levels]
    return place or [loops.builder.constant(0)]


def _distinct_indices(loops: LoopEmitter, nest: Nest) -> tuple[Index, ...]:
    """The loops whose iterations write different elements. Unordered entries may repeat."""
    repeating: set[Index] = set()
    for name in nest.unordered:
        is_untrusted = loops.levels.parameters.arrays[name].checked
        for level, subscript in nest.operands[name].levels:
            if level.is_sparse and (is_untrusted or not level.unique or level.is_branchless):
                repeating.update(subscript.indices)
    told = (index for place in nest.places for index in digits(place.value))
    return tuple(index for index in (*nest.target.indices, *told) if index not in repeating)


def _allocate(loops: LoopEmitter, nest: Nest) -> Value:
    """Allocates the result, holding whatever the loops leave untouched or start from."""
    b, parameters, target = loops.builder, loops.levels.parameters, nest.target
    if nest.assembly.like:
        sizes = [b.dim(parameters.arrays[nest.pattern].values)]
    else:
        indices = [subscript.spanned for _, subscript in target.levels]
        sizes = [parameters.extent(index) for index in indices] or [b.constant(1)]
    start = None if nest.initial else starting_value(nest)
    zeroed = start is not None and not any(start.tobytes())
    name = f"{target.name}.values" if target.is_sparse else target.name
    result = b.alloc(_element_type(nest), sizes, name, zeroed=zeroed, error=refusal(nest))
    if nest.initial:
        _copy_initial(loops, nest, result, sizes)
    elif start is not None and not zeroed:
        sweep(b, result, sizes, lambda _: b.constant(start, result.type.element))
    return result


def starting_value(nest: Nest) -> Any:
    """What each element must hold before the loops run, or None if they write them all."""
    if nest.assignment.combine:
        return OPERATORS[nest.assignment.combine].identity(nest.target.dtype)
    support = structure(value_of(nest.body))
    may_skip = support is False or any(_is_tested_by(a, nest.loops) for a in leaves(support))
    may_skip |= any(
        any(loop.bounds) or loop.band for loop in spine(nest.body) if isinstance(loop, Forall)
    )
    if nest.assembly.like or not may_skip or absence(value_of(nest.body)).fill is None:
        return None
    return nest.target.dtype.type(absence(value_of(nest.body)).fill)


def _is_tested_by(access: Access, loops: Path) -> bool:
    tested = (s for level, s in access.levels if level.is_sparse or s.pad is not None)
    return any(set(subscript.indices) <= set(loops) for subscript in tested)


def _copy_initial(loops: LoopEmitter, nest: Nest, result: Value, sizes: Values) -> None:
    assert nest.initial
    alike = (nest.initial.dtype, nest.initial.levels) == (
        result.type.element.dtype,
        nest.target.levels,
    )
    if alike and nest.initial.subscripts:
        initial = loops.levels.parameters.arrays[nest.initial.name].values
        loops.builder.emit("copy", [initial, result])
    else:
        sweep(loops.builder, result, sizes, lambda place: _initial(loops, nest, place))


def _initial(loops: LoopEmitter, nest: Nest, place: Values) -> Value:
    """The initial value for an element of the result, which may differ in layout and type."""
    assert nest.initial
    b, parameters = loops.builder, loops.levels.parameters
    if nest.initial.subscripts:
        by_dimension = dict(zip(nest.target.format.dimension_order, place))
        subscripts = (by_dimension[d] for d in nest.initial.format.dimension_order)
        value = b.load(parameters.arrays[nest.initial.name].values, *subscripts)
    else:
        value = parameters.scalar(nest.initial)
    return arithmetic.convert(b, value, _element_type(nest))
