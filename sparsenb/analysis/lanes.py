"""Uniformity analysis: how a loop's values differ between vector lanes, one for each iteration."""

from sparsenb.ir.core import Op, Value
from sparsenb.ir.opcodes import ELEMENTWISE, LIBRARY_MATH, POLYNOMIAL_MATH
from sparsenb.ir.structure import carried_arguments, first_initial, handovers
from sparsenb.ir.types import I64, INDEX, MemRef, Scalar

_HANDLED = ELEMENTWISE | {"load", "store", "assert", "dim", "worker", "threads", "prefetch"}
_CONTROL = {"for", "while", "merge", "if", "yield", "condition"}


class Uniformity:
    """Finds for each value whether it is the same in all lanes, has a fixed stride, or `varies`."""

    def __init__(self, loop: Op) -> None:
        """The loop is a `for`, whose variable goes up by 1, or a `merge`, whose variable jumps."""
        self.loop = loop
        self.body = loop.blocks[0]
        self.ops = list(self.body.walk())
        self.varying: set[Value] = set(self.body.arguments)
        while self._spread():
            pass
        self.strides: dict[Value, int] = {self.body.arguments[0]: 1} if loop.name == "for" else {}
        for op in self.ops:
            if len(op.results) == 1 and (stride := self._stride(op)):
                self.strides[op.result] = stride

    def varies(self, *values: Value) -> bool:
        return not self.varying.isdisjoint(values)

    def is_contiguous(self, subscripts: list[Value]) -> bool:
        *outer, last = subscripts
        return not self.varies(*outer) and self.strides.get(last) == 1

    def scattered(self, name: str) -> list[Op]:
        """The loads or the stores whose lanes do not touch neighbouring elements."""
        accesses = ((op, subscripts_of(op)) for op in self.ops if op.name == name)
        return [op for op, at in accesses if self.varies(*at) and not self.is_contiguous(at)]

    def obstacle(self) -> str:
        """What keeps the loop off vector lanes, if anything does."""
        if self.loop.name == "for" and self.loop.operands[2].constant != 1:
            return "its step is not 1"
        return next(filter(None, map(self._obstacle, self.ops)), "")

    def _obstacle(self, op: Op) -> str:
        values = [*op.operands, *op.results]
        if op.name not in _HANDLED | _CONTROL:
            return f"it holds `{op.name}`"
        bounds = op.operands[:1] if op.name == "condition" else []
        if op.name in ("for", "merge"):
            bounds = op.operands[: first_initial(op)]
        if self.varies(*bounds):
            return "each lane would need an inner loop of its own length"
        if op.name == "store" and not self.varies(*subscripts_of(op)):
            return "its lanes would write one element"
        if not self.varies(*values):
            return ""
        if op.name in LIBRARY_MATH - POLYNOMIAL_MATH or op.attrs.get("library"):
            return f"`{op.name}` is a library call on one number"
        if any(isinstance(v.type, MemRef) and (v.type.strided or self.varies(v)) for v in values):
            return "an array's strides are not known"
        return ""

    def _spread(self) -> bool:
        """Marks what depends on a varying value, once. Returns whether it marked anything new."""
        before = len(self.varying)
        for op in self.ops:
            for user, index, receiver in handovers(op):
                if user.operands[index] in self.varying:
                    self.varying.add(receiver)
            decides = op.operands[:1] if op.name == "if" else () if op.blocks else op.operands
            if self.varies(*decides):
                self.varying.update(op.results)
        return len(self.varying) > before

    def _stride(self, op: Op) -> int | None:
        if op.result.type not in (INDEX, I64) or not self.varies(op.result):
            return None
        strides = [self.strides.get(v) if self.varies(v) else 0 for v in op.operands]
        known = [stride for stride in strides if stride is not None]
        if len(known) < len(strides):
            return None
        match op.name:
            case "cast":
                return known[0]
            case "add":
                return known[0] + known[1]
            case "sub":
                return known[0] - known[1]
            case "mul" if op.operands[1].constant is not None:
                return known[0] * int(op.operands[1].constant)
        return None

    @property
    def widest(self) -> int:
        """The size in bytes of the widest element on the lanes. A complex one counts as 8."""
        held = [*carried_arguments(self.loop), *(op.result for op in self.ops if op.name == "load")]
        held += [op.operands[0] for op in self.ops if op.name == "store"]
        types = (v.type for v in held if self.varies(v) and isinstance(v.type, Scalar))
        return min(8, max((type.element.dtype.itemsize for type in types), default=8))


def subscripts_of(op: Op) -> list[Value]:
    return op.operands[2:] if op.name == "store" else op.operands[1:]
