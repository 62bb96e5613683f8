"""The rules for `scf`. Every counted loop becomes a `for`, even one that the text calls parallel.

    r = scf.parallel (i) init(s)            r = for i carrying a = s  {declared}
      scf.reduce(x) { (p, q): p + q }  =>     yield a + x

The dependence analysis then decides about it, as about any other loop.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeGuard

from sparsenb.importer.loops.translator import Translator, own_name, rule
from sparsenb.importer.loops.values import Buffer, Meaning, numbers_in, with_numbers
from sparsenb.importer.tree import Operation, SsaValue, types_of
from sparsenb.ir.core import Block, LoopLabel, Value, block_like
from sparsenb.ir.types import BOOL, INDEX
from sparsenb.support.errors import SparseError

MAX_LOOP_DEPTH = 20  # as in Python

# Takes the loops' variables and what they carry, and returns what they carry next.
type Body = Callable[[list[Value], list[Meaning]], list[Meaning]]


class Axis(NamedTuple):
    """One counted loop: its variable's name, and its bounds."""

    name: str
    lower: Value
    upper: Value
    step: Value


def counted_loops(
    t: Translator,
    op: Operation,
    axes: Sequence[Axis],
    initial: list[Meaning],
    carried: Sequence[SsaValue],
    body: Body,
) -> list[Meaning]:
    """Builds a `for` for each axis, one inside another. They carry values named as `carried`."""
    b = t.builder
    for axis in axes:
        if axis.step.constant is not None and axis.step.constant < 1:
            raise op.error("needs a positive step")
        b.check(b.op("gt", axis.step, 0), SparseError, "The step of a loop must be positive.")

    def nest(variables: list[Value], state: list[Meaning]) -> list[Meaning]:
        if len(variables) == len(axes):
            return _same_arrays(op, state, body(variables, state))
        name, *bounds = axes[len(variables)]
        starts = numbers_in(state)
        block = Block([Value(INDEX, name), *_arguments(carried, state)])
        variable, *current = block.arguments
        t.bounds[variable] = bounds[0], bounds[1]
        with _loop(t, op, name, int(bounds[2].constant or 0)) as attrs, b.inside(block):
            following = nest([*variables, variable], with_numbers(state, current))
            b.emit("yield", numbers_in(following))
        attrs["declared"] = op.name.endswith(".parallel")
        loop = b.emit("for", [*bounds, *starts], [v.type for v in starts], [block], **attrs)
        for result, argument in zip(loop.results, current):
            result.name = argument.name
        return with_numbers(state, loop.results)

    return nest([], initial)


def _arguments(declared: Sequence[SsaValue], meanings: Sequence[Meaning]) -> list[Value]:
    """New values for the numbers among `meanings`, named as the text's own."""
    pairs = zip(declared, meanings)
    return [Value(n.type, own_name(own, "v")) for own, each in pairs for n in numbers_in([each])]


@contextmanager
def _loop(t: Translator, op: Operation, name: str, step: int) -> Iterator[dict[str, Any]]:
    """Surrounds the building of a loop's blocks. Afterwards, what it gave has the attributes."""
    if len(t.scratch) == MAX_LOOP_DEPTH:
        raise SparseError(f"Loops may nest at most {MAX_LOOP_DEPTH} deep.", op.span)
    kind = op.name.partition(".")[2]
    what = {"for": "range", "parallel": "range", "while": "test"}.get(kind, "array")
    label = LoopLabel((name,), f"the {what} on line {op.span.line}", steps=(step,))
    attrs: dict[str, Any] = {"label": label, "extra_slots": {}}
    t.builder.forget_loads()
    t.scratch.append([])
    yield attrs
    if private := t.scratch.pop():
        attrs |= {"private": tuple(private), "independent": False}


def _same_arrays(op: Operation, old: list[Meaning], new: list[Meaning]) -> list[Meaning]:
    if any(a is not b and not numbers_in([a]) for a, b in zip(old, new)):
        raise op.unsupported("that chooses between arrays as it runs")
    return new


def segments(op: Operation, count: int) -> list[list[SsaValue]]:
    """The operands, in the groups that `operandSegmentSizes` gives."""
    sizes = op.attribute("operandSegmentSizes", tuple)
    are_counts = len(sizes) == count and all(isinstance(n, int) and n >= 0 for n in sizes)
    if not are_counts or sum(sizes) != len(op.operands):
        raise op.error("needs a valid attribute `operandSegmentSizes`")
    return [op.operands[a:b] for a, b in pairwise(accumulate(sizes, initial=0))]


def for_loop(
    t: Translator,
    op: Operation,
    bounds: Sequence[Value],
    initial: Sequence[SsaValue],
    as_declared: Callable[[Value], Value] = lambda variable: variable,
) -> list[Meaning]:
    """Builds an `scf.for` or an `affine.for`."""
    block = t.body(op)
    if not block.arguments:
        raise op.error("needs a block with a variable")
    variable, *carried = block.arguments
    for values in (carried, op.results):
        op.check_types(values, types_of(initial))

    def body(variables: list[Value], state: list[Meaning]) -> list[Meaning]:
        arguments = [as_declared(variables[0]), *state]
        return t.yielded(t.inline(op, block, arguments, _yield_of(op)), op.results)

    axis = Axis(own_name(variable, "i"), *bounds)
    return counted_loops(t, op, [axis], t.all_of(initial), carried, body)


