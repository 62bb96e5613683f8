"""An IR builder with value numbering and run-time checks, for translating Python."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sparsenb.ir.builder import Builder, Operand, Values, named
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.opcodes import POLYNOMIAL_MATH
from sparsenb.ir.types import BOOL, F64, INDEX, Type
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS

_MAX_OPERATIONS = 200_000


class NestBuilder(Builder):
    """Builds each expression once (value numbering), so that equal values are the same `Value`.

    Values of type index are Python integers. Arithmetic on them never wraps: a later pass checks
    whatever it cannot prove to fit.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._scopes: dict[Block, ChainMap[Hashable, Value]] = {self.block: ChainMap()}
        self._memory = 0  # changes whenever an array may have
        self._operations = 0
        self.assumption = self.truth(True)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        self._scopes.setdefault(block, self._scopes[self.block].new_child())
        with super().inside(block):
            yield block

    @contextmanager
    def assuming(self, condition: Value) -> Iterator[None]:
        """Guards the checks that are built inside: they raise only if `condition` holds."""
        outer, self.assumption = self.assumption, condition
        yield
        self.assumption = outer

    def emit(
        self,
        name: str,
        operands: Values = (),
        types: Sequence[Type] = (),
        blocks: Sequence[Block] = (),
        **attrs: Any,
    ) -> Op:
        if name in POLYNOMIAL_MATH and types[0] == F64:
            attrs["library"] = True  # as Python does, since a polynomial's last bit may differ
        return super().emit(name, operands, types, blocks, **attrs)

    def pure(self, name: str, operands: Values, type: Type) -> Value:
        self._operations += 1
        if self._operations > _MAX_OPERATIONS:
            raise SparseError("This loop nest is too large to compile.", self.origin.span)
        known, key = self._scopes[self.block], (name, type, *operands)
        if key not in known:
            is_integer = type == INDEX and all(value.constant is not None for value in operands)
            known[key] = (self._fold_integers if is_integer else super().pure)(name, operands, type)
        return known[key]

    def _fold_integers(self, name: str, operands: Values, type: Type) -> Value:
        if name in ("div", "rem") and operands[0].constant >= 0 and operands[1].constant > 0:
            return self.constant(divmod(operands[0].constant, operands[1].constant)[name == "rem"])
        if name in ("add", "sub", "mul", "neg"):
            exact = OPERATORS[name].function(*(int(v.constant) for v in operands), dtype=object)
            if not -(2**63) <= exact < 2**63:
                return self.emit(name, operands, [type]).result
        return super().pure(name, operands, type)

    def pick(self, condition: Value, then: Value, otherwise: Value) -> Value:
        """Builds a select. One that sets or clears a flag is an `or` or `and`, which can reduce."""
        if then.type == BOOL and then is not otherwise:
            if then.constant is not None:
                if then.constant:
                    return self.op("or", otherwise, condition)
                return self.op("and", otherwise, self.negate(condition))
            if otherwise.constant is not None:
                return self.pick(self.negate(condition), otherwise, then)
        return self.select(condition, then, otherwise)

    def size(self, memref: Value, axis: int) -> Value:
        """An argument's size along an axis, under the name that the analyses show."""
        return named(self.dim(memref, axis), f"{memref.name}.size{axis}")

    def load(self, memref: Value, *subscripts: Operand, **attrs: Any) -> Value:
        known, key = self._scopes[self.block], (self._memory, memref, *subscripts)
        if key not in known:
            with self.at(tensor=memref.name):
                known[key] = super().load(memref, *subscripts, **attrs)
        return known[key]

    def store(self, value: Operand, memref: Value, *subscripts: Operand, **attrs: Any) -> None:
        self.forget_loads()
        with self.at(tensor=memref.name):
            super().store(value, memref, *subscripts, **attrs)

    def forget_loads(self) -> None:
        self._memory += 1

    def require(
        self, condition: Value, message: str, error: Callable[..., Exception], *details: Value
    ) -> None:
        excused = self.op("or", self.negate(self.assumption), condition)
        super().require(excused, message, error, *details)

    def check(
        self, condition: Value, error: type[SparseError], message: str, hint: str = ""
    ) -> None:
        """Raises `error` at the current place in the source unless `condition` holds."""
        span = self.origin.span
        self.require(condition, message, lambda: error(message, span, hint))

    def refuse(self, message: str, hint: str = "") -> SparseError:
        return SparseError(message, self.origin.span, hint)
