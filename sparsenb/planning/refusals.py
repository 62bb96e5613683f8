"""What a well-formed statement can still be refused for, once formats and sizes are known."""

from collections.abc import Sequence

from sparsenb.notation.printing import show
from sparsenb.notation.program import Statement
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr, Reduce, Scatter, reduced_indices
from sparsenb.planning.graph import Edge, edges, topological_order
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Conversion, Nest, Sizes, Step
from sparsenb.storage.spelling import format_name
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import PLACES


def check_empty_reductions(statement: Statement, sizes: Sizes) -> None:
    """Refuses a minimum or maximum of nothing, as NumPy does. `y min= e` starts from `y`."""
    for node in statement.expression.walk() if sizes.empty else ():
        if not isinstance(node, Reduce) or node.operator not in ("min", "max", *PLACES):
            continue
        whole = statement.expression
        terms = whole.body if isinstance(whole, Scatter) else whole
        is_the_update = node is terms and node.operator == statement.update
        if (empty := sizes.empty.intersection(node.over)) and not is_the_update:
            index = min(empty).name
            message = f"`{index}` has size 0, so there is no {node.operator[-3:]}imum over it."
            raise SparseError(message, node.span)


def check_tiles(result: Access, value: Expr, options: Options) -> None:
    """Refuses tiles on a sparse result, or on an index that an operand stores compressed."""
    tiled = {index for index, size in options.tile if size}
    for access in value.accesses:
        for level, subscript in access.levels:
            for index in tiled.intersection(index.name for index in subscript.indices):
                if level.is_sparse:
                    raise SparseError(
                        f"`{index}` cannot be tiled, because `{access.name}` stores it compressed.",
                        access.span,
                        "Tile only the indices that every operand stores dense.",
                    )
    used = {index.name for access in (result, *value.accesses) for index in access.indices}
    if result.is_sparse and tiled & used:
        raise SparseError(
            f"Tiles need a dense result, but `{result.name}` is {format_name(result.format)}.",
            result.span,
            f"Declare `{result.name}: dense`, or leave the tiles out.",
        )


def check_order(result: Access, value: Expr, steps: Sequence[Step], options: Options) -> None:
    """Refuses a user's order that costs a conversion which another order would spare."""
    if not options.order:
        return
    indices = [*result.indices, *dict.fromkeys(reduced_indices(value))]
    graph = edges((access for access in value.accesses if access.is_sparse), indices)
    possible = topological_order((), indices, graph)
    converted = [step.source for step in steps if isinstance(step, Conversion)]
    nests = [step for step in steps if isinstance(step, Nest)]
    for edge in graph if possible and converted and nests else ():
        outer, inner = edge.outer.name, edge.inner.name
        places = [options.order.index(i) for i in (outer, inner) if i in options.order]
        if edge.access.name in converted and places != sorted(places):
            raise SparseError(
                f"`{edge.access.name}` cannot be read in the order {', '.join(options.order)}: "
                f"{format_name(edge.access.format)} stores `{outer}` outside `{inner}` "
                f"in `{show(edge.access)}`.",
                edge.access.span,
                _other_order(possible or (), graph),
            )


def _other_order(possible: Sequence[Index], graph: Sequence[Edge]) -> str:
    """Offers an order that follows the storage. Two sums over one name may need different ones."""
    names = list(dict.fromkeys(index.name for index in possible))
    if any(names.index(edge.outer.name) > names.index(edge.inner.name) for edge in graph):
        return "Leave `order` out."
    return f"Leave `order` out, or use the order {', '.join(names)}, which suits this statement."
