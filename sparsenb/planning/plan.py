"""The plan: a tree that says in which loops each value is computed.

It is TACO's concrete index notation. `y(i) = b(i) + A(i,j) * x(j)` becomes

    for all i
      y(i) = b(i) + sum_j
      where
        for all j
          sum_j += A(i,j) * x(j)

A `Forall` runs over every value of its index that lies within its bounds. Which of them can be
skipped is for emission to work out, from the lattice of the value that the loop computes.
"""

from collections.abc import Iterator
from dataclasses import field, fields, replace
from typing import Literal, NamedTuple, cast

from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Apply, Computed, Expr, Reduce, is_apply, replaced
from sparsenb.planning.backgrounds import Fills
from sparsenb.storage.formats import Format
from sparsenb.storage.spelling import format_name
from sparsenb.support.caching import cached_property
from sparsenb.support.process import IMPORTING
from sparsenb.support.records import record
from sparsenb.support.stack import recursive

PARTITIONED_ENTRIES = 8192  # fewer are merged before a thread has woken
REPLAYED_ENTRIES = 2**16  # with fewer, asking whether rows are regular would show in a call's time

Path = tuple[Index, ...]  # the indices of nested loops, outermost first


class _Node:
    def __str__(self) -> str:
        with IMPORTING:
            from sparsenb.planning.printing import plan_lines  # a call prints no plan

        return "\n".join("  " * line.depth + line.text for line in plan_lines(cast("Plan", self)))


@record(eq=False)
class Assign(_Node):
    """`target = value`, or `target combine= value`. Outside any loop, it copies a whole array.

    The assignments in `also` share its loops, and run just before it.
    """

    target: Access
    value: Expr
    combine: str | None = None
    also: tuple[Assign, ...] = ()

    @property
    def parts(self) -> tuple[Assign, ...]:
        """All the assignments that run here, in order."""
        return *self.also, self


class Bounds(NamedTuple):
    """The values from the greatest of `lower` to the least of `upper`, with both ends included.

    The conditions in `implied` hold at all of them.
    """

    lower: tuple[Expr, ...] = ()
    upper: tuple[Expr, ...] = ()
    implied: tuple[Expr, ...] = ()

    @property
    def is_point(self) -> bool:
        """Whether there is one value at most."""
        return not set(self.lower).isdisjoint(self.upper)

    def __str__(self) -> str:
        lower, upper = (
            f"{name}({', '.join(map(show, ends))})" if ends[1:] else "".join(map(show, ends))
            for name, ends in (("max", self.lower), ("min", self.upper))
        )
        if lower and upper:
            return f"equal to {lower}" if lower == upper else f"from {lower} to {upper}"
        return f"from {lower} on" if lower else f"up to {upper}" if upper else ""


class Band(NamedTuple):
    """A range outside which some `conditions` are false."""

    bounds: Bounds
    conditions: tuple[Expr, ...]


@record(eq=False)
class Forall(_Node):
    """Runs `body` for each value of `index` within `bounds`, or for each `tile` of so many.

    With a `band`, it runs in three parts: before the band, on it, and after it.
    """

    index: Index
    body: Plan
    tile: int = 0
    bounds: Bounds = Bounds()
    band: Band | None = None

    @property
    def place(self) -> Computed | None:
        """The subscript that gives the index its one value, if this is where a scatter writes."""
        return next((end for end in self.bounds.lower if isinstance(end, Computed)), None)


