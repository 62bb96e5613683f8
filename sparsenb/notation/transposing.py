"""Writes the transpose of a program that is linear in one input, as in reverse differentiation.

A tensor is *active* if it depends on that input. The statements are visited from the last to the
first. Each read of an active tensor becomes a write, of the result's weights times its factors:

    let t(i) = A(i,j) * x(j)        =>      let w1(i) = sum[j](w0(j) * A(i,j))
    y(j) = A(i,j) * t(i)                    let w2(j) = sum[i](w1(i) * A(i,j))

So a gather becomes a scatter, and a scatter a gather.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import count
from math import prod
from typing import NamedTuple

from sparsenb.notation.printing import show, show_subscript
from sparsenb.notation.program import Program, Statement
from sparsenb.notation.sizes import Shapes
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Apply, Expr, Literal, Reduce, Scatter, substitute
from sparsenb.support.errors import SparseError

type Extents = Mapping[Index, int]


class Transpose(NamedTuple):
    """A program's source, and the name of its one new input, which has the old result's shape."""

    source: str
    input: str


def transposed(program: Program, name: str, shapes: Shapes, extents: list[Extents]) -> Transpose:
    """The transpose in the input `name`, for these shapes and each statement's extents.

    The old statements stay, as temporaries, since some may compute factors.
    """
    (result,), active = program.results, _active_tensors(program, name)
    stem = next(stem for n in count(1) if (stem := "w" + "_" * n) not in program.source)
    fresh = (f"{stem}{number}" for number in count())
    weights = {result: [given := next(fresh)]}  # a tensor's weights are the sum of these tensors
    start = next(each for each in program.statements if each.target.name == result).span.start
    lines = [f"{program.source[:start]}let {program.source[start:]}"]
    hoisted = (each for each in program.statements if each.target.name not in program.source)
    lines += [f"let {show(each.target)} = {show(each.expression)}" for each in hoisted]
    for statement, own in zip(program.statements[::-1], extents[::-1]):
        target = statement.target.name
        parts = weights.get(target) if statement.update else weights.pop(target, None)
        if not parts or target not in active:
            continue
        # Two sums may have indices of one name, and those may now meet in one term.
        renamed = {index: Index(next(fresh)) for index in own if index.copy}
        own = {renamed.get(index, index): extent for index, extent in own.items()}
        body, weight = _body_and_weight(statement, parts)
        body = substitute(body, {old: Subscript.of(new) for old, new in renamed.items()})
        for read, factor in _reads(body, weight, active, own):
            weights.setdefault(read.name, []).append(part := next(fresh))
            # Tensors of ones give sizes to the indices whose ranges came from other reads.
            for index in _unsized(body, read, factor):
                ones = Access(next(fresh), (Subscript.of(index),))
                lines += [*_declaration(ones.name, (own[index],)), f"let {show(ones)} = i8(1)"]
                factor = Apply("mul", (factor, ones))
            lines += _write(part, read, factor, shapes[read.name], own)
    subscripts = tuple(Subscript.of(Index(next(fresh))) for _ in shapes[name])
    total = Access(next(fresh), subscripts)
    lines += [*_declaration(total.name, shapes[name], "dense"), f"{show(total)} = "]
    return Transpose("\n".join(lines) + show(_sum(weights.get(name, []), subscripts)), given)


def _active_tensors(program: Program, name: str) -> set[str]:
    """The input, and all that depends on it. A tensor must have one value wherever it is read."""
    active, read = {name}, set[str]()
    for statement in program.statements:
        own = {access.name for access in statement.expression.accesses}
        read |= own
        if (target := statement.target.name) in read:
            raise SparseError(f"`{target}` is assigned after it is read.", statement.span)
        if own & active:
            active.add(target)
    return active


def _body_and_weight(statement: Statement, parts: list[str]) -> tuple[Expr, Expr]:
    """A statement's right side, and the weight of the element that it goes to."""
    if statement.update not in (None, "add", "sub"):
        raise SparseError("It has an update that is not `+=` or `-=`.", statement.span)
    target, body = statement.target, statement.expression
    if isinstance(body, Scatter):
        target, body = body.target, body.body
    weight = _sum(parts, target.subscripts)
    return body, Apply("neg", (weight,)) if statement.update == "sub" else weight


