"""Runs the operations on scalars, in a function's own block or in the body of a loop nest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

from sparsenb.importer.calls import CallStack
from sparsenb.importer.scalars import CONSTANTS, SCALARS, compute, constant_value
from sparsenb.importer.tensors.draft import BoundsCheck, Draft, NamedTensor, is_known_at_call
from sparsenb.importer.tensors.formulas import (
    BOOL,
    FALSE,
    I64,
    TRUE,
    Formula,
    FormulaAlgebra,
    apply,
    index,
    is_affine,
    number,
    presence,
    when,
    where_present,
)
from sparsenb.importer.tensors.sharing import LONGEST, shortened
from sparsenb.importer.tree import (
    BasicBlock,
    ElementType,
    Operation,
    SsaValue,
    TypedNumber,
    types_of,
)
from sparsenb.storage.levels import Level
from sparsenb.support.stack import recursive

_YIELDS = ("linalg.yield", "sparse_tensor.yield", "scf.yield", "tensor.yield")


@dataclass
class Bindings:
    """What each value stands for, at one place in a function.

    `loops` has the size of each loop around that place, and `guard` says when it is reached.
    """

    draft: Draft
    calls: CallStack
    values: dict[SsaValue, Formula | NamedTensor] = field(default_factory=dict)
    loops: Mapping[str, Formula] = field(default_factory=dict)
    guard: Formula = TRUE

    def scalar(self, op: Operation, value: SsaValue) -> Formula:
        if not isinstance(found := self.values[value], Formula):
            raise op.error(f"needs a scalar, but `%{value.name}` is `{value.type}`")
        return found

    def tensor(self, op: Operation, value: SsaValue) -> NamedTensor:
        if not isinstance(found := self.values[value], NamedTensor):
            raise op.error(f"needs a tensor, but `%{value.name}` is `{value.type}`")
        return found

    def as_tensor(self, value: SsaValue) -> NamedTensor:
        """A value as a tensor, which has rank 0 if the value is a scalar."""
        if isinstance(found := self.values[value], NamedTensor):
            return found
        return NamedTensor(value.name, found.dtype, uniform=found)

    def scalars(self, op: Operation) -> list[Formula]:
        return [self.scalar(op, value) for value in op.operands]

    def define(self, op: Operation, results: Sequence[Formula | NamedTensor]) -> None:
        """Records an operation's results, which must be what its types say."""
        self.calls.count(op)
        op.check(results=len(results), regions=len(op.regions))
        for value, result in zip(op.results, results):
            rank = len(result.shape) if isinstance(result, NamedTensor) else None
            is_alike = rank == getattr(value.type, "rank", None)
            if not is_alike or result.dtype != value.type.element.dtype(op.span):
                raise op.error(f"cannot give the type `{value.type}` here")
            if isinstance(result, Formula) and result.length > LONGEST:
                if not result.has("old"):
                    result = shortened(self.draft, result, self.loops)
                elif result.length > 20 * LONGEST:  # its term is shortened once that is known
                    raise op.unsupported("in so long a reduction")
            self.values[value] = result

    @recursive
    def region(
        self, op: Operation, blocks: Sequence[BasicBlock], arguments: Sequence[Formula]
    ) -> list[Formula]:
        """Runs a region of `op` on these arguments, and returns what it yields."""
        if len(blocks) != 1 or not blocks[0].operations:
            raise op.error("needs a region of one block, which yields a value")
        (block,) = blocks
        *inner, last = block.operations
        types = types_of(block.arguments)
        is_scalar = all(isinstance(type, ElementType) for type in types)
        wanted = [argument.dtype for argument in arguments]
        if not is_scalar or [type.element.dtype(op.span) for type in types] != wanted:
            raise op.error("needs a block with one argument for each operand, of its element type")
        if last.name not in _YIELDS:
            raise op.error(f"has a region that ends in `{last.name[:60]}`, not in a yield")
        self.values.update(zip(block.arguments, arguments))
        for each in inner:
            self.define(each, self.run(each))
        return self.scalars(last)

    def case(
        self, op: Operation, which: int, guard: Formula, *arguments: Formula
    ) -> Formula | None:
        """What a region yields, or None if it is empty. It is reached only where `guard` holds."""
        if not op.regions[which]:
            return None
        inside = replace(self, guard=apply("and", self.guard, guard))
        yielded = inside.region(op, op.regions[which], arguments)
        wanted = BOOL if op.name == "sparse_tensor.select" else _nothing(op).dtype
        if [value.dtype for value in yielded] != [wanted]:
            raise op.error("has a region that yields the wrong type")
        return yielded[0]

    def run(self, op: Operation) -> Sequence[Formula]:
        """The results of an operation that gives scalars."""
        if op.name in SCALARS:
            return [compute(FormulaAlgebra(), op, self.scalars(op))]
        if op.name in CONSTANTS:
            value = constant_value(op)
            return [number(value, value.dtype)]
        if op.name == "scf.if":
            return _if(self, op)
        if op.name not in _OPERATIONS:
            raise op.unsupported("inside a loop nest's body" if self.loops else "among tensors")
        return [_OPERATIONS[op.name](self, op)]

    def subscripts(
        self, op: Operation, tensor: NamedTensor, values: Sequence[SsaValue]
    ) -> list[Formula]:
        place = [self.scalar(op, value) for value in values]
        if [subscript.dtype for subscript in place] != [I64] * len(tensor.shape):
            raise op.error(f"needs {len(tensor.shape)} subscripts of the type `index`")
        return place

    def element(self, tensor: NamedTensor, subscripts: Sequence[Formula], op: Operation) -> Formula:
        """Reads a tensor. Affine subscripts are checked before the call, and others as it runs."""
        for place, size in zip(subscripts, tensor.shape):
            if place.operator != "index" and is_affine(place) and is_known_at_call(place):
                self.draft.require(BoundsCheck(place, size, self.loops, tensor.hint, op.span))
        return replace(tensor.read(subscripts), span=op.span)


