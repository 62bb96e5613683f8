"""Estimates what a nest costs on large, very sparse operands of nominal sizes.

The sizes stand for orders of growth: a plan that scans a dimension loses to one that follows
stored entries by a factor of 100,000. The small constants only choose among plans that grow alike.
Real sizes play no part, so a kernel keeps its plan, and its rounding, from one call to the next.
"""

from collections.abc import Mapping, Sequence
from math import prod

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Apply, Expr, Reduce, reduced_indices
from sparsenb.planning.absence import Support, evaluate, structure
from sparsenb.planning.graph import depth_of
from sparsenb.planning.plan import Assembly, Assign, Path, Sizes

LONG, VAST, SHORT, WINDOW = 1e6, 1e13, 32.0, 3.0  # extents: sparse, hypersparse, dense, stencil
ROW, VECTOR = 10.0, 1e4  # the entries in a matrix row, and in a sparse vector
RARELY = 1e-12  # how often a lazy choice is taken

LOOP_ENTRY, STRIDED, LANES, CONVERSION, SORTING = 3.0, 3.0, 4.0, 15.0, 60.0
PER_ENTRY = {"dense": 1.0, "pattern": 1.0, "append": 8.0, "workspace": 10.0, "unordered": 80.0}


class Costs:
    """Estimates costs for one statement, in units of about one operation."""

    def __init__(self, whole: Expr, sizes: Sizes, splits: Mapping[Index, int], lanes: bool) -> None:
        self.lanes = lanes
        self.entries: dict[str, float] = {}  # of temporaries, and of copies of them
        sparse = [access for access in whole.accesses if access.is_sparse]
        reduced = set(reduced_indices(whole))
        sums = [s.indices for access in whole.accesses for s in access.subscripts]
        self.extents = {index: LONG for access in sparse for index in access.indices}
        self.extents |= {i: WINDOW for both in sums if len(both) > 1 for i in both if i in reduced}
        self.extents |= dict.fromkeys(sizes.vast, VAST)
        for index, size in splits.items():
            block, within = index.split(size)
            self.extents |= {block: VAST if index in sizes.vast else LONG, within: size}

    def extent(self, index: Index) -> float:
        return self.extents.get(index._replace(twin=0), SHORT)

    def stored(self, access: Access) -> float:
        nominal = VECTOR if len(access.levels) == 1 else LONG * ROW ** (len(access.levels) - 1)
        return self.entries.get(access.name, nominal)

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
            if isinstance(leaf, Access):
                return self._fiber(leaf, index, bound)
            return VAST if leaf else 0.0

        def combine(operator: str, parts: list[float]) -> float:
            return min(parts) if operator == "and" else sum(parts)

        return min(evaluate(structure(body), of, combine), self.extent(index))

    def _fiber(self, access: Access, index: Index, bound: Path) -> float:
        """How many values of `index` the access has entries for, stored in this loop order."""
        known = [all(i in bound for i in subscript.indices) for _, subscript in access.levels]
        for position, (level, subscript) in enumerate(access.levels):
            if [i for i in subscript.indices if i not in bound] == [index]:
                if len(known) == 1:
                    return self.stored(access)
                if not any(known):
                    return LONG
                below = access.levels[position:]
                if level.is_sparse or any(other.is_sparse for other, _ in below):
                    return max(1.0, self.stored(access) / LONG) ** (1 / (len(known) - 1))
        return VAST

    def nest(self, assign: Assign, loops: Path, assembly: Assembly, is_temporary: bool) -> float:
        """The cost of an assignment inside these loops."""
        runs = self.runs(assign.value, loops)
        lanes = self.lanes and assembly.mode == "dense" and self._runs_on_lanes(assign, loops)
        work = self.work(assign.value, loops, runs, loops[-1] if lanes else None)
        writes = runs[-1] * PER_ENTRY[assembly.mode] * (2 if assign.combine else 1)
        size = prod(map(self.extent, assign.target.indices))
        if assembly.mode == "dense":
            writes *= self._stride(assign.target, loops) / (LANES if lanes else 1)
            return LOOP_ENTRY * sum(runs[:-1]) + work + writes + size
        if is_temporary:
            self.entries[assign.target.name] = min(size, runs[-1])
        levels = tuple(assign.target.indices[d] for d in assign.target.format.dimension_order)
        if assembly.mode != "pattern" and assembly.indices != levels:
            writes += CONVERSION * runs[-1]
        return LOOP_ENTRY * sum(runs[:-1]) + work + writes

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
                total += share * (LOOP_ENTRY * sum(inner[depth:-1]) + inner[-1])
                total += self.work(node.body, inner_path, inner, lane)
                continue
            if isinstance(node, Access) and lane not in node.indices:
                share *= self._stride(node, path[:depth])
            total += share * runs[depth]
            if isinstance(node, Apply) and node.is_lazy:
                total += RARELY * self.work(node.arguments[1], path, runs, lane)
                pending += node.arguments[::2]
            else:
                pending += node.children
        return total

    def _runs_on_lanes(self, assign: Assign, loops: Path) -> bool:
        """Is the last loop along the rows of dense arrays only? Its lanes share all inside it."""
        if not loops:
            return False
        users = [a for a in (assign.target, *assign.value.accesses) if loops[-1] in a.indices]
        return not any(access.is_sparse or self._stride(access, loops[-1:]) > 1 for access in users)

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
