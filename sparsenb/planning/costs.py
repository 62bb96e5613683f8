"""Estimates what a nest costs, from rough extents and numbers of entries.

Without them, it assumes large, very sparse operands of nominal sizes. Entries are taken to be
spread evenly over the rows. The small constants only choose among plans that grow alike.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod

from sparsenb.ir.opcodes import LIBRARY_MATH
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Apply, Expr, Reduce, is_apply, reduced_indices
from sparsenb.planning.absence import Support, absence, conditional_structure, evaluate
from sparsenb.planning.bounds import bands, loop_band, loop_bounds, trips
from sparsenb.planning.graph import depth_of
from sparsenb.planning.plan import Assembly, Assign, Conversion, Path, Sizes
from sparsenb.support.operators import OPERATORS

LONG, VAST, SHORT, WINDOW = 1e6, 1e13, 32.0, 3.0  # extents: sparse, hypersparse, dense, stencil
ROW, VECTOR = 10.0, 1e4  # the entries in a matrix row, and in a sparse vector
RARELY = 1e-12  # how often a lazy choice is taken
OFTEN = 2.0  # readings of each element that cost more than one quick scan

LOOP_ENTRY, STRIDED, LANES, CONVERSION, SORTING = 3.0, 3.0, 4.0, 15.0, 60.0
CALL = 16.0  # a call to the math library
SLOW = tuple(name for name in LIBRARY_MATH if name in OPERATORS and OPERATORS[name].arity == 1)
# For each way to assemble a result, the cost of writing a term, and of adding one to what is there.
WRITE = {"dense": 1.0, "pattern": 1.0, "append": 8.0, "workspace": 10.0, "unordered": 80.0}
UPDATE = {"dense": 3.0, "pattern": 2.0, "append": 16.0, "workspace": 10.0, "unordered": 160.0}
MERGING, COPYING_OUT = 12.0, 30.0  # a step of a merge, and an entry that leaves a workspace
SCATTERED = 1.25  # a strided store, beside a strided load
CACHED = 2.0**19  # elements
CLEARING, LISTING = 4.0, 1e5  # an element of a workspace, and a sort of terms however few


def rare_runs(test: Expr, path: Path, runs: Sequence[float]) -> list[float]:
    """How often each depth runs on a lazy choice's rare side. Those outside its test always do."""
    depth = depth_of(test.indices, path)
    return [*runs[:depth], *(count * RARELY for count in runs[depth:])]


