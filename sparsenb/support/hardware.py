"""What the passes know of a processor: its vector instructions, and the figures tuned for it."""

from sparsenb.support.records import record


@record
class Tuning:
    """Figures that were chosen by measurement. They change a kernel's speed, not its meaning."""

    # Estimates of work, whose unit is one iteration of a small scalar loop
    unknown_trips: int = 16  # for a loop whose bounds say nothing
    library_call_work: int = 10  # for `sin`, `exp` and the like
    lanes_per_work: int = 4  # an operation on so many lanes costs one unit

    # Privatization
    work_per_share: int = 12_000  # below this, waking a thread costs more than it saves
    work_per_vector_element: int = 2  # to clear and combine one element of a private copy
    work_per_matrix_element: int = 8  # more, since lanes make work on rows cheaper than it looks

    # Prefetching
    cache_line: int = 64  # bytes
    prefetched_row_bytes: int = 256  # from the start of the row that a whole sparse row uses
    dense_row_distance: int = 48  # entries ahead at most, for the dense row that an entry picks,
    bytes_ahead: int = 5 * 2**10  # and fewer if their rows would take more than this
    cached_bytes: int = 2**18  # a smaller array is near enough already
    band_step: int = 16  # so are a row's picks, if they move on less than this from the last row's
    sparse_row_distance: int = 4  # entries ahead, for the sparse row that an entry picks
    picked_row_distance: int = 12  # elements ahead, for the sparse row that an index array picks
    outer_row_distance: int = 16  # rows ahead, for a dense row that a whole sparse row uses
    column_distance: int = 12  # rows ahead, in a dense matrix that is read down its columns
    stream_distance: int = 400  # elements ahead, in an array that is read in order
    prefetches_whole_arrays: bool = False  # most processors follow one long loop better alone

    # Unroll-and-jam. A factor is a power of two, and 1 turns the pass off.
    jam_factor: int = 1  # it pays only where there are many wide registers
    jam_max_ops: int = 12  # a longer sum hides the cost of its loop, and needs the registers
    jammed_rows: int = 4  # rows that share one walk along a sparse row, or down a dense matrix
    jammed_terms: int = 4  # terms that are added to a dense row between a load and a store

    # Unrolling
    unroll_factor: int = 4
    unroll_max_ops: int = 20  # a longer body hides the cost of the loop itself
    unroll_min_trips: int = 8  # for fewer, the loop costs more than it saves
    full_unroll_max_trips: int = 16  # LLVM is asked to write out a constant count up to this,
    full_unroll_max_ops: int = 400  # if that makes no more operations than this
    band_max_trips: int = 7  # a band of so many diagonals is written out, and a wider one loops

    # Vectorization
    accumulators: int = 4  # registers that are filled at a time, to hide an addition's latency
    avoids_masks: bool = True  # before AVX-512, a masked store can cost as much as ten plain ones
    short_trips: int = 4  # LLVM writes out a loop with a constant count up to this
    gather_min_trips: int = 6  # a shorter row is quicker one entry at a time
    foreseen_max_trips: int = 9  # and so is a filter on so many, if its branches are foreseen
    stretch_min_trips: int = 16  # for a sparse row with no gaps to be added as a dense one
    search_block: int = 128  # elements of a long row, among which `argmax` tracks places
    speculated_trips: int = 512  # iterations that run again if one of them takes a rare branch
    period_min_trips: int = 16  # for a loop to be cut wherever its subscript wraps round
    gather_lanes: int = 4  # filling the upper half of a wider register is slow
    fibre_entries: int = 8  # in each step along a fibre, so that most take just one
    replay_max_length: int = 256  # a longer row is never replayed, so that its trace stays cached
    merge_max_skew: int = 16  # past this ratio of lengths, skipping ahead beats reading everything
    merge_max_case_ops: int = 400  # in all the copies of a merge's body, one for each case


DEFAULT_TUNING = Tuning()


@record(kw_only=True)
class Hardware:
    """The defaults describe the least processor that sparsenb runs on."""

    vector_bits: int = 128
    has_masks: bool = False  # masked loads and stores are single instructions
    has_shuffles: bool = False  # a register's lanes can be picked by numbers in another
    has_packing: bool = False  # lanes are compressed and expanded in one instruction
    has_matching: bool = False  # one instruction finds the lanes that two registers have in common
    has_float_select: bool = False  # an integer condition can pick a float without a branch
    tuning: Tuning = DEFAULT_TUNING