def _yield_of(op: Operation) -> str:
    return f"{op.name.partition('.')[0]}.yield"


@rule("scf.for")
def _for(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(max(len(op.operands), 3), len(op.results), regions=1)
    b, type = t.builder, t.number(op, op.operands[0]).type.element
    if type.kind != "i":
        raise op.error(f"counts in integers, not in `{op.operands[0].type}`")
    is_unsigned = "unsignedCmp" in op.attributes
    widen = partial(t.formula, f"arith.index_cast{'ui' * is_unsigned}", result=INDEX)
    bounds = [widen([t.number(op, value, type)]) for value in op.operands[:3]]
    for bound in bounds[:2] if is_unsigned else ():
        b.check(b.op("ge", bound, 0), SparseError, "The bounds of a loop must be below 2**62.")
    return for_loop(t, op, bounds, op.operands[3:], lambda variable: b.cast(variable, type))


@rule("scf.parallel")
def _parallel(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(results=len(op.results), regions=1)
    *bounds, initial = segments(op, 4)
    block = t.body(op)
    if not block.arguments or {len(group) for group in bounds} != {len(block.arguments)}:
        raise op.error("needs a lower bound, an upper bound and a step for each variable")
    op.check_types(op.results, types_of(initial))

    def body(variables: list[Value], totals: list[Meaning]) -> list[Meaning]:
        reduce = t.inline(op, block, variables, "scf.reduce")
        terms = t.yielded(reduce, op.results)
        reduce.check(regions=len(terms))
        combined = []
        for n, pair in enumerate(zip(totals, terms)):
            end = t.inline(reduce, t.body(reduce, n), pair, "scf.reduce.return")
            combined += t.yielded(end, op.results[n : n + 1])
        return combined

    names = (own_name(variable, "i") for variable in block.arguments)
    axes = list(map(Axis, names, *(t.indices(op, group) for group in bounds)))
    return counted_loops(t, op, axes, t.all_of(initial), op.results, body)


@rule("scf.while")
def _while(t: Translator, op: Operation) -> Sequence[Meaning]:
    """The IR's `while` passes on all that it carries, and then whatever else the test found."""
    op.check(results=len(op.results), regions=2)
    b, initial, (first, second) = t.builder, t.all_of(op.operands), (t.body(op, n) for n in (0, 1))
    op.check_types(first.arguments, types_of(op.operands))
    before = Block(_arguments(first.arguments, initial))
    with _loop(t, op, "trip", 1) as attrs:
        with b.inside(before):
            end = t.inline(op, first, with_numbers(initial, before.arguments), "scf.condition")
            end.check(operands=1 + len(op.results))
            go, *forwarded = end.operands
            end.check_types(forwarded, types_of(op.results))
            found = t.all_of(forwarded)
            passed = list(dict.fromkeys([*before.arguments, *numbers_in(found)]))
            b.emit("condition", [t.number(end, go, BOOL), *passed])

        def as_seen(copies: Sequence[Value]) -> list[Meaning]:
            return with_numbers(found, [copies[passed.index(n)] for n in numbers_in(found)])

        with b.inside(block_like(passed)) as after:
            end = t.inline(op, second, as_seen(after.arguments), "scf.yield")
            following = _same_arrays(op, initial, t.yielded(end, op.operands))
            b.emit("yield", numbers_in(following))
    types = [value.type for value in passed]
    return as_seen(b.emit("while", numbers_in(initial), types, [before, after], **attrs).results)


@rule("scf.if")
def _if(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=1, results=len(op.results), regions=2)
    return branch(t, op, t.number(op, op.operands[0], BOOL))


def branch(t: Translator, op: Operation, condition: Value) -> list[Meaning]:
    """Builds an `scf.if` or an `affine.if`. Outside loops, it may choose between new arrays."""
    sides: list[list[Meaning]] = []

    def is_new(meaning: Meaning) -> TypeGuard[Buffer]:
        is_made_here = isinstance(meaning, Buffer) and meaning.memref.op and not meaning.prefix
        return bool(is_made_here) and not t.scratch

    def side(number: int) -> list[Meaning]:
        return t.yielded(t.inline(op, t.body(op, number), [], _yield_of(op)), op.results)

    if condition.constant is not None:
        return side(0 if condition.constant else 1)
    blocks = [Block(), Block()]
    for number, block in enumerate(blocks):
        with t.builder.inside(block):
            sides.append(side(number))
    chosen = [n for n, (a, b) in enumerate(zip(*sides)) if a is not b and is_new(a) and is_new(b)]
    for meanings, block in zip(sides, blocks):
        for n, each in enumerate(meanings):
            meanings[n] = (each.memref, *each.sizes) if n in chosen and is_new(each) else each
        with t.builder.inside(block):
            t.builder.emit("yield", numbers_in(meanings))
    types = [value.type for value in numbers_in(_same_arrays(op, *sides))]
    made = with_numbers(sides[0], t.builder.emit("if", [condition], types, blocks).results)
    return [_chosen_array(each) if n in chosen else each for n, each in enumerate(made)]


def _chosen_array(results: Meaning) -> Buffer:
    memref, *sizes = numbers_in([results])
    return Buffer(memref, tuple(sizes), is_alias=True)
