"""The operations that stand for a `linalg.generic`."""

from collections.abc import Callable, Sequence

import numpy as np

from sparsenb.importer.linalg import ELEMENTWISE, PRODUCTS
from sparsenb.importer.scalars import SCALARS, Signless, compute
from sparsenb.importer.tensors.bodies import Bindings
from sparsenb.importer.tensors.draft import NamedTensor, format_of, indices_for
from sparsenb.importer.tensors.formulas import Formula, FormulaAlgebra, apply, index, number
from sparsenb.importer.tensors.nests import LoopNest, ins_and_outs, read_maps
from sparsenb.importer.tree import Opaque, Operation


def _arithmetic(op: Operation, name: str, *arguments: Formula) -> Formula:
    """One of `ELEMENTWISE`, on whatever type the arguments have. On `i1`, a sum is an `or`."""
    dtype = arguments[0].dtype
    rows = dict(zip(("f", "biu", "c"), ELEMENTWISE[name]))
    row = next((SCALARS[row] for kinds, row in rows.items() if dtype.kind in kinds), None)
    if not row or [argument.dtype for argument in arguments] != [dtype] * len(row.takes):
        raise op.error("cannot take operands of these types")
    row = SCALARS["arith.ori"] if (name, dtype.kind) == ("add", "b") else row
    return row.build(FormulaAlgebra(), arguments, dtype)


def converted(op: Operation, element: Formula, dtype: np.dtype) -> Formula:
    """An element in the result's type. An integer is read as signed, unless `op` says otherwise."""
    value, how = Signless(FormulaAlgebra(), element), op.attributes.get("cast")
    if element.dtype.kind == "c" and dtype.kind != "c":
        raise op.error("cannot make a complex number real")
    if element.dtype != dtype and element.dtype.kind in "bi":
        is_unsigned = isinstance(how, Opaque) and how.body == "cast_unsigned"
        return (value.unsigned if is_unsigned else value.signed).truncated(dtype).value
    return value.to(dtype).value


def _loop_name(letter: str, spec: str) -> str:
    """`H` is the loop `h` over the result, and `h` the loop `kh` over the window."""
    return f"k{letter}" if letter.islower() and letter.upper() in spec else letter.lower()


def _steps(op: Operation, name: str, count: int) -> list[Formula]:
    """A convolution's `strides` or `dilations`."""
    return list(map(number, op.integers(name, count) if name in op.attributes else [1] * count))


def _product(at: Bindings, op: Operation, name: str) -> LoopNest:
    spec = PRODUCTS[name]
    words = spec.replace("->", ",").split(",")
    letters = dict.fromkeys(words[-1] + "".join(words))
    loops = tuple(_loop_name(letter, spec) for letter in letters)
    subscripts = [[index(_loop_name(letter, spec)) for letter in word] for word in words]
    slides = [(axis, letter) for axis, letter in enumerate(words[0]) if letter.isupper()]
    strides, dilations = (_steps(op, each, len(slides)) for each in ("strides", "dilations"))
    for (axis, letter), stride, dilation in zip(slides, strides, dilations):
        inner = apply("mul", dilation, index(_loop_name(letter.lower(), spec)))
        subscripts[0][axis] = apply("add", apply("mul", stride, subscripts[0][axis]), inner)
    if "indexing_maps" in op.attributes:
        loops, subscripts = read_maps(op)

    def body(_: Bindings, elements: Sequence[Formula]) -> list[Formula]:
        if len(elements) != len(words):
            raise op.error(f"must have {len(words)} operands")
        *factors, old = (converted(op, each, elements[-1].dtype) for each in elements)
        if name.startswith("pooling"):
            return [_arithmetic(op, name[-3:].replace("sum", "add"), old, factors[0])]
        if name.startswith("quantized"):
            factors = [_arithmetic(op, "sub", *pair) for pair in zip(factors, factors[2:])]
        return [_arithmetic(op, "add", old, _arithmetic(op, "mul", *factors))]

    return LoopNest(loops, subscripts, *ins_and_outs(at, op), body)


def _over(
    place: Sequence[Formula],
    subscripts: Sequence[Sequence[Formula]],
    operands: tuple[Sequence[NamedTensor], Sequence[NamedTensor]],
    body: Callable[[Bindings, Sequence[Formula]], Sequence[Formula]],
) -> LoopNest:
    return LoopNest(tuple(each.detail for each in place), subscripts, *operands, body)


def _pointwise(at: Bindings, op: Operation, name: str) -> LoopNest:
    ins, outs = ins_and_outs(at, op)
    place = indices_for(len(outs[0].shape))

    def body(inside: Bindings, elements: Sequence[Formula]) -> Sequence[Formula]:
        if name == "map":
            op.check(results=1, regions=1)
            takes_old = [len(block.arguments) for block in op.regions[0]] == [len(elements)]
            return inside.region(op, op.regions[0], elements if takes_old else elements[:-1])
        if not ins:
            raise op.error("needs an operand in `ins`")
        if name == "copy":
            return [converted(op, elements[0], outs[0].dtype)]
        return [_arithmetic(op, name, *elements[:-1])]

    return _over(place, [place] * len(op.operands), (ins, outs), body)


def _axes(op: Operation, name: str, rank: int) -> tuple[int, ...]:
    axes = op.attribute(name, tuple)
    if not all(type(axis) is int and 0 <= axis < rank for axis in axes) or len({*axes}) < len(axes):
        raise op.error(f"needs different axes below {rank} as its `{name}`")
    return axes


def _rearrangement(at: Bindings, op: Operation, name: str) -> LoopNest:
    ins, outs = ins_and_outs(at, op)
    place = indices_for(rank := len(outs[0].shape))
    if name == "transpose":
        read = [place[n] for n in np.argsort(_axes(op, "permutation", rank))]
    else:
        read = [each for n, each in enumerate(place) if n not in _axes(op, "dimensions", rank)]
    return _over(place, [read, place], (ins, outs), lambda _, elements: elements[:1])


def _reduction(at: Bindings, op: Operation, name: str) -> LoopNest:
    op.check(results=len(op.results), regions=1)
    ins, outs = ins_and_outs(at, op)
    place = indices_for(rank := len([*ins, *outs][0].shape))
    kept = [each for n, each in enumerate(place) if n not in _axes(op, "dimensions", rank)]
    subscripts = [place] * len(ins) + [kept] * len(outs)
    return _over(place, subscripts, (ins, outs), lambda b, each: b.region(op, op.regions[0], each))


def elementwise(at: Bindings, op: Operation) -> LoopNest:
    """An operation of `arith`, `math` or `complex` on whole tensors."""
    op.check(results=1)
    ins = [at.as_tensor(value) for value in op.operands]
    shape = max((tensor.shape for tensor in ins), key=len, default=())
    type, place = op.results[0].type, indices_for(len(shape))
    outs = NamedTensor(
        op.results[0].name, type.element.dtype(op.span), format_of(type, op.span), shape
    )
    subscripts = [place[: len(tensor.shape)] for tensor in (*ins, outs)]
    return _over(
        place, subscripts, (ins, [outs]), lambda _, each: [compute(FormulaAlgebra(), op, each[:-1])]
    )


NAMED_NESTS: dict[str, Callable[[Bindings, Operation, str], LoopNest]] = {
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys((*ELEMENTWISE, "copy", "map"), _pointwise),
    "transpose": _rearrangement,
    "broadcast": _rearrangement,
    "reduce": _reduction,
}