@record(eq=False)
class Where(_Node):
    """Runs `producer`, which fills a temporary for `consumer` to read.

    the temporary is    it lives                 the consumer reads it as
    a tensor            between two nests        an access
    a row of a matrix   in a thread's buffer     an access to the `whole` matrix
    a row of the result in a thread's workspace  an access, which it only copies out
    a number            in a register            the reduction that it `holds`

    Inside a nest, what it `holds` tells the loops around it where it can be present.
    """

    consumer: Plan
    producer: Plan
    holds: Expr | None = None
    only_if: Expr | None = None  # the number is needed only where this is true
    whole: Nest | None = field(default=None, kw_only=True)  # would form all the rows

    @cached_property
    def temporary(self) -> Access:
        return assignment_of(self.producer).target

    @cached_property
    def totals(self) -> tuple[Access, ...]:
        """The temporary for each part of what it `holds`. Siblings share one `Where`."""
        last = assignment_of(self.producer)
        return *(part.target for part in last.also if not part.target.subscripts), last.target

    @cached_property
    def is_copied_out(self) -> bool:
        """Whether the temporary is a row that the consumer only appends to a sparse result."""
        last = assignment_of(self.consumer)
        is_copy = last.value == self.temporary and last.target.is_sparse and not last.combine
        is_all = isinstance(self.consumer, Forall) and self.consumer.body is last
        return is_copy and is_all and not self.whole


@record(eq=False)
class Sequence(_Node):
    """Runs its parts one after another."""

    parts: tuple[Plan, ...]


@record
class Conversion(_Node):
    """Makes a copy of `source` in another format, under the name `name`.

    `access` is the term that needs it, and `cause` a clause that says why.
    """

    name: str
    source: str
    format: Format
    access: Access = field(compare=False)
    cause: str = field(compare=False)

    @property
    def reason(self) -> str:
        layout = format_name(replace(self.format, fill=0))
        return f"`{show(self.access)}` is converted to {layout}, because {self.cause}."


@record
class Sizes:
    """The few facts about a statement's extents and data that a plan depends on."""

    empty: frozenset[Index] = frozenset()  # reductions over these have no terms
    vast: frozenset[Index] = frozenset()  # far longer than the data, so never to be made dense
    wide: bool = False  # coordinates need 64 bits
    partial: frozenset[Index] = frozenset()  # may stop short of a dimension that they subscript
    not_finite: bool = False  # a regrouped product gave inf or NaN, perhaps from an empty sum
    has_nan: bool = False  # so a NaN in a regrouped product does not show that it overflowed
    extreme: bool = False  # a regrouped product left the range of floats, so none may be
    fills: Fills = ()  # what the scalar inputs make of absent entries
    # Rough figures, for estimating costs. Where there is none, a nominal one is assumed.
    extents: tuple[tuple[Index, float], ...] = ()
    entries: tuple[tuple[str, float], ...] = ()  # of each sparse operand


@record
class Assembly:
    """How entries reach the result.

    dense      stored in place
    pattern    the result has the entries of the operand `like`, so only values are written
    append     they come in order
    workspace  each row is gathered in a dense workspace, then sorted
    unordered  they are listed as they come, then sorted and combined

    The last three write coordinates for `indices`, in that order. With `dense_first`, the first
    has positions in place of coordinates, as in CSR. Each entry is a dense block over `block`.
    If it `keeps` a number, only so many of each row's largest entries are written.
    """

    mode: Literal["dense", "pattern", "append", "workspace", "unordered"] = "dense"
    indices: Path = ()
    dense_first: bool = False
    like: Access | None = None
    block: Path = ()
    keeps: Expr | None = None
    is_disjoint: bool = False  # no two terms share an element, so counting needs no workspace


class Scan(NamedTuple):
    """Accumulates a nest's target along an index. Each element then holds the reduction `total`."""

    along: Index
    total: Reduce
    backwards: bool


