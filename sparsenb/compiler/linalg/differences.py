"""Notes on the loops of a kernel that MLIR 22's sparsifier gets wrong.

A note says what `mlir-opt --sparsification` does with the `linalg` stage. MLIR leaves many generics
as they are, and gives others loops that are not ours. Nothing is said about those.
"""

from collections.abc import Iterator, Sequence

from sparsenb.compiler.compilation import Part
from sparsenb.compiler.linalg.generics import Generic, generics_of
from sparsenb.ir.core import Op
from sparsenb.notation.tree import Access, Apply, Expr, Literal
from sparsenb.planning.graph import edges, mlir_order
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Nest
from sparsenb.planning.statement import StatementPlan
from sparsenb.support.decisions import Decision
from sparsenb.transforms.parallel.strategies import is_refused_race

_RACES = "MLIR 22 makes this loop parallel all the same, and its threads lose updates."
_CRASHES = "MLIR 22 crashes on a parallel reduction that has another loop inside it."
_SUBTRACTS = "For `-=`, MLIR 22 puts the subtraction in the reduce block; it must be an addition."


def sparsifier_notes(
    plan: StatementPlan, parts: Sequence[Part], options: Options
) -> list[Decision]:
    """The notes on one statement, whose nests were compiled into `parts`."""
    if options.is_auto or options.tile:
        return []
    generics = [step for step in generics_of(plan) if isinstance(step, Generic)]
    if len(generics) != len(parts):
        return []
    pairs = [(g, part) for g, part in zip(generics, parts) if _is_given_loops(g)]
    if not all(part.nest and _has_same_loops(generic, part.nest) for generic, part in pairs):
        return []
    notes = [note for generic, part in pairs for note in _notes(generic, part)]
    # After a crash there is no output for the other notes to be true of.
    return [note for note in notes if note.reason == _CRASHES] or notes


def _notes(generic: Generic, part: Part) -> Iterator[Decision]:
    for decision in filter(is_refused_race, part.decisions):
        yield Decision("mlir", decision.subject, "differs", _RACES, decision.evidence)
    for loop in part.listed.walk():
        if loop.label and loop.name == "parallel" and loop.results:
            if _has_inner_loop(loop):
                yield Decision("mlir", loop.label, "differs", _CRASHES)
            elif generic.combine == "sub":
                yield Decision("mlir", loop.label, "differs", _SUBTRACTS)


def _has_inner_loop(loop: Op) -> bool:
    return any(op.label and op.results for op in loop.blocks[0].walk())


def _is_given_loops(generic: Generic) -> bool:
    """Whether the sparsifier lowers this generic. It leaves one on plain dense arrays alone."""
    return not all(access.format.plain for access in (*generic.body.accesses, generic.target))


def _has_same_loops(generic: Generic, nest: Nest) -> bool:
    """Is the sparsifier known to give the generic the loops that the nest has?"""
    target, inputs = generic.target, [a for a in generic.body.accesses if a.subscripts]
    if generic.combine not in (None, "add", "sub") or target.is_sparse:
        return False
    if not all(map(_is_understood, (target, *generic.body.walk()))):
        return False
    order = tuple(path[-1] for path, _ in nest.loop_paths())
    if order != mlir_order(target, inputs, generic.summed):
        return False
    # We read a dense level in any order, where MLIR would transpose its tensor first.
    graph = edges((access for access in (*inputs, target) if not access.format.plain), order)
    return all(order.index(edge.outer) < order.index(edge.inner) for edge in graph)


def _is_understood(node: Expr) -> bool:
    """Does the sparsifier take the node, and find it absent exactly where we do?"""
    match node:
        case Access(_, subscripts, format):
            is_plain = [subscript.plain for subscript in subscripts] == list(node.indices)
            return is_plain and format.fill == 0 and not format.is_blocked
        case Apply("add" | "sub", terms):  # it can crash on a constant term
            return all(term.indices for term in terms)
        case Apply("neg" | "abs", (operand,)):  # on integers these are `0 - x` and a choice
            return operand.dtype.kind == "f"
        case Apply("cast", (operand,)):  # it has no rule for making a complex number or a truth
            return not operand.indices or node.dtype.kind in "fiu"
        case Apply("mul") | Literal():
            return True
    return False
