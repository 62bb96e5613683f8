"""Turns a `linalg.generic`, or an operation that stands for one, into statements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from sparsenb.importer.tensors.bodies import Bindings
from sparsenb.importer.tensors.draft import NamedTensor
from sparsenb.importer.tensors.formulas import (
    Formula,
    apply,
    index,
    leaf,
    number,
    presence,
    substituted,
    when,
)
from sparsenb.importer.tensors.reductions import Reducer, accumulation
from sparsenb.importer.tensors.sharing import shortened
from sparsenb.importer.tree import (
    AffineMap,
    AffineName,
    Operation,
    fold_affine,
    types_of,
)

_LONGEST_SUBSCRIPT = 90  # nodes
_REDUCTIONS = "A body must combine `outs` with one term, by +, -, *, min, max, and, or or xor."


@dataclass(frozen=True)
class LoopNest:
    """Loops, each operand's subscripts, and a body from an element of each to one of each result.

    The operands are the `ins`, and then the `outs`.
    """

    loops: tuple[str, ...]
    subscripts: Sequence[Sequence[Formula]]
    ins: Sequence[NamedTensor]
    outs: Sequence[NamedTensor]
    body: Callable[[Bindings, Sequence[Formula]], Sequence[Formula]]


def ins_and_outs(at: Bindings, op: Operation) -> tuple[list[NamedTensor], list[NamedTensor]]:
    """An operation's operands. A scalar among the `ins` counts as a tensor of rank 0."""
    if not op.results:
        raise op.unsupported("with no tensor as its result")
    ins = [at.as_tensor(value) for value in op.operands[: -len(op.results)]]
    outs = op.operands[-len(op.results) :]
    counts = op.attributes.get("operandSegmentSizes", (len(ins), len(outs)))
    if types_of(outs) != types_of(op.results) or counts != (len(ins), len(outs)):
        raise op.error("must have a result of the type of each operand in `outs`")
    return ins, [at.tensor(op, value) for value in outs]


def generic(at: Bindings, op: Operation) -> LoopNest:
    op.check(results=len(op.results), regions=1)
    loops, subscripts = read_maps(op)
    if len(op.attribute("iterator_types", tuple)) != len(loops):
        raise op.error(f"needs an iterator type for each of its {len(loops)} loops")

    def body(inside: Bindings, elements: Sequence[Formula]) -> Sequence[Formula]:
        return inside.region(op, op.regions[0], elements)

    return LoopNest(loops, subscripts, *ins_and_outs(at, op), body)


def read_maps(op: Operation) -> tuple[tuple[str, ...], list[list[Formula]]]:
    """The names of the loops in `indexing_maps`, and the subscripts of each operand."""
    maps = op.attribute("indexing_maps", tuple)
    if not maps or not all(isinstance(each, AffineMap) for each in maps):
        raise op.error("needs a list of affine maps as its `indexing_maps`")
    loops = maps[0].dimensions
    if any(each.symbols or len(each.dimensions) != len(loops) for each in maps):
        raise op.error(f"needs maps that all have {len(loops)} dimensions, and no symbols")

    def named(part: int | AffineName) -> Formula:
        return index(loops[part.position]) if isinstance(part, AffineName) else number(part)

    def joined(operator: str, left: Formula, right: Formula) -> Formula:
        if left.length + right.length > _LONGEST_SUBSCRIPT:
            raise op.unsupported("with so long a subscript")
        return apply(operator, left, right)

    return loops, [[fold_affine(part, named, joined) for part in each.results] for each in maps]