def _loop_index(at: Bindings, op: Operation) -> Formula:
    op.check(operands=0, results=1)
    names, dimension = list(at.loops), op.attribute("dim", TypedNumber).value
    if dimension not in range(len(names)):
        raise op.error(f"asks for loop {dimension}, but there are {len(names)}")
    return index(names[int(dimension)])


def _dim(at: Bindings, op: Operation) -> Formula:
    """`tensor.dim`, and `sparse_tensor.lvl`, which counts the levels and not the dimensions."""
    op.check(operands=2, results=1)
    tensor, axis = at.tensor(op, op.operands[0]), at.scalar(op, op.operands[1]).number
    if axis is None:
        raise op.unsupported("with an axis that is not a constant")
    sizes = tensor.shape if op.name == "tensor.dim" else _level_sizes(tensor)
    if axis not in range(len(sizes)):
        raise op.error(f"asks for axis {axis}, but the tensor has rank {len(sizes)}")
    return sizes[int(axis)]


def _level_sizes(tensor: NamedTensor) -> tuple[Formula, ...]:
    def size(level: Level) -> Formula:
        whole = tensor.shape[level.dimension]
        blocks = whole if level.divisor == 1 else apply("floordiv", whole, number(level.divisor))
        return number(level.modulus) if level.modulus else blocks

    return tuple(map(size, tensor.declared_format.levels))


def _extract(at: Bindings, op: Operation) -> Formula:
    if not op.operands:
        raise op.error("needs a tensor")
    tensor = at.tensor(op, op.operands[0])
    place = at.subscripts(op, tensor, op.operands[1:])

    def guarded(subscript: Formula, size: Formula) -> Formula:
        if subscript.operator == "index" and at.loops[subscript.detail] == size:
            return subscript
        if at.guard != TRUE:  # where it is not reached, it may be out of bounds
            return apply("select", at.guard, subscript, number(0))
        return at.draft.shifted(subscript, number(0), is_whole=False)

    value = at.element(tensor, list(map(guarded, place, tensor.shape)), op)
    is_known = len(place) == 1 and place[0].number in range(len(tensor.elements))
    return tensor.elements[place[0].number] if is_known else value


