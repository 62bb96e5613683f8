"""Every operation of the IR: its operands, its meaning, and the attributes that it may have.

The verifier refuses an operation or an attribute that `OPCODES` does not declare.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from sparsenb.ir.core import Block, LoopLabel
from sparsenb.support.widths import Width

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "below"})
MATH = frozenset(
    {"abs", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "floor", "ceil"}
    | {"log2", "log10", "round", "sinh", "cosh", "tan", "pow", "atan2", "copysign", "fma"}
)
LIBRARY_MATH = MATH - {"abs", "sqrt", "floor", "ceil", "round", "copysign", "fma"}  # libm's
POLYNOMIAL_MATH = LIBRARY_MATH - {"sinh", "cosh", "tan", "atan2"}  # written out, with no call
ELEMENTWISE = (
    COMPARISONS
    | MATH
    | {"add", "sub", "mul", "neg", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr"}
    | {"select", "cast", "trailing_zeros", "popcount", "complex", "real", "imag"}
    | {"argmin", "argmax"}
)
LANE_OPS = frozenset(
    {"broadcast", "iota", "extract", "shuffle", "horizontal", "assemble"}
    | {"mask_bits", "bits_mask", "compress", "expand", "permute", "among"}
)
PURE = ELEMENTWISE | LANE_OPS | {"constant", "dim", "collapse", "threads"}
REDUCTION_KINDS = ("add", "mul", "min", "max", "and", "or", "xor")
READS = frozenset({"load", "masked_load", "gather"})
WRITES = frozenset({"store", "masked_store", "scatter", "copy"})
LOOPS = frozenset({"for", "while", "merge", "parallel"})
TERMINATORS = frozenset({"yield", "condition", "reduce", "return", "jump", "branch"})


class Attribute(NamedTuple):
    type: Any
    meaning: str
    required: bool = False


class Opcode(NamedTuple):
    operands: str
    meaning: str
    attributes: dict[str, Attribute]


OPCODES: dict[str, Opcode] = {}


def declare(names: str | Iterable[str], operands: str, meaning: str, **attrs: Attribute) -> None:
    for name in names.split() if isinstance(names, str) else names:
        OPCODES[name] = Opcode(operands, meaning, attrs)


def required(type: Any, meaning: str) -> Attribute:
    return Attribute(type, meaning, required=True)


# Elementwise operations, on scalars or on vectors. All operands have one type.

_MARKS = {
    "combines": Attribute(int, "It is a step of the reduction at this position. Views mark it."),
    "loop_variable": Attribute(bool, "It computes a Python loop's variable from the counter."),
    "unfolded": Attribute(bool, "It is never folded, so `s or True` still reads as a reduction."),
}
declare(
    "constant",
    "",
    "It stands in the entry block. A vector constant has equal lanes.",
    value=required(np.generic, "The number."),
)
declare("add sub mul", "a, b", "Integers wrap. Also on complex numbers; not on bool.", **_MARKS)
declare("neg", "a", "Integers wrap. Also on complex numbers; not on bool.", **_MARKS)
declare("div rem", "a, b", "Floats as in C. Integers truncate, and need a safe divisor.", **_MARKS)
declare("min max", "a, b", "NaN wins, as in NumPy. Not on bool.", **_MARKS)
declare(
    "argmin argmax",
    "i, j, a, b",
    "The place `i` or `j` whose value `a` or `b` is the extreme, or NaN. On a tie, the lesser.",
    **_MARKS,
)
declare("and or xor", "a, b", "On bool and integers.", **_MARKS)
declare("shl shr", "a, b", "On integers. `shr` follows the sign.", **_MARKS)
declare("eq ne", "a, b", "Gives bool. Of all comparisons, only `ne` is true on NaN.")
declare("lt le gt ge", "a, b", "Gives bool. Not on bool.")
declare(
    "below",
    "a, b",
    "a < b as unsigned numbers, which tests 0 <= a < b in one comparison.",
    boundary=Attribute(bool, "It tests a padded subscript, so it holds in most iterations."),
)
declare("select", "condition, a, b", "A scalar condition also picks vectors or memrefs.", **_MARKS)
declare("cast", "a", "NumPy's `astype` between real types. To bool, it is `a != 0`.", **_MARKS)
_CALL = {"library": Attribute(bool, "It calls the C library on f64, where a polynomial would do.")}
declare(
    MATH - {"pow", "atan2", "copysign", "fma", "round"}, "a", "C's function, on floats.", **_CALL
)
declare("round", "a", "The nearest whole float. A half goes to the even one, as in C's `rint`.")
declare("pow atan2 copysign", "a, b", "C's function, on floats.", **_CALL)
declare("fma", "a, b, c", "a * b + c on floats, rounded once.")
declare("trailing_zeros popcount", "a", "Counts an integer's bits.")
declare("complex", "real, imag", "Makes a complex number.")
declare("real imag", "a", "A part of a complex number.")

# Memory. Subscripts are of type index, one for each dimension.

declare(
    "alloc",
    "sizes...",
    "A new NumPy array. It must stand outside all loops.",
    zeroed=Attribute(bool, "The array starts as zeros."),
    error=Attribute(Callable, "Makes the exception from the bytes, if they do not fit."),
)
declare("dim", "memref", "An array's size along an axis.", axis=required(int, "The axis."))
declare("collapse", "memref", "A view of a contiguous array, with its last two axes as one.")
declare(
    "load",
    "memref, subscripts...",
    "Reads an element.",
    role=Attribute(str, "'positions', 'coordinates', a result's 'starts', or 'subscripts'."),
    distinct=Attribute(
        bool, "Its subscript is a loop's variable, and no two iterations read alike."
    ),
)
declare(
    "store",
    "value, memref, subscripts...",
    "Writes an element.",
    indices=Attribute(tuple[Hashable, ...], "Indices whose different values never collide here."),
    combine=Attribute(str | None, "The operator by which the value includes the old element."),
    element=Attribute(str, "The element as reasons name it, such as `y[i]`."),
    appends=Attribute(bool, "The elements after this one are all yet to be written."),
    marks=Attribute(bool, "It notes that a workspace's row has a coordinate. Once is enough."),
)
declare("copy", "source, target", "Copies between contiguous arrays of one shape and type.")
declare("prefetch", "memref, subscripts...", "Asks for a cache line. Harmless out of bounds.")
declare(
    "assert",
    "condition, details...",
    "Stops the whole call unless the condition holds. It has at most 3 details, of type index.",
    message=required(str, "What printers show."),
    error=required(Callable, "Makes the exception from the details."),
)

# Vectors. A mask is a vector of bool. Masked-off lanes touch no memory, and load as zero.

declare("broadcast", "scalar", "The scalar in every lane.")
declare("iota", "", "Each lane's number.")
declare("assemble", "scalars...", "A vector of the scalars.")
declare("extract", "vector", "One lane, as a scalar.", lane=required(int, "Its number."))
declare(
    "shuffle",
    "a, b",
    "A vector of chosen lanes.",
    lanes=required(tuple[int, ...], "Their numbers, in `a` and `b` laid end to end."),
)
declare(
    "horizontal",
    "vector",
    "Combines the lanes into a scalar.",
    kind=required(str, "The operator, one of REDUCTION_KINDS."),
)
declare("mask_bits", "mask", "The lanes as the low bits of a u64.")
declare("bits_mask", "bits", "The low bits of a u64 as a mask.")
declare("compress", "vector, mask", "The active lanes moved to the front, and zeros after them.")
declare("expand", "vector, mask", "The first lanes moved to the active ones, with zeros between.")
declare("permute", "table, places", "For each u32 place, that one of the table's lanes.")
declare("among", "keys, table", "For each u32 key, whether the table has it.")
declare(
    "masked_load",
    "memref, mask, subscripts...",
    "Reads consecutive elements, one for each lane.",
    packed=Attribute(bool, "Only the active lanes take elements: an expanding load."),
)
declare("masked_store", "value, memref, mask, subscripts...", "Writes consecutive elements.")
declare("gather", "memref, mask, offsets, subscripts...", "Reads at offsets from the subscripts.")
declare("scatter", "value, memref, mask, offsets, subscripts...", "Writes at such offsets.")

# Structured control flow. Steps are positive.

_LABEL = Attribute(LoopLabel | None, "The identity of a loop that users see.")
_BRIEF = Attribute(bool, "The loop ends within a few iterations, so it need not poll for Ctrl-C.")
_UNLIKELY = Attribute(bool, "Registers and code layout should favour the condition being false.")
_LOOP = {
    "label": _LABEL,
    "brief": _BRIEF,
    "index": Attribute(Hashable, "The index that it runs over, to be found in stores' `indices`."),
    "dense": Attribute(bool, "False if a sparse level drives it. The default is true."),
    "independent": Attribute(bool, "Its iterations may run side by side on vector lanes."),
    "whole": Attribute(bool, "It ends at the size of each dimension that it alone subscripts."),
    "width": Attribute(Width, "It counts from 0 up to a number in this class."),
    "registers": Attribute(int, "On lanes, it fills at most so many at a time for each value."),
    "work": Attribute(int, "Each iteration does at least this much, whatever its loops suggest."),
    "one_share": Attribute(bool, "It and its fellows in the loop around it divide a whole level."),
    "extra_slots": Attribute(dict, "Why it carries each value that is not a Python variable."),
    "declared": Attribute(bool, "Its MLIR text calls it parallel, which is yet to be proved."),
    "private": Attribute(tuple[str, ...], "The arrays that its text allocates in each iteration."),
}
declare(
    "for",
    "lower, upper, step, initial...",
    "Its block(iv, carried...) ends in yield(carried...).",
    **_LOOP,
)
declare(
    "while",
    "initial...",
    """Its first block(carried...) ends in condition(go, passed...),
    and its second block(passed...) in yield(carried...).""",
    **_LOOP,
    guarded=Attribute(bool, "It was a `merge`, so views show it at every point of its lattice."),
)
declare(
    "merge",
    "lower, upper, (coordinates, first, last, offset)..., conditions..., initial...",
    """Co-iterates the sorted segments coordinates[first:last], which have no entry outside the
    bounds. Its block(i, (position, hit, end)..., carried...) ends in yield(carried...), and runs
    for each i at which `presence` holds. An iterator's entries at i store stride * i + offset, and
    lie from `position` to `end`; `hit` says that there are some. A stride may be negative.""",
    **_LOOP,
    iterators=required(tuple[tuple, ...], "Each one's (tensor, stride, has_runs)."),
    presence=required(int | tuple, "A formula over the hits and conditions: see `merge.Presence`."),
    narrow=Attribute(bool, "The index's extent is below 2**30, so coordinates fit 32-bit lanes."),
)
declare("if", "condition", "Each of its two blocks ends in yield(results...).", unlikely=_UNLIKELY)
declare("yield", "values...", "Ends a block, and hands values to the operation around it.")
declare("condition", "go, passed...", "Ends the first block of a `while`.")
declare("return", "values...", "Ends the function.")

# Threads.

declare(
    "parallel",
    "lowers..., uppers..., steps..., initial...",
    "Its block(ivs...) ends in reduce(contributions...). Iterations run in any order.",
    **_LOOP,
    threads=Attribute(bool, "If false, it stays on the thread that reaches it."),
    shares=Attribute(
        bool,
        """A last operand, at most `threads`, says into how many runs it is cut. Then `worker` is
        the run's number, so what each worker sees does not depend on timing.""",
    ),
    keeps_runs=Attribute(bool, "No cut parts two iterations whose first coordinates are equal."),
)
declare(
    "reduce",
    "contributions...",
    """It has a block(a, b) for each contribution, which ends in yield(combined).
    That of an `argmin` or `argmax` also gets the previous block's arguments.""",
    kinds=Attribute(tuple[str, ...], "Each block's operator."),
)
declare("threads", "", "The most threads that this call may use.")
declare("worker", "", "Below `threads`. No two iterations that run at once see the same number.")

# What lowering adds: calls to outlined loop bodies, and branches between blocks.

declare(
    "launch",
    "iterations, work, shares, captured...",
    """Cuts [0, iterations) into chunks for threads: exactly `shares` of them, or if that is 0, as
    many as suit the estimate `work`. Cuts may fall anywhere, and one chunk is always valid.""",
    body=required(str, "The function(first, last, captured...) that gives a chunk's reductions."),
    combine=Attribute(str | None, "The function(totals..., partials...) that joins them in order."),
    balanced=Attribute(
        bool,
        """Three last operands guide the cuts: a positions array, and the lower bound and step at
        which the loop reads it.""",
    ),
    label=_LABEL,
)
declare("jump", "arguments...", "Goes to a block.", target=required(Block, "That block."))
declare(
    "branch",
    "condition, arguments...",
    "Goes to one of two blocks. The first one's arguments come first.",
    targets=required(tuple[Block, ...], "The blocks for true and for false."),
    unlikely=_UNLIKELY,
    counted=Attribute(bool, "It is the test of a `for`."),
    label=_LABEL,
    brief=_BRIEF,
)