class Costs:
    """Estimates costs for one statement, in units of about one operation."""

    def __init__(
        self,
        whole: Expr,
        sizes: Sizes,
        splits: Mapping[Index, int] = frozendict(),
        lanes: bool = False,
    ) -> None:
        self.lanes = lanes
        self.splits_loops = True  # at bands, as `auto` does
        self.is_nominal = not sizes.extents
        self.entries = dict(sizes.entries)  # temporaries and copies are added as they are planned
        sparse = [access for access in whole.accesses if access.is_sparse]
        self.links = {frozenset(access.indices) for access in sparse}
        reduced = set(reduced_indices(whole))
        sums = [s.indices for access in whole.accesses for s in access.subscripts if s.terms]
        self.extents = {index: LONG for part in (*sparse, *bands(whole)) for index in part.indices}
        self.extents |= {i: WINDOW for both in sums if len(both) > 1 for i in both if i in reduced}
        self.extents |= {i: LONG for c in whole.computed for i in (c.index, *c.indices[:1])}
        self.extents |= dict.fromkeys(sizes.vast, VAST)
        self.extents |= sizes.extents
        for index, size in splits.items():
            block, within = index.split(size)
            nominal = VAST if index in sizes.vast else LONG
            blocks = nominal if self.is_nominal else max(1.0, self.extent(index) / size)
            self.extents |= {block: blocks, within: size}

    def extent(self, index: Index) -> float:
        return self.extents.get(index._replace(twin=0), SHORT)

    def _span(self, subscript: Subscript) -> float:
        """About how many values a subscript takes."""
        if subscript.computed:
            return self.extent(subscript.spanned)
        return max(map(self.extent, subscript.indices), default=1.0)

    def stored(self, access: Access) -> float:
        """How many entries a sparse tensor has."""
        if access.name in self.entries:
            return self.entries[access.name]
        first, *others = (self._span(subscript) for _, subscript in access.levels)
        if self.is_nominal:
            return LONG * ROW ** len(others) if others else VECTOR
        return first * prod(min(ROW, span) for span in others) if others else min(first, VECTOR)

    def density(self, node: Expr) -> float:
        """The share of an expression's elements that are present, if entries lie at random."""

        def of(leaf: Support) -> float:
            if isinstance(leaf, Access):
                return self.stored(leaf) / prod(self._span(s) for _, s in leaf.levels)
            if isinstance(leaf, Reduce):
                return min(1.0, self.density(leaf.body) * self.size(leaf.over))
            return 1.0 if leaf else 0.0

        def combine(operator: str, parts: list[float]) -> float:
            return prod(parts) if operator == "and" else sum(parts)

        return min(1.0, evaluate(absence(node).support, of, combine))

    def size(self, indices: Path) -> float:
        return prod(map(self.extent, indices))

    def are_few(self, terms: float, index: Index) -> bool:
        """Whether it is cheaper to list and sort so many terms than to clear a dense row."""
        listing = LISTING + UPDATE["unordered"] * terms
        return not self.is_nominal and listing < CLEARING * self.extent(index)

    def rereads(self, body: Expr, path: Path) -> bool:
        """Whether the loops run long, and meet each element of their operands many times."""
        if self.is_nominal:
            return False
        held = (self.stored(a) if a.is_sparse else self.size(a.indices) for a in body.accesses)
        return self.runs(body, path)[-1] > LISTING + OFTEN * sum(held)

    def suits_sparse(self, node: Reduce, path: Path) -> bool | None:
        """Whether a temporary for a reduction should be sparse, if the sizes leave no doubt.

        A vector is, if it has few entries and the outermost loop can follow them. A matrix is not,
        if it is full and takes no more room than an operand.
        """
        if self.is_nominal or not node.indices:
            return None
        size, density = self.size(node.indices), self.density(node)
        if len(node.indices) == 1:
            return (len(path) == 1 and self.are_few(size * density, path[0])) or None
        room = max((self.stored(a) for a in node.accesses if a.is_sparse), default=0)
        return False if density == 1 and size <= room else None

    def share_entries(self, conversion: Conversion) -> None:
        """Notes that a copy has as many entries as its source."""
        if conversion.source in self.entries:
            self.entries[conversion.name] = self.entries[conversion.source]

    def conversion(self, access: Access) -> float:
        """The cost of converting.

        A matrix is transposed by counting, but a higher rank is sorted.
        """
        return (CONVERSION if len(access.levels) <= 2 else SORTING) * self.stored(access)

    def runs(self, body: Expr, path: Path, outer: Sequence[float] = (1.0,)) -> list[float]:
        """How often the code at each depth of `path` runs, given that for its first depths."""
        runs = list(outer)
        for depth in range(len(outer) - 1, len(path)):
            runs.append(runs[-1] * self._trips(body, path[depth], path[:depth]))
        return runs

    def _trips(self, body: Expr, index: Index, bound: Path) -> float:
        """How many iterations the loop over `index` has, each time that it runs."""

        def of(leaf: Support) -> float:
            if isinstance(leaf, Access) and len(leaf.indices) == 1 and leaf.indices[0] in bound:
                return self.extent(index) * self._share(leaf, body, bound)
            if isinstance(leaf, Access):
                return self._fiber(leaf, index, bound)
            return VAST if leaf and not (band and leaf in band.conditions) else 0.0

        def combine(operator: str, parts: list[float]) -> float:
            return min(parts) if operator == "and" else sum(parts)

        band = loop_band(body, index, bound) if self.splits_loops else None
        visited = evaluate(conditional_structure(body), of, combine)
        visited += trips(band.bounds, self.extent(index)) if band else 0.0
        return min(visited, self._range(body, index, bound))

    def _range(self, body: Expr, index: Index, bound: Path) -> float:
        """How many values of `index` lie within the bounds that its loop can be given."""
        return trips(loop_bounds(body, index, bound), self.extent(index))

    def _share(self, access: Access, body: Expr, bound: Path) -> float:
        """In how many of its own loop's iterations an access with one index has an entry."""
        (index,) = access.indices
        outer = bound[: bound.index(index)]
        visited = self._trips(body, index, outer)
        return min(1.0, self._fiber(access, index, outer) / visited) if visited else 1.0

    def _fiber(self, access: Access, index: Index, bound: Path) -> float:
        """How many values of `index` the access has entries for, stored in this loop order."""
        levels = access.levels
        unknown = [[i for i in subscript.indices if i not in bound] for _, subscript in levels]
        if [index] not in unknown or levels[unknown.index([index])][1].computed:
            return VAST
        position = unknown.index([index])
        if len(levels) == 1:
            return self.stored(access)
        known = [depth for depth, indices in enumerate(unknown) if not indices]
        if not known:  # a dense first level is scanned, even where its rows are empty
            is_listed = levels[0][0].is_sparse or self.extent(index) > self.stored(access) * LONG
            return LONG if self.is_nominal else self.stored(access) if is_listed else VAST
        if not any(level.is_sparse for level, _ in levels[position:]):
            return VAST
        if self.is_nominal:
            return max(1.0, self.stored(access) / LONG) ** (1 / (len(levels) - 1))
        mean = self._branching(access, [*known, position])
        if self._is_reached_by_entries(access, bound):
            return max(mean, ROW)
        return mean * (self._filled(access, bound) if known == [0] else 1.0)

    def _filled(self, access: Access, bound: Path) -> float:
        """The share of the rows that have entries, where an inner loop looks them up."""
        level, rows = access.levels[0]
        is_looked_up = not level.is_sparse and rows.plain not in bound[:1]
        return min(1.0, self.stored(access) / self._span(rows)) if is_looked_up else 1.0

    def _is_reached_by_entries(self, access: Access, bound: Path) -> bool:
        """Whether the loops come to its rows by way of another operand's entries.

        A hub is then met once for each of its neighbours, so a short mean row is not to be trusted.
        """
        for depth, row in enumerate(bound):
            if row in access.indices:
                return any(row in link and link.intersection(bound[:depth]) for link in self.links)
        return False

    def _branching(self, access: Access, order: list[int]) -> float:
        """How many children a node has at the last of these levels, if they are stored in `order`.

        The first level is as full as it can be. The others branch alike, as far as they have room.
        """
        spans = {depth: self._span(subscript) for depth, (_, subscript) in enumerate(access.levels)}
        below, children = self.stored(access), 1.0
        while not access.levels[len(spans) - 1][0].is_sparse:  # a dense block is one leaf
            below /= spans.popitem()[1]
        for number, depth in enumerate(depth for depth in order if depth in spans):
            even = below ** (1 / len(spans)) if number else below
            span = spans.pop(depth)
            children = max(1.0, min(span, max(even, below / prod(spans.values()))))
            below /= children
        return children

    def nest(
        self, assign: Assign, loops: Path, runs: list[float], assembly: Assembly, is_temporary: bool
    ) -> float:
        """The cost of an assignment inside these loops."""
        lane = self.lane(assign, loops)
        work = self.work(assign.value, loops, runs, lane)
        work += self._stepping(assign.value, loops, runs)
        writes = runs[-1] * (UPDATE if assign.combine else WRITE)[assembly.mode]
        size = self.size(assign.target.indices)
        if assembly.mode == "dense":
            stride = self._stride(assign.target, loops)
            writes *= (stride if stride == 1 else SCATTERED * stride) / (LANES if lane else 1)
            passes = 1 if self._is_in_order(assign.target, loops) else 2
            return work + writes + passes * size + self._window_updates(assign, loops, runs)
        entries = self.distinct(assign.target, loops, runs)
        if is_temporary:  # each loop order gives a bound, and the least is the best
            name = assign.target.name
            self.entries[name] = min(entries, self.entries.get(name, entries))
        if assembly.mode == "workspace":
            writes += COPYING_OUT * entries
        format = assign.target.format
        levels = tuple(assign.target.indices[d] for d in format.dimension_order)
        if assembly.block and not format.is_blocked:
            writes = WRITE["append"] * runs[len(assembly.indices)] + WRITE["dense"] * runs[-1]
        elif assembly.mode != "pattern" and assembly.indices != levels[: format.sparse_depth]:
            writes += CONVERSION * runs[-1]
        elif assembly.mode == "append" and not (assembly.dense_first or format.levels[0].is_sparse):
            writes += WRITE["append"] * runs[-1]  # each entry lists its row, to be counted later
        return work + writes

    def _window_updates(self, assign: Assign, loops: Path, runs: list[float]) -> float:
        """The extra cost of summing a few dense terms in memory, where registers would do."""
        summed = tuple(index for index in loops if index not in assign.target.indices)
        is_window = summed and not self.is_nominal and self.size(summed) <= SHORT
        return runs[-1] if is_window and not any(a.is_sparse for a in assign.value.accesses) else 0

    def _is_in_order(self, target: Access, loops: Path) -> bool:
        """Whether the loops visit a dense target's rows as they lie in memory, in one pass."""
        leading = [subscript.plain for _, subscript in target.levels[:-1]]
        depths = [loops.index(index) for index in leading if index in loops]
        return not self.lanes or depths == sorted(depths)

    def distinct(self, target: Access, loops: Path, runs: list[float]) -> float:
        """How many elements of the target the terms land on.

        When n rows are added up, they may share no column, as in a random graph, or nearly all, as
        in a band. The estimate is the geometric mean: the square root of n terms share an element.
        """
        inner = (d for d, index in enumerate(loops) if d and index not in target.indices)
        rows = prod(runs[d + 1] / runs[d] for d in inner if runs[d + 1] > runs[d])
        return min(self.size(target.indices), runs[-1] / rows**0.5)

    def _stepping(self, body: Expr, path: Path, runs: list[float], start: int = 0) -> float:
        """The cost of entering the loops from the depth `start` on, and of their merges."""
        total = LOOP_ENTRY * sum(runs[start:-1])
        if not self.is_nominal:
            levels = [level for access in set(body.accesses) for level in access.levels]
            walked = Counter(i for level, s in levels if level.is_sparse for i in s.indices)
            steps = zip(path[start:], runs[start + 1 :])
            total += MERGING * sum(count for index, count in steps if walked[index] > 1)
        return total

    def work(self, body: Expr, path: Path, runs: list[float], lane: Index | None = None) -> float:
        """The cost of an expression, each part of which runs in the outermost loop that it can."""
        total, pending, seen = 0.0, [body], set()
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            depth = depth_of(node.indices, path)
            share = 1 / LANES if lane in path[:depth] else 1.0
            if isinstance(node, Reduce):
                inner_path = path[:depth] + node.over
                inner = self.runs(node.body, inner_path, runs[: depth + 1])
                total += share * (self._stepping(node.body, inner_path, inner, depth) + inner[-1])
                total += self.work(node.body, inner_path, inner, lane)
                continue
            if isinstance(node, Access) and any(s.computed and v.is_sparse for v, s in node.levels):
                share *= MERGING  # a search
            elif isinstance(node, Access) and lane not in node.indices:
                share *= self._stride(node, path[:depth])
            elif isinstance(node, Access) and self._is_read_in_strips(node, path[:depth], runs):
                share *= STRIDED
            total += share * runs[depth] * (CALL if is_apply(node, *SLOW) else 1)
            if isinstance(node, Apply) and node.is_lazy:
                test, rarely, _ = node.arguments
                total += self.work(rarely, path, rare_runs(test, path, runs), lane)
                pending += node.arguments[::2]
            else:
                pending += node.parts
        return total

    def _is_read_in_strips(self, access: Access, path: Path, runs: list[float]) -> bool:
        """Whether lanes go down an array that the cache cannot hold, reading each element once."""
        is_once = CACHED < runs[len(path)] == self.size(access.indices)
        return not self.is_nominal and is_once and self._stride(access, path) > STRIDED

    def lane(self, assign: Assign, loops: Path) -> Index | None:
        """The last loop's index, if it is along the rows of dense arrays only, and so on lanes."""
        if not self.lanes or not loops or assign.target.is_sparse:
            return None
        users = [a for a in (assign.target, *assign.value.accesses) if loops[-1] in a.indices]
        is_scattered = any(a.is_sparse or self._stride(a, loops[-1:]) > 1 for a in users)
        return None if is_scattered else loops[-1]

    def _stride(self, access: Access, path: Path) -> float:
        """The penalty for reading a dense array across its rows.

        Dense arrays are quickest when the innermost loop runs along their last level.
        If it does not, a short loop at least finds its cache lines again the next time round.
        """
        if access.is_sparse or not path or not access.levels:
            return 1.0
        if path[-1] in access.levels[-1][1].indices:
            return 1.0
        return STRIDED if self.extent(path[-1]) <= SHORT else 2 * STRIDED
