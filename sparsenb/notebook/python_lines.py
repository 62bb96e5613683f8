"""Recognises Python in a `%%sparse` cell, and says what to write instead."""

import ast
import builtins
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from sparsenb.notation.parser import FUNCTIONS, REDUCTIONS, WORDS
from sparsenb.notation.reader import parse_declaration
from sparsenb.notation.tokens import logical_lines
from sparsenb.storage.spelling import parse_format
from sparsenb.support.errors import SparseError
from sparsenb.support.source import Span

_MESSAGE = "This line is Python, but a `%%sparse` cell holds only index notation."
_ELSEWHERE = "Move it to an ordinary cell. The kernel's inputs and results are its variables too."
_LOOPS = (
    "Indices imply their loops, as in `y(i) = A(i,j) * x(j)`. "
    "To compile loops of your own, put a function in a `%%loops` cell."
)
_BY_STATEMENT: dict[type, str] = {
    ast.For: _LOOPS,
    ast.While: "Repeat a kernel from an ordinary cell: `%%sparse --as step` names it.",
    ast.FunctionDef: "Move it to an ordinary cell, or compile it in a `%%loops` cell.",
    ast.If: "To choose between values, write `where(condition, a, b)`.",
}
_ONLY_IN_PYTHON = ast.Attribute, ast.MatMult, ast.Slice, ast.comprehension, ast.keyword
_DATA = ast.List, ast.Dict, ast.Lambda, ast.JoinedStr
_UNSPELLED = ast.MatMult, ast.LShift, ast.RShift
_INDICES = "ijklmn"
_IN_GENERAL = (
    "Give each array its indices, as in `y(i) = A(i,j) * x(j)` for `y = A @ x`, "
    "or move the line to an ordinary cell."
)
# By the operands' ranks: the indices of the result, the left operand and the right one.
_PRODUCTS = {
    (1, 1): ("", "i", "i"),
    (2, 1): ("i", "ij", "j"),
    (1, 2): ("j", "i", "ij"),
    (2, 2): ("ij", "ik", "kj"),
}


@contextmanager
def naming_python(source: str, namespace: Mapping[str, Any]) -> Iterator[None]:
    """Replaces an error with one about the first line of Python, if `source` has any."""
    try:
        yield
    except SparseError:
        refuse_python(source, namespace)
        raise


def refuse_python(source: str, namespace: Mapping[str, Any]) -> None:
    """Raises an error about the first line of Python, if `source` has any."""
    ranks = {name: _rank(namespace[name]) for name in _words(source) & namespace.keys()}
    for line in logical_lines(source):
        if advice := _advice(line.text, ranks, namespace):
            raise SparseError(_MESSAGE, line, advice) from None
        ranks |= _ranks_given_by(line)


def _advice(text: str, ranks: Mapping[str, int], namespace: Mapping[str, Any]) -> str:
    """What to write in place of a line of Python; nothing for a line that may be notation."""
    if re.match(r"[%!]+[a-z]|try\s*:$", text):
        return _ELSEWHERE
    statement = _parsed(text)
    if statement is None or isinstance(statement, ast.AnnAssign):  # as a declaration parses
        return ""
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr):
        return _BY_STATEMENT.get(type(statement), _ELSEWHERE)
    value, nodes = statement.value, list(ast.walk(statement))
    if isinstance(statement, ast.Expr) and isinstance(value, ast.Name):
        return _ELSEWHERE if value.id in ranks else ""
    if any(_is_python_call(node, ranks, namespace) or _is_data(node) for node in nodes):
        return _ELSEWHERE
    has_arrays = any(ranks.get(name) for name in _bare_names(statement))
    if has_arrays or any(isinstance(node, _ONLY_IN_PYTHON) for node in nodes):
        is_assignment = not isinstance(statement, ast.Expr)
        return _advice_on_arrays(statement, ranks) if is_assignment else _ELSEWHERE
    return ""


def _parsed(text: str) -> ast.stmt | None:
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        warnings.simplefilter("ignore")
        return ast.parse(f"{text} pass" if text.endswith(":") else text).body[0]
    return None


def _is_python_call(node: ast.AST, ranks: Mapping[str, int], namespace: Mapping[str, Any]) -> bool:
    """Whether this calls a function such as `print`, and so cannot be a tensor access."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
        return False
    name = node.func.id
    if name in WORDS or ranks.get(name):
        return False
    is_function = callable(namespace.get(name, getattr(builtins, name, None)))
    return name in ("print", "display") or (is_function and any(map(ranks.get, _arguments(node))))


def _arguments(call: ast.Call) -> list[str]:
    return [argument.id for argument in call.args if isinstance(argument, ast.Name)]


def _is_data(node: ast.AST) -> bool:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_text or isinstance(node, _DATA)


def _words(source: str) -> set[str]:
    return set(re.findall(r"\w+", source))


def _rank(value: Any) -> int:
    shape = getattr(value, "shape", ())
    return len(shape) if isinstance(shape, tuple) else 0


def _ranks_given_by(line: Span) -> dict[str, int]:
    """The rank of a statement's result, or of the names that a declaration gives a format."""
    with suppress(SparseError):
        if declared := parse_declaration(line):
            formats = {name: each.text.split(" ")[0] for name, each in declared.items()}
            return {name: parse_format(format).rank for name, format in formats.items()}
    if target := re.match(r"(?:let\s+)?(\w+)\s*(?:[(\[](\s*\w[^=]*?)[)\]])?[^=:]*=", line.text):
        return {target[1]: target[2].count(",") + 1 if target[2] else 0}
    return {}


