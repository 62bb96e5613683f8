"""The operations that move a tensor's elements: reshapes, slices, padding and concatenation.

A sparse tensor's entries are scattered to their new places, so the work follows the entries:

    collapse_shape      B(i, 3 * j + k) = A(i,j,k)
    expand_shape        B(i, j // 3, j % 3) = A(i,j)
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from sparsenb.importer.reading.tensor_syntax import DYNAMIC
from sparsenb.importer.tensors.bodies import Bindings
from sparsenb.importer.tensors.draft import (
    BoundsCheck,
    NamedTensor,
    format_of,
    indices_for,
    is_known_at_call,
    tensor_type,
)
from sparsenb.importer.tensors.formulas import (
    I64,
    TRUE,
    Formula,
    apply,
    cast,
    number,
    product,
    total,
)
from sparsenb.importer.tree import Operation, TypedNumber


def _source(at: Bindings, op: Operation) -> NamedTensor:
    if not op.operands or len(op.results) != 1:
        raise op.error("takes a tensor, and gives one")
    return at.tensor(op, op.operands[0])


def _result(at: Bindings, op: Operation, shape: Sequence[Formula], hint: str = "") -> NamedTensor:
    (value,) = op.results
    dtype, format = _source(at, op).dtype, format_of(value.type, op.span)
    return NamedTensor(hint or value.name, dtype, format, at.draft.fitted(shape, op))


def _mixed_lists(at: Bindings, op: Operation, *names: str) -> list[list[Formula]]:
    """Lists of sizes that are partly numbers, and partly the operands after the first."""
    lists = [op.attribute(name, tuple) for name in names]
    items = [item for each in lists for item in each]
    is_valid = all(type(item) is int and -(2**63) <= item < 2**62 for item in items)
    if not is_valid or items.count(DYNAMIC) != len(op.operands) - 1:
        raise op.error("needs an operand for each size that is not a number")
    operands = (at.scalar(op, value) for value in op.operands[1:])
    return [
        [at.draft.size(next(operands) if n == DYNAMIC else number(n), op) for n in each]
        for each in lists
    ]


def _groups(op: Operation, long: int, short: int) -> list[range]:
    """The `reassociation`: for each axis of the short shape, a run of the long one's."""
    listed = op.attribute("reassociation", tuple)
    if all(isinstance(group, tuple) and group for group in listed) and len(listed) == short:
        axes = [getattr(axis, "value", None) for group in listed for axis in group]
        if axes == list(range(long)) or not short:
            return [range(int(group[0].value), int(group[-1].value) + 1) for group in listed]
    raise op.error(f"needs {short} groups that list the axes below {long} in order")


def _regrouped(
    at: Bindings, op: Operation, shape: Sequence[Formula], groups: Sequence[tuple[range, range]]
) -> NamedTensor:
    """A reshape, in which each run of the source's axes becomes a run of the result's."""
    source, result = _source(at, op), _result(at, op, shape)
    complaint = f"`{op.name}` would make {{}} elements into {{}}."
    for old, new in [*groups, (range(len(source.shape)), range(len(shape)))]:
        counts = product([source.shape[n] for n in old]), product([result.shape[n] for n in new])
        at.draft.require_equal(*counts, complaint, op.span)
    if source.uniform:
        result.uniform = source.uniform
        return result
    if source.format.is_sparse:
        place = indices_for(len(source.shape))
        moved = _moved(at, place, source.shape, result.shape, groups)
        return at.draft.assign(result, moved, source.read(place))
    place = indices_for(len(result.shape))
    moved = _moved(at, place, result.shape, source.shape, [pair[::-1] for pair in groups])
    return at.draft.assign(result, place, source.read(moved))


def _moved(
    at: Bindings,
    place: Sequence[Formula],
    shape: Sequence[Formula],
    other: Sequence[Formula],
    groups: Sequence[tuple[range, range]],
) -> list[Formula]:
    """The subscripts in the `other` shape of the element at a `place` in this one."""

    def known(size: Formula) -> Formula:
        return size if size.number is not None else at.draft.integer(size)

    moved = [number(0)] * len(other)
    for old, new in groups:
        strides = (known(product(shape[axis + 1 : old.stop])) for axis in old)
        flat = total([apply("mul", stride, place[axis]) for axis, stride in zip(old, strides)])
        for axis in new:
            stride = known(product(other[axis + 1 : new.stop]))
            digit = flat if stride.number == 1 else apply("floordiv", flat, stride)
            moved[axis] = digit if axis == new[0] else apply("mod", digit, known(other[axis]))
    return moved


def collapse_shape(at: Bindings, op: Operation) -> NamedTensor:
    sizes = _source(at, op).shape
    groups = _groups(op, len(sizes), tensor_type(op.results[0].type, op.span).rank)
    shape = [product(sizes[group.start : group.stop]) for group in groups]
    return _regrouped(at, op, shape, [(old, range(n, n + 1)) for n, old in enumerate(groups)])


def expand_shape(at: Bindings, op: Operation) -> NamedTensor:
    rank = len(_source(at, op).shape)
    declared = tensor_type(op.results[0].type, op.span).shape
    op.attributes.setdefault("static_output_shape", declared)
    (shape,) = _mixed_lists(at, op, "static_output_shape")
    groups = _groups(op, len(shape), rank)
    return _regrouped(at, op, shape, [(range(n, n + 1), new) for n, new in enumerate(groups)])


def reshape(at: Bindings, op: Operation) -> NamedTensor:
    op.check(operands=2, results=1)
    source, sizes = _source(at, op), at.tensor(op, op.operands[1])
    if sizes.dtype.kind != "i" or [size.number for size in sizes.shape] != [len(sizes.elements)]:
        raise op.unsupported("with a shape that is not a constant or `tensor.from_elements`")
    shape = [at.draft.size(cast(size, I64), op) for size in sizes.elements]
    return _regrouped(at, op, shape, [(range(len(source.shape)), range(len(shape)))])