def _if(at: Bindings, op: Operation) -> list[Formula]:
    op.check(operands=1, results=len(op.results), regions=2)
    (condition,) = at.scalars(op)
    if condition.dtype != BOOL or not op.results:
        raise op.unsupported("that does not choose between scalars")
    guards = apply("and", at.guard, condition), apply("and", at.guard, apply("not", condition))
    sides = [replace(at, guard=g).region(op, side, ()) for g, side in zip(guards, op.regions)]
    if [value.dtype for value in sides[0]] != [value.dtype for value in sides[1]]:
        raise op.error("yields different types on its two sides")
    return [apply("select", condition, *pair) for pair in zip(*sides)]


def _unary(at: Bindings, op: Operation) -> Formula:
    op.check(operands=1, results=1, regions=2)
    (entry,) = at.scalars(op)
    here = presence(entry)
    gone = apply("not", here)
    present, absent = at.case(op, 0, here, where_present(entry)), at.case(op, 1, gone)
    if present and absent:
        either = apply("select", here, present, absent)
        return either if absent.number == 0 else Formula("always", (either,), either.dtype)
    return when(here, present) if present else when(gone, absent) if absent else _nothing(op)


def _binary(at: Bindings, op: Operation) -> Formula:
    op.check(operands=2, results=1, regions=3)
    entries = at.scalars(op)
    (x, y), (has_x, has_y) = map(where_present, entries), map(presence, entries)
    both = apply("and", has_x, has_y)
    only_x, only_y = (apply("and", p, apply("not", q)) for p, q in permutations((has_x, has_y)))
    overlap = at.case(op, 0, both, x, y)
    left = x if op.attributes.get("left_identity") else at.case(op, 1, only_x, x)
    right = y if op.attributes.get("right_identity") else at.case(op, 2, only_y, y)
    if any(side and side.dtype != _nothing(op).dtype for side in (left, right)):
        raise op.error("can pass on only an operand of the result's type")
    if overlap and left and right:
        with_x = apply("select", has_y, overlap, left)
        return when(apply("or", has_x, has_y), apply("select", has_x, with_x, right))
    if overlap and left:
        return when(has_x, apply("select", has_y, overlap, left))
    if overlap and right:
        return when(has_y, apply("select", has_x, overlap, right))
    if left and right:
        return when(apply("xor", has_x, has_y), apply("select", has_x, left, right))
    cases = (both, overlap), (only_x, left), (only_y, right)
    return next((when(guard, value) for guard, value in cases if value), _nothing(op))


def _nothing(op: Operation) -> Formula:
    """A result that is absent everywhere."""
    return when(FALSE, number(0, op.results[0].type.element.dtype(op.span)))


def _select(at: Bindings, op: Operation) -> Formula:
    op.check(operands=1, results=1, regions=1)
    (entry,) = at.scalars(op)
    here, value = presence(entry), where_present(entry)
    if not (is_kept := at.case(op, 0, here, value)):
        raise op.error("needs a region that says which entries to keep")
    return when(apply("and", here, is_kept), value)


def _reduce(at: Bindings, op: Operation) -> Formula:
    op.check(operands=3, results=1, regions=1)
    x, y, identity = at.scalars(op)
    if len({x.dtype, y.dtype, identity.dtype}) > 1:
        raise op.error("needs operands of one type")
    has_term = apply("and", presence(x), presence(y))
    if not (combined := at.case(op, 0, has_term, where_present(x), where_present(y))):
        raise op.error("needs a region that combines two values")
    if combined.has("old"):
        return Formula("semiring", (combined, has_term, identity), combined.dtype)
    alone = apply("select", presence(x), x, y)
    return when(apply("or", presence(x), presence(y)), apply("select", has_term, combined, alone))


_OPERATIONS: dict[str, Callable[[Bindings, Operation], Formula]] = {
    "linalg.index": _loop_index,
    "tensor.dim": _dim,
    "sparse_tensor.lvl": _dim,
    "tensor.extract": _extract,
    "sparse_tensor.unary": _unary,
    "sparse_tensor.binary": _binary,
    "sparse_tensor.select": _select,
    "sparse_tensor.reduce": _reduce,
}