class _NotSimple(Exception):
    """The statement has no simple spelling in index notation."""


def _advice_on_arrays(statement: ast.stmt, ranks: Mapping[str, int]) -> str:
    """The statement in index notation if it is simple enough, and otherwise an example."""
    if not isinstance(statement, ast.Assign):
        return _IN_GENERAL
    if not isinstance(target := statement.targets[0], ast.Name):
        return _IN_GENERAL
    spell, value = _Speller(target.id, ranks), statement.value
    try:
        advice = f"Write `{spell.statement(value)}`"
        match value:
            case ast.BinOp(left, ast.Mult(), right) if spell.rank(left) == 2 and spell.rank(right):
                return f"{advice}, or `{spell.product(left, right)}` for the matrix product."
        return f"{advice}."
    except _NotSimple:
        return _IN_GENERAL


def _bare_names(statement: ast.Assign | ast.AugAssign | ast.Expr) -> set[str]:
    """The names that the right side reads with no subscripts, apart from the line's indices."""
    accesses = (node for node in ast.walk(statement) if _is_access(node))
    return _names(statement.value).difference(*map(_names, accesses))


def _is_access(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name)):
            return name not in WORDS
    return isinstance(node, ast.Subscript)


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


class _Speller:
    """Spells a NumPy statement, such as `y = A @ x`, in index notation."""

    def __init__(self, target: str, ranks: Mapping[str, int]) -> None:
        self.target, self.ranks = target, ranks

    def statement(self, value: ast.expr) -> str:
        match value, _as_call(value):
            case (ast.BinOp(left, ast.MatMult(), right), _) | (
                _,
                ("dot" | "matmul", [left, right]),
            ):
                return self.product(left, right)
            case _, (name, [operand]) if name in REDUCTIONS and self.rank(operand):
                indices = _INDICES[: self.rank(operand)]
                term = ast.unparse(self.element(operand, indices))
                return f"{self.target} = {name}[{','.join(indices)}]({term})"
        indices = _INDICES[: self.rank(value)]
        return f"{_access(self.target, indices)} = {ast.unparse(self.element(value, indices))}"

    def product(self, left: ast.expr, right: ast.expr) -> str:
        if (ranks := (self.rank(left), self.rank(right))) not in _PRODUCTS:
            raise _NotSimple
        result, *indices = _PRODUCTS[ranks]
        first, second = map(self.element, (left, right), indices)
        return (
            f"{_access(self.target, result)} = {ast.unparse(ast.BinOp(first, ast.Mult(), second))}"
        )

    def rank(self, node: ast.expr) -> int:
        rank = max((self.ranks.get(name, 0) for name in _names(node)), default=0)
        if rank > len(_INDICES):
            raise _NotSimple
        return rank

    def element(self, node: ast.expr, indices: str) -> ast.expr:
        """One element of an elementwise expression. As in NumPy, the last axes line up."""
        match node, _as_call(node):
            case ast.Constant(), _:
                return node
            case ast.Name(name), _ if name in self.ranks:
                return ast.Name(_access(name, indices[len(indices) - self.ranks[name] :]))
            case ast.Attribute(operand, "T"), _ if self.rank(operand) == len(indices):
                return self.element(operand, indices[::-1])
            case ast.UnaryOp(ast.USub() as operator, operand), _:
                return ast.UnaryOp(operator, self.element(operand, indices))
            case ast.BinOp(left, operator, right), _ if not isinstance(operator, _UNSPELLED):
                return ast.BinOp(
                    self.element(left, indices), operator, self.element(right, indices)
                )
            case _, (name, [operand]) if name in FUNCTIONS and FUNCTIONS[name].arity == 1:
                return ast.Call(ast.Name(name), [self.element(operand, indices)], [])
        raise _NotSimple


def _as_call(node: ast.expr) -> tuple[str, list[ast.expr]] | None:
    """The function and the arguments of `f(x)`, `np.f(x)` or `x.f()`."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy"), name), given, []):
            return name, given
        case ast.Call(ast.Attribute(owner, name), given, []):
            return name, [owner, *given]
    return None


def _access(name: str, indices: str) -> str:
    return f"{name}({','.join(indices)})" if indices else name