@record(eq=False)
class Nest(_Node):
    """Marks a subtree that is compiled to one function, and makes one tensor.

    `unordered` operands are read as they come, so their entries may be unsorted or repeated.
    Those that are `checked_by_row` have so few rows read that each is checked when it is opened.
    `modest` operands are scanned for huge values, so their products need no range check.
    `others` are the results of earlier statements that share its loops, and that it makes too.
    """

    body: Plan
    assembly: Assembly = Assembly()
    sizes: Sizes = Sizes()
    unordered: frozenset[str] = frozenset()
    is_temporary: bool = False
    modest: frozenset[str] = frozenset()
    entries: float = field(default=0.0, compare=False)  # about how many it writes
    others: tuple[Access, ...] = ()
    checked_by_row: frozenset[str] = field(default=frozenset(), kw_only=True)
    scan: Scan | None = field(default=None, kw_only=True)

    @cached_property
    def target(self) -> Access:
        return assignment_of(self.body).target

    @property
    def name(self) -> str:
        return self.target.name

    @cached_property
    def operands(self) -> dict[str, Access]:
        """One access to each tensor or scalar that the nest reads."""
        kept = {row.temporary.name for row in self.rows}
        return {a.name: a for each in self.expressions for a in each.accesses if a.name not in kept}

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """All that it evaluates: its `values`, its `initial` array, and how many it keeps."""
        return *self.values, *filter(None, [self.initial, self.assembly.keeps])

    @cached_property
    def is_partitioned(self) -> bool:
        """Whether it is large enough for `auto` to share an outermost merge among threads."""
        entries = dict(self.sizes.entries)
        operands = (access for access in self.operands.values() if access.is_sparse)
        merged = [
            a for a in operands if a.format.levels[0].is_sparse and a.name not in self.unordered
        ]
        return any(entries.get(access.name, 0) >= PARTITIONED_ENTRIES for access in merged)

    @cached_property
    def may_replay(self) -> bool:
        """Whether it is large enough for `auto` to look for rows that repeat in its result."""
        entries = (count for name, count in self.sizes.entries if name in self.operands)
        return self.assembly.mode in ("append", "workspace") and sum(entries) >= REPLAYED_ENTRIES

    @cached_property
    def rows(self) -> tuple[Where, ...]:
        """The temporary matrices of which the nest keeps one row, each after those it reads."""
        return tuple(node for node in walk(self.body) if isinstance(node, Where) and node.whole)

    @cached_property
    def values(self) -> tuple[Expr, ...]:
        """What the nest computes: its `places`, `rows` and `others`, and then its target."""
        assignments = (node for node in walk(self.body) if isinstance(node, Assign))
        others = (part.value for each in assignments for part in each.also if self.others)
        rows = (value_of(row.producer) for row in self.rows)
        return *self.places, *rows, *others, value_of(self.body)

    @cached_property
    def written_target(self) -> Access:
        """The target, with a scatter's subscripts in place of the indices that stand for them."""
        return self.target.with_affine({p.index: Subscript(computed=p) for p in self.places})

    @cached_property
    def places(self) -> tuple[Computed, ...]:
        """The computed subscripts that it scatters through."""
        loops = (node for node in walk(self.body) if isinstance(node, Forall))
        return tuple(loop.place for loop in loops if loop.place)

    @cached_property
    def pattern(self) -> str:
        """The name of the tensor whose index arrays the target takes over, if there is one."""
        name = self.assembly.like.name if self.assembly.like else ""
        for row in reversed(self.rows):
            if row.whole and row.whole.name == name:
                name = row.whole.pattern or name
        return name

    @cached_property
    def initial(self) -> Access | None:
        """The dense array that the target starts as a copy of, if any."""
        first = value_of(self.body.parts[0]) if isinstance(self.body, Sequence) else None
        return first if isinstance(first, Access) else None

    @cached_property
    def assignment(self) -> Assign:
        """The one that computes the target's terms, perhaps into a workspace."""
        return assignment_of(list(spine(self.body))[-1])

    @cached_property
    def loops(self) -> Path:
        """The indices of the loops around `assignment`."""
        return _loops(self.body)

    @property
    def tiles(self) -> tuple[tuple[Index, int], ...]:
        loops = (node for node in spine(self.body) if isinstance(node, Forall))
        return tuple((loop.index, loop.tile) for loop in loops if loop.tile)

    def loop_paths(self) -> Iterator[tuple[Path, Expr]]:
        """For each loop, the indices from the outermost down to its own, and what it computes."""
        return _paths(self.body, ())


