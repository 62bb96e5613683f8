"""The subset of Python that loop nests are written in. The rest is refused here, at its line."""

import ast
import operator
from collections.abc import Iterable, Iterator

from sparsenb.pyloops.source import FunctionSource
from sparsenb.support.source import MAX_NESTING

OPERATOR_NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.Invert: "not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_OTHER_OPERATORS = {
    ast.MatMult: "@",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}
_SUPPORTED = (
    *(ast.For, ast.If, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Pass),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Tuple),
)
_REFUSALS: dict[type, tuple[str, str]] = {
    ast.While: ("`while`", "Write `for … in range(…)`, with an `if` inside it."),
    ast.Break: ("`break`", "Put the rest of the loop's work under an `if`."),
    ast.Continue: ("`continue`", "Put the rest of the body under an `if`."),
    ast.Return: ("`return` before the end", "Assign a variable, and return it on the last line."),
    ast.Slice: ("a slice", "Loop over the elements."),
    ast.List: ("a list", "Pass a NumPy array as an argument."),
    ast.Expr: ("a statement that assigns nothing", ""),
    ast.keyword: ("a keyword argument", "Pass it by position."),
}
_SUBSET = "It holds `for … in range(…)`, `if`, assignments of numbers, and a final `return`."


def body_of(definition: ast.FunctionDef) -> tuple[list[ast.stmt], ast.expr | None]:
    """The statements before the final `return`, and what that returns, if anything."""
    last = definition.body[-1]
    if not isinstance(last, ast.Return):
        return definition.body, None
    nothing = isinstance(last.value, ast.Constant) and last.value.value is None
    return definition.body[:-1], None if nothing else last.value


def parameters_of(definition: ast.FunctionDef) -> list[ast.arg]:
    return [*definition.args.posonlyargs, *definition.args.args, *definition.args.kwonlyargs]


def nodes_of(definition: ast.FunctionDef) -> Iterator[ast.AST]:
    return (node for node, _ in _walk_body(definition))


def assigned_in(nodes: Iterable[ast.AST]) -> list[str]:
    """The variables that the nodes, or those inside them, assign."""
    names = (node for node, _ in _walk(nodes) if isinstance(node, ast.Name))
    return list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store)))


def integer_literals(definition: ast.FunctionDef) -> dict[ast.AST, int]:
    """Folds integer literals exactly, so that `2**63 - 1` need not fit at each step."""
    known: dict[ast.AST, int] = {}
    for node in reversed(list(nodes_of(definition))):
        match node:
            case ast.Constant(value) if type(value) is int:
                known[node] = value
            case ast.UnaryOp(ast.USub(), operand) if operand in known:
                known[node] = -known[operand]
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Pow() as op, right):
                if left in known and right in known and abs(known[left]) < 2**128:
                    name = OPERATOR_NAMES[type(op)]
                    if name != "pow" or 0 <= known[right] <= 128:
                        known[node] = getattr(operator, name)(known[left], known[right])
    return known


def check_syntax(source: FunctionSource) -> None:
    if starred := source.definition.args.vararg or source.definition.args.kwarg:
        raise source.error(starred, "A loop nest takes a fixed list of arguments.")
    for node, depth in _walk_body(source.definition):
        if depth > MAX_NESTING:
            raise source.error(node, f"This is nested more than {MAX_NESTING} deep.")
        if refusal := _refusal(node):
            what, hint = refusal
            raise source.error(node, f"A loop nest cannot use {what}.", hint)


def _refusal(node: ast.AST) -> tuple[str, str] | None:
    operators = node.ops if isinstance(node, ast.Compare) else [getattr(node, "op", None)]
    for kind in map(type, operators):
        if kind in _OTHER_OPERATORS:
            return f"the operator `{_OTHER_OPERATORS[kind]}`", ""
    match node:
        case ast.Expr(value=ast.Constant(value=str())):
            return None
        case ast.Constant(value=value) if not isinstance(value, int | float | complex):
            return "a constant that is not a number", ""
        case ast.Attribute(ctx=ast.Store()):
            return "an assignment to an attribute", ""
        case ast.For(orelse=[_, *_]):
            return "`else` after a loop", "Write its statements after the loop."
        case ast.For(target=ast.Name(), iter=ast.Call(args=arguments)) if 1 <= len(arguments) <= 3:
            return None
        case ast.For():
            return "this kind of loop", "Write `for i in range(…)`, and subscript arrays with `i`."
        case _ if isinstance(node, _SUPPORTED):
            return None
    return _REFUSALS.get(type(node), ("this kind of Python", _SUBSET))


def _walk_body(definition: ast.FunctionDef) -> Iterator[tuple[ast.AST, int]]:
    statements, returned = body_of(definition)
    return _walk([*statements, *filter(None, [returned])])


def _walk(roots: Iterable[ast.AST]) -> Iterator[tuple[ast.AST, int]]:
    """Nodes in the text's order with their depths, leaving out docstrings and annotations.

    The terms of `a + b + c` count as siblings, but each link of `a < b < c` guards the next.
    """
    pending = [(root, 1) for root in roots][::-1]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        if isinstance(node, ast.Expr):
            continue
        extra = len(node.ops) if isinstance(node, ast.Compare) else 1
        for child in reversed(list(ast.iter_child_nodes(node))):
            if hasattr(child, "lineno") and child is not getattr(node, "annotation", None):
                in_chain = isinstance(node, ast.BinOp) and child is node.left
                pending.append((child, depth + (0 if in_chain else extra)))
