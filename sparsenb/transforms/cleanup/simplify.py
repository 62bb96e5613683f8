"""Tidies structured IR, so that the passes that build it can stay naive.

One copy of the function folds constants, shares and hoists operations (see `code_motion`), and
replaces carried values that need no loop. What that leaves unused is then removed (see
`dead_code`).
"""

from collections.abc import Sequence

from sparsenb.analysis.aliasing import written_arrays
from sparsenb.ir.core import Block, Function, Op, Value, users
from sparsenb.ir.opcodes import ELEMENTWISE, LOOPS, READS
from sparsenb.ir.structure import carried_arguments, initial_values
from sparsenb.ir.types import BOOL, Scalar
from sparsenb.transforms.cleanup.code_motion import HoistingRewriter, sink_slow_calls
from sparsenb.transforms.cleanup.dead_code import remove_dead_code


def simplify(function: Function, arguments_overlap: bool = False) -> Function:
    """A tidier copy. With `arguments_overlap`, a store to one argument may change another."""
    simplified = _Simplifier(function, arguments_overlap).run(function)
    remove_dead_code(simplified)
    sink_slow_calls(simplified)
    return simplified


class _Simplifier(HoistingRewriter):
    def __init__(self, function: Function, arguments_overlap: bool) -> None:
        super().__init__(function.name)
        overlapping = function.arguments if arguments_overlap else []
        self.written = written_arrays(function, overlapping)
        self.copies = _CopyPropagation(function)
        self.entered: list[list[Value]] = []  # the bounds of the `for` loops around this place

    def new(self, old: Value) -> Value:
        old = self.copies.original(old)
        if old.op and old.op.name == "lt" and old.op.operands in self.entered:
            return self.builder.truth(True)  # a loop that is running is not empty
        if old not in self.mapping:
            self.mapping[old] = super().new(old)
        return self.mapping[old]

    def rewrite(self, op: Op) -> Sequence[Value]:
        operands = self.all_new(op.operands)
        if op.name in ELEMENTWISE and not op.attrs:
            return [self.builder.pure(op.name, operands, op.result.type)]
        if op.name in READS and op.operands[0] not in self.written:
            self.builder.read_only.add(operands[0])
        if op.name == "assert" and operands[0].constant:
            return []
        if op.name == "if" and operands[0].constant is not None:
            taken, other = op.blocks if operands[0].constant else reversed(op.blocks)
            if not any(inner.label for inner in other.walk()):
                return self.inline(taken, [])
        self.entered.append(op.operands[:2] if op.name == "for" else [])
        blocks = [self.rewrite_block(block, op.name in LOOPS) for block in op.blocks]
        self.entered.pop()
        types = [result.type for result in op.results]
        copied = self.builder.emit(op.name, operands, types, blocks, **op.attrs)
        for old, new in zip(op.results, copied.results):
            new.name = new.name or old.name
        if op.name == "for":
            return [self.closed_form(copied, n) or r for n, r in enumerate(copied.results)]
        return copied.results

    def closed_form(self, loop: Op, number: int) -> Value | None:
        """A result of a `for`, computed without the loop. Here `k` does not change in it.

        for i in a..b: n += k          n + trips * k
        for i in a..b: seen |= k       seen | (a < b & k)
        for i in a..b: seen = True     seen | (a < b)
        """
        builder, (body,) = self.builder, loop.blocks
        lower, upper, step = loop.operands[:3]
        initial, carried = loop.operands[3 + number], body.arguments[1 + number]
        following = body.terminator.operands[number]
        type, update = carried.type, following.op
        if type == BOOL and following.constant:
            return builder.op("or", initial, builder.op("lt", lower, upper))
        if not (isinstance(type, Scalar) and type.kind in "biu" and update):
            return None
        others = [operand for operand in update.operands if operand is not carried]
        if update.name not in ("add", "or") or len(others) != 1:
            return None
        (amount,) = others
        if not builder.is_visible(amount):
            return None
        # A cursor that the body reads must be kept anyway, and is best left as it is.
        uses = users(body)
        if len(uses[carried]) > 1 or len(uses[following]) > 1:
            return None
        # Let go of the initial value, so that an enclosing loop does not count this as a use.
        loop.operands[3 + number] = builder.constant(0, type)
        if update.name == "add":
            trips = builder.cast(self.trips(lower, upper, step), type)
            return builder.add(initial, builder.mul(trips, amount))
        runs = builder.op("lt", lower, upper)
        added = builder.op("and", runs, amount) if type == BOOL else builder.select(runs, amount, 0)
        return builder.op("or", initial, added)

    def trips(self, lower: Value, upper: Value, step: Value) -> Value:
        builder = self.builder
        length = builder.sub(builder.op("max", upper, lower), lower)
        return builder.op("div", builder.add(length, builder.sub(step, 1)), step)


class _CopyPropagation:
    """Copy propagation: finds the results and carried values that equal a value from outside.

    r = for i carrying a = x:           for i:
      use(a)                              use(x)
      yield a
    use(r)                              use(x)
    """

    def __init__(self, function: Function) -> None:
        self.same: dict[Value, Value] = {}
        self.scan_block(function.entry)

    def original(self, value: Value) -> Value:
        while value in self.same:
            value = self.same[value]
        return value

    def scan_block(self, block: Block) -> None:
        """Scans each operation after those before it and those inside it."""
        for op in block.ops:
            if op.blocks and op.name != "reduce":
                for inner in op.blocks:
                    self.scan_block(inner)
                self.scan(op)

    def scan(self, op: Op) -> None:
        ends = [block.terminator.operands for block in op.blocks]
        if op.name == "if":
            for result, then, otherwise in zip(op.results, *ends):
                if self.original(then) is self.original(otherwise):
                    self.same[result] = then
        elif op.name in ("for", "merge"):
            starts, carried = initial_values(op), carried_arguments(op)
            for initial, following, *copies in zip(starts, ends[0], carried, op.results):
                self.scan_carried(initial, following, copies)
        elif op.name == "while" and ends[0][1 : 1 + len(op.operands)] == op.blocks[0].arguments:
            groups = op.blocks[0].arguments, op.blocks[1].arguments, op.results
            for initial, following, *copies in zip(op.operands, ends[1], *groups):
                self.scan_carried(initial, following, copies)

    def scan_carried(self, initial: Value, following: Value, copies: list[Value]) -> None:
        if self.original(following) in (self.original(initial), *copies):
            self.same.update(dict.fromkeys(copies, initial))
