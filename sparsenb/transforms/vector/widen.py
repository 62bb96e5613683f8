"""Rewrites a loop's body so that one pass does several iterations, one in each vector lane.

    x = a[p]; y[p] = x * s      =>      x = a[p : p+8]; y[p : p+8] = x * broadcast(s)

Inner loops are the same for every lane, so they stay as they are and carry vectors.
"""

from collections.abc import Sequence
from itertools import cycle

from sparsenb.analysis.lanes import Uniformity, subscripts_of
from sparsenb.ir.builder import Builder, Operand, Values
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.places import holds_its_own, step_operands
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import carried_arguments, first_initial, label_and_brief
from sparsenb.ir.types import BOOL, INDEX, Scalar, Type, Vector
from sparsenb.support.hardware import DEFAULT_TUNING
from sparsenb.support.operators import PLACES


class Widener(Rewriter):
    """Builds a loop body on vectors.

    A value with a stride is kept as its first lane, until its other lanes are needed.
    """

    def __init__(self, outer: Rewriter, lanes: Uniformity, width: int, mask: Value | None) -> None:
        super().__init__(outer.builder)
        self.mapping = outer.mapping
        self.lanes = lanes
        self.width = width
        self.everyone = self.builder.constant(True, Vector(BOOL, width))
        self.mask = mask or self.everyone

    @property
    def registers(self) -> Sequence[Widener]:
        """The wideners that share this one's loops and branches. Each builds its own vectors."""
        return [self]

    def body(self, first: Value, carried: Values) -> list[Value]:
        """Builds the iterations from `first` on. Lanes that are masked off change nothing."""
        self.inline(self.lanes.body, [first, *carried])
        yielded = map(self.vector, self.lanes.body.terminator.operands)
        return [self.builder.select(self.mask, new, old) for new, old in zip(yielded, carried)]

    def vector(self, old: Value) -> Value:
        """The new value as a vector, even if it is kept as a scalar."""
        b, new = self.builder, self.new(old)
        if isinstance(new.type, Vector):
            return new
        spread = broadcast(b, new, self.width)
        if old not in self.lanes.strides:
            return spread
        steps = b.cast(iota(b, self.width), old.type.element)
        return b.add(spread, b.mul(steps, self.lanes.strides[old]))

    def is_wide(self, old: Value) -> bool:
        return self.lanes.varies(old)

    def type_of(self, old: Value) -> Type:
        return Vector(old.type.element, self.width) if self.is_wide(old) else old.type

    def widened_like(self, olds: Values, receivers: Values) -> list[Value]:
        """The values, as vectors wherever what receives them varies."""
        news = []
        for old, to in zip(olds, receivers):
            news += [r.vector(old) for r in self.registers] if self.is_wide(to) else [self.new(old)]
        return news

    def per_register(self, olds: Values) -> list[Value]:
        """The values, with each one that varies repeated for each register."""
        return [old for old in olds for _ in (self.registers if self.is_wide(old) else [self])]

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name == "if" and self.lanes.varies(op.operands[0]):
            return self.if_convert(op)
        if op.blocks:
            return self.uniform_control(op)
        if op.name == "prefetch" and self.lanes.is_contiguous(subscripts_of(op)):
            return self.prefetch(op, self.width, self.width - 1)
        has_stride = op.results and op.result in self.lanes.strides
        if has_stride or op.name == "prefetch" or not self.lanes.varies(*op.operands):
            return self.first_lane(op)
        if op.name in ("load", "store"):
            return self.access(op)
        if op.name == "assert":
            return self.vector_assert(op)
        operands = [self.vector(operand) for operand in op.operands]
        if op.name == "select" and not self.lanes.varies(op.operands[0]):
            operands[0] = self.new(op.operands[0])
        return self.builder.emit(op.name, operands, [self.type_of(op.result)], **op.attrs).results

    def first_lane(self, op: Op) -> Sequence[Value]:
        """Builds an operation as a scalar, which gives its first lane's value."""
        is_scalar = not any(isinstance(new.type, Vector) for new in self.all_new(op.operands))
        return self.copy(op).results if is_scalar else []

    def prefetch(self, op: Op, count: int, last: Operand) -> Sequence[Value]:
        """Prefetches the cache lines of `count` elements, which end at the offset `last`."""
        b, (array, *row, first) = self.builder, self.all_new(op.operands)
        line = DEFAULT_TUNING.cache_line // array.type.element.dtype.itemsize
        for offset in [*range(0, count - 1, line), last]:
            b.emit("prefetch", [array, *row, b.add(first, offset)])
        return []

    def access(self, op: Op) -> Sequence[Value]:
        b, subscripts = self.builder, subscripts_of(op)
        array = self.new(op.operands[op.name == "store"])
        if self.lanes.is_contiguous(subscripts):
            name, place = f"masked_{op.name}", self.all_new(subscripts)
        else:
            name = "gather" if op.name == "load" else "scatter"
            place = self.lane_offsets(array, subscripts)
        if op.name == "load":
            return b.emit(name, [array, self.mask, *place], [self.type_of(op.result)]).results
        return b.emit(name, [self.vector(op.operands[0]), array, self.mask, *place]).results

    def lane_offsets(self, array: Value, subscripts: Values) -> list[Value]:
        """Each lane's offset, then the subscripts of the element that the offsets count from."""
        b = self.builder
        offsets, origin = b.constant(0, Vector(INDEX, self.width)), []
        for axis, subscript in enumerate(subscripts):
            if offsets.constant is None:
                offsets = b.mul(offsets, broadcast(b, b.dim(array, axis), self.width))
            if self.lanes.varies(subscript):
                offsets = b.add(offsets, self.vector(subscript))
            origin.append(b.constant(0) if self.lanes.varies(subscript) else self.new(subscript))
        return [offsets, *origin]

    def vector_assert(self, op: Op) -> Sequence[Value]:
        """Builds an assertion that fails with the details of the first failing lane."""
        b, (condition, *details) = self.builder, op.operands
        failing = b.op("and", self.mask, b.negate(self.vector(condition)))

        def fail() -> None:
            lane = iota(b, self.width)
            first = horizontal(b, "min", b.select(failing, lane, self.width))
            is_first = b.op("eq", lane, broadcast(b, first, self.width))
            found = [horizontal(b, "add", b.select(is_first, self.vector(d), 0)) for d in details]
            b.emit("assert", [b.truth(False), *found], **op.attrs)

        if details:
            b.if_(horizontal(b, "or", failing), fail)
        else:
            b.emit("assert", [b.negate(horizontal(b, "or", failing))], **op.attrs)
        return []

    def if_convert(self, op: Op) -> Sequence[Value]:
        """If-conversion: runs both sides under masks, and selects each result by lane."""
        b, conditions = self.builder, [r.vector(op.operands[0]) for r in self.registers]

        def side(block: Block, taken: Values) -> list[Value]:
            masks = [b.op("and", r.mask, own) for r, own in zip(self.registers, taken)]
            return self.under_masks(masks, block, op.results)

        then = side(op.blocks[0], conditions)
        otherwise = side(op.blocks[1], [b.negate(condition) for condition in conditions])
        triples = enumerate(zip(cycle(conditions), then, otherwise))
        return [self.either(op, number, *triple) for number, triple in triples]

    def either(self, op: Op, number: int, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.builder.select(condition, then, otherwise)

    def masked_block(self, mask: Value, block: Block, results: Values) -> list[Value]:
        """Builds a block under a mask, and returns what it yields."""
        return self.under_masks([mask], block, results)

    def under_masks(self, masks: Values, block: Block, results: Values) -> list[Value]:
        """Builds a block with a mask for each register, and returns what it yields."""
        b, outer = self.builder, [register.mask for register in self.registers]

        def use(chosen: Values) -> None:
            for register, mask in zip(self.registers, chosen):
                register.mask = mask

        def run() -> list[Value]:
            use(masks)
            self.inline(block, [])
            use(outer)
            return self.widened_like(block.terminator.operands, results)

        # What all lanes share is not masked, so it may only run if some lane wants it.
        unmasked = (op for op in block.walk() if not self.lanes.varies(*op.operands))
        if not any(op.name in ("load", "assert", "div", "rem", *LOOPS) for op in unmasked):
            return run()
        nothing = [b.constant(0, self.type_of(old)) for old in self.per_register(results)]
        return b.if_(horizontal(b, "or", b.combine("or", masks)), run, lambda: nothing)

    def uniform_control(self, op: Op) -> Sequence[Value]:
        """Builds a loop or an `if` that all lanes take alike."""
        first = op.blocks[0].arguments
        skipped = 1 if op.name == "if" else first_initial(op)
        carried = carried_arguments(op) if op.name in ("for", "merge") else first
        operands = self.all_new(op.operands[:skipped])
        operands += self.widened_like(op.operands[skipped:], carried)
        receivers = {
            "for": [op.results],
            "merge": [op.results],
            "if": [op.results, op.results],
            "while": [[Value(BOOL), *op.results], first],
        }[op.name]
        blocks = [self.widened(block, to) for block, to in zip(op.blocks, receivers)]
        # With no other attributes, later passes leave it alone. A merge must still be lowered.
        attrs = op.attrs if op.name == "merge" else label_and_brief(op)
        types = [self.type_of(result) for result in self.per_register(op.results)]
        return self.builder.emit(op.name, operands, types, blocks, **attrs).results

    def widened(self, block: Block, receivers: Values) -> Block:
        olds = self.per_register(block.arguments)
        fresh = Block([Value(self.type_of(old), old.name) for old in olds])
        with self.builder.inside(fresh):
            self.inline(block, fresh.arguments)
            end = block.terminator
            self.builder.emit(end.name, self.widened_like(end.operands, receivers))
        return fresh


def broadcast(b: Builder, scalar: Value, width: int) -> Value:
    type = Vector(scalar.type.element, width)
    if scalar.constant is not None:
        return b.constant(scalar.constant, type)
    return b.emit("broadcast", [scalar], [type]).result


def iota(b: Builder, width: int, element: Scalar = INDEX) -> Value:
    return b.emit("iota", (), [Vector(element, width)]).result


def horizontal(b: Builder, kind: str, vector: Value) -> Value:
    return b.emit("horizontal", [vector], [vector.type.element], kind=kind).result


def with_lanes_combined(b: Builder, kinds: list[str], totals: Values, partials: Values) -> Values:
    """Each total, combined with the partial results in a vector's lanes."""
    found: list[Value] = []
    for number, (kind, vector) in enumerate(zip(kinds, partials)):
        if kind in PLACES:  # the least place among the lanes that hold the extreme
            assert isinstance(vector.type, Vector)
            extreme = broadcast(b, found[-1], vector.type.lanes)
            holds = holds_its_own(b, kind, partials[number - 1], extreme)
            kind, vector = "min", b.select(holds, vector, b.identity(kind, vector.type))
        found.append(horizontal(b, kind, vector))
    return [
        operands[1] if operands[0] is b.identity(kind, operands[0].type) else b.op(kind, *operands)
        for kind, operands in zip(kinds, step_operands(kinds, totals, found))
    ]