Plan = Assign | Forall | Where | Sequence | Conversion | Nest
Step = Conversion | Nest


def walk(plan: Plan) -> Iterator[Plan]:
    """Every node, parents first, in the order in which they run."""
    pending = [plan]
    while pending:
        yield (node := pending.pop())
        match node:
            case Forall(body=body) | Nest(body=body):
                pending.append(body)
            case Where(consumer, producer):
                pending += consumer, producer
            case Sequence(parts):
                pending += reversed(parts)


def steps_of(plan: Plan) -> tuple[Step, ...]:
    """The conversions and nests, in the order in which they run."""
    return tuple(node for node in walk(plan) if isinstance(node, Conversion | Nest))


def tree_of(steps: tuple[Step, ...]) -> Plan:
    """The plan whose last step reads what the others make."""
    *first, last = steps or [Sequence(())]
    return Where(last, Sequence(tuple(first))) if first else last


def signature(plan: Plan) -> tuple[object, ...]:
    """A key that two plans share if they give the same code, whatever sizes they were chosen at."""

    def own(part: object) -> object:
        if isinstance(part, Sizes):
            return replace(part, extents=(), entries=())
        if isinstance(part, tuple):
            return tuple(signature(p) if isinstance(p, Assign) else own(p) for p in part)
        return None if isinstance(part, _Node) else part  # the walk comes to it

    parts = ((n.is_partitioned, n.may_replay) for n in walk(plan) if isinstance(n, Nest))
    return *parts, *(
        (type(node), *[own(getattr(node, part.name)) for part in fields(node) if part.compare])
        for node in walk(plan)
    )


def assignment_of(plan: Plan) -> Assign:
    """The assignment that runs last, for whose sake the others do."""
    *_, last = walk(plan)
    assert isinstance(last, Assign)
    return last


@recursive
def value_of(plan: Plan) -> Expr:
    """What a plan assigns, in terms of the operands, with each temporary row written out."""
    match plan:
        case Where(consumer, _, holds) if holds and plan.temporary.subscripts:
            return replaced(value_of(consumer), {plan.temporary: holds})
        case Where(consumer=inner) | Forall(body=inner) | Sequence((*_, inner)):
            return value_of(inner)
    return together(*(part.value for part in assignment_of(plan).parts))


def together(*values: Expr) -> Expr:
    """Several values as one expression, which is present wherever any of them is."""
    return Apply("together", values, dtype=values[0].dtype) if values[1:] else values[0]


def parts_of(value: Expr) -> tuple[Expr, ...]:
    return value.children if is_apply(value, "together") else (value,)


def spine(plan: Plan) -> Iterator[Plan]:
    """The nodes on the way down to the assignment that computes a plan's terms."""
    while True:
        yield plan
        match plan:
            case Where():
                plan = plan.producer if plan.is_copied_out else plan.consumer
            case Forall(body=inner) | Sequence((*_, inner)):
                plan = inner
            case _:
                return


def _loops(plan: Plan) -> Path:
    return tuple(node.index for node in spine(plan) if isinstance(node, Forall) and not node.tile)


def _paths(plan: Plan, outer: Path) -> Iterator[tuple[Path, Expr]]:
    """The plan's own loops, then its temporaries' in the order in which its value mentions them."""
    path, nodes = outer, list(spine(plan))
    producers: dict[Expr, tuple[Plan, Path]] = {}
    for node in nodes:
        if isinstance(node, Where) and node.whole:
            yield from _paths(node.producer, path)
        elif isinstance(node, Where) and node.holds and not node.is_copied_out:
            producers[node.holds] = node.producer, path
        elif isinstance(node, Forall) and not node.tile:
            path += (node.index,)
            yield path, value_of(nodes[-1])
    places = {part: place for place, part in enumerate(value_of(plan).walk())}
    for holds in sorted(producers, key=lambda holds: places.get(holds, -1)):
        yield from _paths(*producers[holds])
