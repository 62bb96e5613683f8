"""Every operation of the IR, as `name(operands) {attributes}`.

Elementwise, on scalars or on vectors, with all operands of one type:

    constant() {value}             lives in the entry block; a vector constant has equal lanes
    add sub mul neg                integers wrap; not on bool; the only arithmetic on complex
    div rem                        floats as in C; integers truncate, and need a safe divisor
    min max                        NaN wins, as in NumPy; not on bool
    and or xor shl shr             bool (no shifts) and integers; shr follows the sign
    eq ne lt le gt ge              give bool; only ne is true on NaN; lt to ge not on bool
    below(a, b)                    a < b as unsigned numbers: 0 <= a < b in one comparison
    select(condition, a, b)        a scalar condition also picks between vectors or memrefs
    cast(a)                        NumPy's astype between real types; to bool it is `!= 0`
    abs sqrt exp ... fma           MATH, on floats
    trailing_zeros popcount        on integers
    complex(re, im) real imag      make and take apart complex numbers

Memory. Subscripts are of type index, one for each dimension:

    alloc(sizes...) {zeroed, error}   a new NumPy array, outside all loops; error(bytes) makes the
                                      exception to raise if it does not fit
    dim(memref) {axis}
    load(memref, subscripts...) {role}    role: "positions" or "coordinates" for a level array
    store(value, memref, subscripts...) {indices}   indices: the loop indices whose different
                                                    values are sure to give different elements
    copy(source, target)              whole contiguous arrays of one shape and type
    prefetch(memref, subscripts...)   harmless out of bounds
    assert(condition, details...) {message, error}   stops the whole call and raises
                                                     error(*details); at most 3 index details

Vectors. A mask is a vector of bool; masked-off lanes touch no memory and load as zero:

    broadcast(scalar)    iota()    extract(vector) {lane}    shuffle(a, b) {lanes}
    masked_load(memref, mask, subscripts...)    masked_store(value, memref, mask, subscripts...)
    gather(memref, mask, offsets, subscripts...)    offsets count elements from the subscripts
    scatter(value, memref, mask, offsets, subscripts...)
    horizontal(vector) {kind}      combines the lanes with add, mul, min, max, and, or or xor
    mask_bits(mask)                the lanes as the low bits of a u64
    bits_mask(bits)                the reverse
    assemble(scalars...)           one for each lane
    compress(vector, mask)         the active lanes moved to the front, and zeros after them
    permute(table, places)         for each u32 place, that one of the table's 16 lanes
    among(keys, table)             for each of 16 u32 keys, whether the table has it

A masked_load with {packed: true} gives its active lanes consecutive elements.

Structured control flow. Steps are positive. A loop that users see has {label}, and one
that ends within a few iterations may have {brief: true}:

    for(lower, upper, step, initial...)    block(iv, carried...) ends in yield(carried...)
    while(initial...)                      block(carried...) ends in condition(go, passed...)
                                           block(passed...) ends in yield(carried...)
    if(condition)                          two blocks, each ending in yield(results...)
    parallel(lowers..., uppers..., steps..., initial...)
                                           block(ivs...) ends in reduce(contributions...)
    reduce(contributions...) {kinds}       a block(a, b) for each, ending in yield(combined);
                                           kinds names each block's operator
    return(values...)

Threads:

    threads()    the most threads that this call may use
    worker()     in [0, threads): no two iterations that run at once see the same number

A `parallel` with {shares: true} has one more operand, last: a count of at most `threads`. Its
iterations are cut into exactly that many runs, and worker() is the run's number, so what each
worker sees does not depend on timing.

A `parallel` with {threads: false} stays on the thread that reaches it.

Lowering adds calls to outlined loop bodies, and branches between blocks:

    launch(iterations, work, shares, captured...) {body, combine, balanced, label}

`body` and `combine` are names of other functions. [0, iterations) is cut into chunks, and each
runs as body(first, last, captured...), which returns the chunk's reductions. Those are merged in
order by combine(totals..., partials...), which is None if there are none, to give the results.
`shares` is the exact number of chunks, or 0 to choose it from the estimate `work`. Cuts may fall
anywhere, so one plain call body(0, iterations, captured...) is a valid way to run it. With
{balanced: true} three operands follow the captured ones, and only guide the cuts: a positions
array, and the lower bound and step at which the loop reads it.

    jump(arguments...) {target}
    branch(condition, arguments...) {targets}    the first target's arguments, then the second's
"""

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "below"})
MATH = frozenset(
    {"abs", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "floor", "ceil"}
    | {"sinh", "cosh", "tan", "pow", "atan2", "copysign", "fma"}
)
LIBRARY_MATH = MATH - {"abs", "sqrt", "floor", "ceil", "copysign", "fma"}  # calls into libm
ELEMENTWISE = (
    COMPARISONS
    | MATH
    | {"add", "sub", "mul", "neg", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr"}
    | {"select", "cast", "trailing_zeros", "popcount", "complex", "real", "imag"}
)
LANE_OPS = frozenset(
    {"broadcast", "iota", "extract", "shuffle", "horizontal", "assemble"}
    | {"mask_bits", "bits_mask", "compress", "permute", "among"}
)
PURE = ELEMENTWISE | LANE_OPS | {"constant", "dim", "threads"}
REDUCTION_KINDS = ("add", "mul", "min", "max", "and", "or", "xor")
READS = frozenset({"load", "masked_load", "gather"})
WRITES = frozenset({"store", "masked_store", "scatter", "copy"})
LOOPS = frozenset({"for", "while", "parallel"})
TERMINATORS = frozenset({"yield", "condition", "reduce", "return", "jump", "branch"})
