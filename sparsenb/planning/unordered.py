"""Finds the operands whose entries may come in any order, and more than once.

Checking that SciPy's coordinates are sorted costs a pass over them, and sorting costs far more.
Neither is needed if each entry only adds its own multiple to a sum, with no merge on the way.
And a nest that opens only a few rows need check only those.
"""

from collections.abc import Sequence
from dataclasses import replace

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Apply, Expr, Reduce
from sparsenb.planning.absence import absence, same
from sparsenb.planning.costs import ROW, Costs
from sparsenb.planning.graph import depth_of
from sparsenb.planning.plan import Assign, Path, Sizes
from sparsenb.storage.levels import Compressed, Dense
from sparsenb.support.stack import recursive

_FEW_ROWS, _LEAST_ROWS = 8, 256  # a row costs more to check alone, and a small matrix nothing


def read_unordered(
    assign: Assign, sizes: Sizes, may_scatter: bool
) -> tuple[frozenset[str], Assign]:
    """The operands that need no sorting, and the assignment to a dense target that reads them so.

    With `may_scatter`, repeated entries may also add into the result, one after another.
    """
    value = assign.value
    accesses = [access for access in value.accesses if access.is_sparse]
    names = [access.name for access in accesses]
    found: set[str] = set()
    for access in accesses:
        is_list = not access.format.levels[0].unique
        is_alone = names.count(access.name) == 1
        if not _is_simple(access, sizes) or not is_alone or (is_list and not may_scatter):
            continue
        sparse = {i for level, s in access.levels if level.is_sparse for i in s.indices}
        owners = [node for node in value.walk() if access in node.accesses and _sums(node, sparse)]
        if len(owners) == 1 and _only_through(value, owners[0], access):
            if _is_linear(owners[0], access, sparse):
                found.add(access.name)
        elif _adds_up(assign, may_scatter, sparse) and _is_linear(value, access, sparse):
            found.add(access.name)
            assign = replace(assign, combine="add")
    return frozenset(found), assign


def barely_read(body: Expr, order: Path, runs: Sequence[float], costs: Costs) -> frozenset[str]:
    """The csr and csc operands of which loops in this order open only a few rows."""
    names, found = [access.name for access in body.accesses], set()
    for access in body.accesses:
        kinds = [type(level) for level in access.format.levels]
        if kinds != [Dense, Compressed] or names.count(access.name) > 1:
            continue
        row, column = (subscript for _, subscript in access.levels)
        if not set(order).issuperset(row.indices) or costs.is_nominal:
            continue
        if column.plain in order[depth_of(row.indices, order) :]:
            opened = runs[order.index(column.spanned)]
            rows = costs.extent(row.spanning) if row.spanning else costs.stored(access) / ROW
            if _FEW_ROWS * (opened + _LEAST_ROWS) < min(rows, costs.stored(access)):
                found.add(access.name)
    return frozenset(found)


def _is_simple(access: Access, sizes: Sizes) -> bool:
    """Whether an access reads the whole of one of SciPy's layouts."""
    levels = access.format.levels
    subscripts = [subscript.plain for _, subscript in access.levels]
    return (
        sum(level.is_sparse and not level.is_branchless for level in levels) == 1
        and levels[0].is_sparse == (levels[-1].is_branchless or len(levels) == 1)
        and None not in subscripts
        and len(set(subscripts) - sizes.partial) == len(subscripts)
        and same(absence(access).fill, 0)
    )


def _sums(node: Expr, indices: set[Index]) -> bool:
    return isinstance(node, Reduce) and indices.issubset(node.over)


@recursive
def _only_through(node: Expr, owner: Expr, access: Access) -> bool:
    if node == owner or access not in node.accesses:
        return True
    return node != access and all(_only_through(child, owner, access) for child in node.children)


def _adds_up(assign: Assign, may_scatter: bool, sparse: set[Index]) -> bool:
    """Do repeated entries reach the result by addition, in loops that never run in parallel?"""
    if assign.combine == "add" and sparse.isdisjoint(assign.target.indices):
        return True
    return may_scatter and assign.combine in (None, "add")


@recursive
def _is_linear(node: Expr, access: Access, sparse: set[Index]) -> bool:
    """Is the node the access times something that no loop over `sparse` has to merge with?"""
    if node == access:
        return True
    users = [child for child in node.children if access in child.accesses]
    others = [a for child in node.children if child not in users for a in child.accesses]
    if len(users) != 1 or any(a.is_sparse and sparse.intersection(a.indices) for a in others):
        return False
    return _passes_sums(node, users[0]) and _is_linear(users[0], access, sparse)


def _passes_sums(node: Expr, child: Expr) -> bool:
    """Is f(a + b) equal to f(a) + f(b)? Not where a + b would have wrapped or saturated first."""
    match node:
        case Reduce("add") | Apply("neg", _):
            return True
        case Apply("mul", (left, right)):
            return left != right and node.dtype.kind != "b"
        case Apply("div", (left, right)):
            return left == child != right
        case Apply("cast", _):
            is_wide = child.dtype.kind in "fc" or child.dtype.itemsize == 8
            return is_wide and (node.dtype.kind in "fc" or node.dtype == child.dtype)
    return False
