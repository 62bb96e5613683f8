"""Program slicing: finds the values that some others are computed from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.structure import initial_values, loop_ranges


class Slicer:
    """Computes backward slices of structured IR. An array is one value, made by all its stores."""

    def __init__(self, function: Function) -> None:
        self.inputs: dict[Value, list[Value]] = defaultdict(list)
        for op in function.walk():
            for value, inputs in _definitions(op):
                self.inputs[value] += inputs

    def slice(self, values: Iterable[Value]) -> set[Value]:
        """The values, and all that they are computed from."""
        pending = list(values)
        found = set(pending)
        while pending:
            new = set(self.inputs[pending.pop()]) - found
            found |= new
            pending += new
        return found


def _definitions(op: Op) -> Iterator[tuple[Value, list[Value]]]:
    """Each value that the operation defines, with those that it takes directly."""
    ends = [block.terminator.operands for block in op.blocks]
    match op.name:
        case "store":
            yield op.operands[1], op.operands
        case "dim":  # a size owes nothing to the elements
            pass
        case "if":
            yield from ((r, [*op.operands, *sides]) for r, *sides in zip(op.results, *ends))
        case "for" | "parallel":
            bounds = [bound for axis in loop_ranges(op) for bound in axis[1:]]
            yield from ((axis.iv, bounds) for axis in loop_ranges(op))
            for values in (op.results, op.blocks[0].arguments[1:] if op.name == "for" else ()):
                for value, first, last in zip(values, initial_values(op), ends[0]):
                    yield value, [first, last, *bounds]
        case _:
            inputs = [*op.operands, *(value for end in ends for value in end)]
            arguments = (argument for block in op.blocks for argument in block.arguments)
            yield from ((value, inputs) for value in (*op.results, *arguments))


def steering(ops: Iterable[Op]) -> Iterator[Value]:
    """The bounds, conditions and subscripts, which decide what runs and what it touches."""
    for op in ops:
        match op.name:
            case "for":
                yield from op.operands[:3]
            case "if" | "assert" | "condition":
                yield op.operands[0]
            case "load" | "store":
                yield from op.operands[1 + (op.name == "store") :]
