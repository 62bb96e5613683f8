"""The types that a loop nest is compiled for, and a guess at them from how it uses its names."""

import ast
from collections import defaultdict
from dataclasses import dataclass

from sparsenb.ir.types import F64, I64, MemRef
from sparsenb.pyloops.number_types import FLOAT, INT, NumberType
from sparsenb.pyloops.scope import Scope
from sparsenb.pyloops.syntax import nodes_of, parameters_of
from sparsenb.support.source import MAX_RANK

_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)


@dataclass(frozen=True)
class Parameter:
    """A `large` integer, or array dimension, may be anything; see `SMALL` in `intervals`."""

    type: NumberType | MemRef
    large: bool = False
    writable: bool = True


def written_arrays(definition: ast.FunctionDef) -> set[str]:
    subscripts = (node for node in nodes_of(definition) if isinstance(node, ast.Subscript))
    return {_access(node)[0] for node in subscripts if isinstance(node.ctx, ast.Store)}


def guess_parameters(scope: Scope) -> list[Parameter]:
    """Arrays hold f64 and scalars are floats, unless they serve as sizes, subscripts or bits."""
    nodes = list(nodes_of(scope.source.definition))
    ranks, whole = _ranks(nodes, scope), _whole_names(nodes, scope)
    used = {node.id for node in nodes if isinstance(node, ast.Name)}

    def guess(name: str) -> NumberType | MemRef:
        if name in ranks:
            return MemRef(I64 if name in whole else F64, max(1, min(ranks[name], MAX_RANK)))
        return INT if name in whole or name not in used else FLOAT

    return [Parameter(guess(p.arg)) for p in parameters_of(scope.source.definition)]


def _access(node: ast.expr) -> tuple[str, int]:
    """For `a[i][j, k]`, the array's name and the number of subscripts."""
    count = 0
    while isinstance(node, ast.Subscript):
        count += len(node.slice.elts) if isinstance(node.slice, ast.Tuple) else 1
        node = node.value
    return getattr(node, "id", ""), count


def _ranks(nodes: list[ast.AST], scope: Scope) -> dict[str, int]:
    ranks: dict[str, int] = {}
    for node in nodes:
        match node:
            case ast.Subscript(ast.Attribute(array, "shape"), ast.Constant(int(axis))):
                axes = axis + 1
            case ast.Assign([ast.Tuple(sizes)], ast.Attribute(array, "shape")):
                axes = len(sizes)
            case ast.Attribute(array, "shape" | "size"):
                axes = 1
            case ast.Call(args=[array]) if scope.callee(node) is len:
                axes = 1
            case ast.Subscript():
                array, axes = node, 0
            case _:
                continue
        name, count = _access(array)
        ranks[name] = max(ranks.get(name, 0), count + axes)
    return ranks


def _whole_names(nodes: list[ast.AST], scope: Scope) -> set[str]:
    """The variables and arrays whose values flow to where only an integer will do."""
    pending: list[ast.expr] = []
    sources: defaultdict[str, list[ast.expr]] = defaultdict(list)
    for node in nodes:
        match node:
            case ast.For(iter=ast.Call(args=bounds)):
                pending += bounds
            case ast.Subscript(slice=subscripts):
                pending.append(subscripts)
            case ast.BinOp(op=op) if isinstance(op, _BITWISE):
                pending.append(node)
            case ast.UnaryOp(ast.Invert(), operand):
                pending.append(operand)
            case ast.AugAssign(target, op, value) if isinstance(op, _BITWISE):
                pending += [target, value]
            case ast.AugAssign(target, _, value):
                sources[_access(target)[0]].append(value)
            case ast.Assign(targets, value):
                for item in (item for each in targets for item in getattr(each, "elts", [each])):
                    sources[_access(item)[0]].append(value)
    whole: set[str] = set()
    while pending:
        match node := pending.pop():
            case ast.Name() | ast.Subscript():
                whole.add(_access(node)[0])
                pending += sources.pop(_access(node)[0], [])
            case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                pending += [left, right]
            case ast.UnaryOp(operand=operand):
                pending.append(operand)
            case ast.Tuple(items):
                pending += items
            case ast.Call(args=arguments) if scope.callee(node) in (min, max, abs):
                pending += arguments
    return whole