def extract_slice(at: Bindings, op: Operation) -> NamedTensor:
    source = _source(at, op)
    offsets, sizes, strides = _mixed_lists(
        at, op, "static_offsets", "static_sizes", "static_strides"
    )
    if {len(offsets), len(sizes), len(strides)} != {len(source.shape)}:
        raise op.error(f"needs an offset, a size and a stride for each of {len(source.shape)} axes")
    kept = _kept_axes(sizes, tensor_type(op.results[0].type, op.span).shape)
    place, read = indices_for(len(sizes)), []
    loops = {each.detail: size for each, size in zip(place, sizes)}
    for axis, whole in enumerate(source.shape):
        step = apply("mul", strides[axis], place[axis]) if axis in kept else number(0)
        reach = apply("add", step, offsets[axis])
        at.draft.require(BoundsCheck(reach, whole, loops, source.hint, op.span))
        read.append(at.draft.shifted(step, offsets[axis], sizes[axis] == whole))
    result = _result(at, op, [sizes[axis] for axis in kept])
    return at.draft.assign(result, [place[axis] for axis in kept], source.read(read))


def _kept_axes(sizes: Sequence[Formula], declared: Sequence[int | None]) -> list[int]:
    """The axes of a slice that its type keeps. It may drop any whose size is 1."""
    kept: list[int] = []
    for axis, size in enumerate(sizes):
        if size.number != 1 or declared[len(kept) : len(kept) + 1] == (1,):
            kept.append(axis)
    return kept if len(sizes) > len(declared) else list(range(len(sizes)))


def _placed(
    at: Bindings, result: NamedTensor, part: NamedTensor, offsets: Sequence[Formula]
) -> NamedTensor:
    """Makes `result` a tensor that holds `part` at these offsets, and zeros elsewhere."""
    place = indices_for(len(part.shape))
    if part.uniform:
        part = at.draft.copy(part, part.hint)
    wholes = (own == size for own, size in zip(part.shape, result.shape))
    moved = [at.draft.shifted(*each) for each in zip(place, offsets, wholes)]
    return at.draft.assign(result, moved, part.read(place))


def pad(at: Bindings, op: Operation) -> NamedTensor:
    op.check(results=1, regions=1)
    source, (lows, highs) = _source(at, op), _mixed_lists(at, op, "static_low", "static_high")
    if {len(lows), len(highs)} != {len(source.shape)}:
        raise op.error(f"needs a low and a high width for each of {len(source.shape)} axes")
    ends = list(map(total, zip(lows, source.shape)))
    result = _result(at, op, list(map(total, zip(ends, highs))))
    place = indices_for(len(lows))
    inside = replace(at, loops={each.detail: size for each, size in zip(place, result.shape)})
    if not (border := inside.case(op, 0, TRUE, *place)):
        raise op.error("needs a region that gives the padding")
    if border.number == 0:
        return _placed(at, result, source, lows)
    middle = _placed(at, replace(result, hint=f"moved_{source.hint}"), source, lows)
    tests = (
        apply("and", apply("ge", each, low), apply("lt", each, end))
        for each, low, end in zip(place, lows, ends)
    )
    is_inside = reduce(lambda a, b: apply("and", a, b), tests, TRUE)
    return at.draft.assign(result, place, apply("select", is_inside, middle.read(place), border))


def insert(at: Bindings, op: Operation) -> NamedTensor:
    """`tensor.insert`, which copies all the other elements."""
    if len(op.operands) < 2 or len(op.results) != 1:
        raise op.error("takes a scalar and a tensor, and gives a tensor")
    value, old = at.scalar(op, op.operands[0]), at.tensor(op, op.operands[1])
    chosen = at.subscripts(op, old, op.operands[2:])
    if value.dtype != old.dtype or not all(map(is_known_at_call, chosen)):
        raise op.unsupported("of another type, or at a place that depends on a tensor's elements,")
    place, is_chosen = indices_for(len(chosen)), TRUE
    for each, subscript, size in zip(place, chosen, old.shape):
        at.draft.require(BoundsCheck(subscript, size, {}, old.hint, op.span))
        is_chosen = apply("and", is_chosen, apply("eq", each, subscript))
    result = NamedTensor(op.results[0].name, old.dtype, old.declared_format, old.shape)
    return at.draft.assign(result, place, apply("select", is_chosen, value, old.read(place)))


def concatenate(at: Bindings, op: Operation) -> NamedTensor:
    first, parts = _source(at, op), [at.tensor(op, value) for value in op.operands]
    axis, rank = op.attribute("dimension", TypedNumber).value, len(first.shape)
    if axis not in range(rank) or any(
        (p.dtype, len(p.shape)) != (first.dtype, rank) for p in parts
    ):
        raise op.error("needs tensors of one rank and type, and one of their axes as `dimension`")
    if len(parts) > 32:
        raise op.unsupported("of more than 32 tensors")
    axis, shape, offsets = int(axis), list(first.shape), [number(0)] * rank
    shape[axis] = total([part.shape[axis] for part in parts])
    place, terms = indices_for(rank), []
    for part in parts:
        for other in set(range(rank)) - {axis}:
            complaint = f"`{op.name}` is given the sizes {{}} and {{}} along axis {other}."
            at.draft.require_equal(shape[other], part.shape[other], complaint, op.span)
        moved = _result(at, op, shape, f"moved_{part.hint}")
        terms.append(_placed(at, moved, part, offsets).read(place))
        offsets[axis] = apply("add", offsets[axis], part.shape[axis])
    return at.draft.assign(_result(at, op, shape), place, total(terms))