def run_nest(at: Bindings, op: Operation, nest: LoopNest) -> list[NamedTensor]:
    """Adds a nest's statements to the draft, and returns its results."""
    operands = [*nest.ins, *nest.outs]
    if [len(tensor.shape) for tensor in operands] != list(map(len, nest.subscripts)):
        raise op.error("needs a map for each operand, with a subscript for each of its dimensions")
    loops, lengths = _loop_sizes(at, op, nest)
    inside = replace(at, loops=loops)
    places = [_result_loops(op, place) for place in nest.subscripts[len(nest.ins) :]]
    elements = [inside.element(*each, op) for each in zip(operands, nest.subscripts)]
    for which, (outs, place) in enumerate(zip(nest.outs, places), len(nest.ins)):
        if len(place) < len(loops):
            elements[which] = leaf("old", which, outs.dtype)
    values = nest.body(inside, elements)
    if [value.dtype for value in values] != [outs.dtype for outs in nest.outs]:
        raise op.error("must yield an element for each result")
    results = []
    for name, outs, place, old, value in zip(
        op.results, nest.outs, places, elements[len(nest.ins) :], values
    ):
        target = NamedTensor(
            name.name, outs.dtype, outs.declared_format, tuple(loops[n] for n in place)
        )
        value = _element_of(target, inside, op, place, outs, old, value, lengths)
        results.append(at.draft.assign(target, list(map(index, place)), value, start=outs))
    return results


def _loop_sizes(
    at: Bindings, op: Operation, nest: LoopNest
) -> tuple[dict[str, Formula], dict[Formula, Formula]]:
    """Each loop's size, on which all the dimensions that it runs over must agree.

    Also gives `len(i)` as another way to write each of those dimensions.
    """
    found: dict[str, list[tuple[Formula, str]]] = {name: [] for name in nest.loops}
    for tensor, place in zip([*nest.ins, *nest.outs], nest.subscripts):
        for subscript, size in zip(place, tensor.shape):
            if subscript.operator == "index":
                found[subscript.detail].append((size, tensor.hint))
    loops, lengths = {}, {}
    for name, sizes in found.items():
        if not sizes:
            raise op.error(f"has no operand that gives the size of its loop `{name}`")
        loops[name], source = min(sizes, key=lambda pair: pair[0].number is None)
        for size, other in sizes:
            found_in = f"{{}} in `%{source}`, but {{}} in `%{other}`"
            complaint = f"The sizes of `{name}` do not match: it is {found_in}."
            at.draft.require_equal(loops[name], size, complaint, op.span)
            if size.operator == "size":
                lengths[size] = leaf("len", name)
    return loops, lengths


def _result_loops(op: Operation, place: Sequence[Formula]) -> list[str]:
    names = [subscript.detail for subscript in place if subscript.operator == "index"]
    if len(set(names)) < len(place):
        raise op.unsupported("with a result whose subscripts are not different loops")
    return names


def _element_of(
    target: NamedTensor,
    at: Bindings,
    op: Operation,
    place: list[str],
    outs: NamedTensor,
    old: Formula,
    value: Formula,
    lengths: Mapping[Formula, Formula],
) -> Formula:
    """What an element of the result is once all the loops have run."""
    kept = {name: at.loops[name] for name in place}
    summed = {name: size for name, size in at.loops.items() if name not in kept}
    if not summed:
        value = substituted(value, lengths)
        if value.operator == "always" and target.is_sparse:
            pattern = at.draft.everywhere("every", replace(target.format, fill=0), kept)
            return when(presence(pattern), value)
        return value
    reducer = Reducer(at.draft, target, kept, summed)
    start = outs.read(list(map(index, place)))
    if value == old:
        return start
    if not value.has("old") and summed.keys().isdisjoint(value.indices):  # each step is the same
        has_step = apply("gt", reduce(partial(apply, "min"), summed.values()), number(0))
        return apply("select", has_step, value, start)
    is_semiring = value.operator == "semiring"
    step = accumulation(value.arguments[0] if is_semiring else value, old)
    if not step or any(part.has("old") for part in value.arguments[1:] * is_semiring):
        raise op.unsupported("with a body that is not a reduction", _REDUCTIONS)
    step = step.map(lambda part: substituted(shortened(at.draft, part, at.loops), lengths))
    if is_semiring:
        _, has_term, identity = value.arguments
        return reducer.of_present(step, has_term, identity)
    return reducer.plain(step, start)