def _reads(
    node: Expr, weight: Expr, active: set[str], extents: Extents
) -> Iterator[tuple[Access, Expr]]:
    """Each read of an active tensor, with the `weight` times all that multiplies that read."""

    def is_fixed(*parts: Expr) -> bool:
        return active.isdisjoint(access.name for part in parts for access in part.accesses)

    def inside(part: Expr, weight: Expr) -> Iterator[tuple[Access, Expr]]:
        return _reads(part, weight, active, extents)

    match node:
        case _ if is_fixed(node):
            pass
        case Access() if is_fixed(*node.parts):
            yield node, weight
        case Apply("add", terms) | Apply("cast", terms) if node.dtype.kind in "fc":
            for term in terms:
                yield from inside(term, weight)
        case Apply("sub" | "neg", (*added, subtracted)):
            for term in added:
                yield from inside(term, weight)
            yield from inside(subtracted, Apply("neg", (weight,)))
        case Apply("mul" | "div" as operator, (term, factor)) if is_fixed(factor):
            yield from inside(term, Apply(operator, (weight, factor)))
        case Apply("mul", (factor, term)) if is_fixed(factor):
            yield from inside(term, Apply("mul", (weight, factor)))
        case Apply("select", (test, one, other)) if is_fixed(test):
            yield from inside(one, Apply("select", (test, weight, Literal(0))))
            yield from inside(other, Apply("select", (test, Literal(0), weight)))
        case Reduce("mean", over, body):
            terms_in_all = Literal(prod(extents[index] for index in over))
            yield from inside(Reduce("add", over, body), Apply("div", (weight, terms_in_all)))
        case Reduce("add", over, body):
            for read, factor in inside(body, weight):
                unused = set(over).difference(read.indices, factor.indices)
                repeats = Literal(prod(extents[index] for index in unused))
                yield read, Apply("mul", (factor, repeats)) if unused else factor
        case _:
            raise SparseError("This is not a sum of the input's elements with factors.", node.span)


def _unsized(body: Expr, read: Access, weight: Expr) -> list[Index]:
    """The indices of a term to which its weight may not give the sizes that they have in `body`."""
    is_exact = all(s.spanning for access in body.accesses for s in access.subscripts)
    sized = {s.plain for access in weight.accesses for s in access.subscripts if is_exact}
    return [index for index in dict.fromkeys(read.indices + weight.indices) if index not in sized]


def _write(
    name: str, read: Access, weight: Expr, shape: tuple[int, ...], extents: Extents
) -> Iterator[str]:
    """The lines that add the weight to the place of a read, in a new tensor of this shape."""
    places, term = [], show(weight)
    for subscript, size in zip(read.subscripts, shape):
        place = show_subscript(subscript)
        clamped = f"min(max({place}, 0), {size - 1})"
        if subscript.pad == "wrap":
            place = f"({place}) % {size}"
        elif subscript.pad not in (None, "edge"):
            place, term = clamped, f"where({clamped} == ({place}), {term}, 0)"
        elif subscript.pad or (subscript.plain and extents[subscript.plain] < size):
            place = clamped
        places.append(place)
    if summed := [str(index) for index in weight.indices if index not in read.indices]:
        term = f"sum[{','.join(summed)}]({term})"
    yield from _declaration(name, shape)
    yield f"let {name}({', '.join(places)}) = {term}" if places else f"let {name} = {term}"


def _declaration(name: str, shape: tuple[int, ...], format: str = "") -> list[str]:
    return [f"{name}: {format} {list(shape)}"] if shape else []


def _sum(names: list[str], subscripts: tuple[Subscript, ...]) -> Expr:
    terms: list[Expr] = [Access(name, subscripts) for name in names] or [Literal(0.0)]
    return reduce(lambda left, right: Apply("add", (left, right)), terms)
