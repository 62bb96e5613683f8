"""Reads and checks a user's function before any argument is known, and guesses their types."""

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from types import FunctionType, ModuleType
from typing import Any

from sparsenb.ir.types import F64, I64, MemRef
from sparsenb.pyloops.errors import CallError
from sparsenb.pyloops.numbers import FLOAT, INT, NumberType
from sparsenb.pyloops.scope import MODULES, Namespace
from sparsenb.pyloops.source import FunctionSource, text_of
from sparsenb.pyloops.syntax import check_syntax, nodes_of, parameters_of
from sparsenb.support.errors import SparseError
from sparsenb.support.source import MAX_RANK

_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)


class Definition:
    """A parsed and checked function. `written` numbers the parameters whose elements it assigns."""

    def __init__(
        self, text: str, outside: Mapping[str, Any] | FunctionType, known: Signature | None = None
    ) -> None:
        self.source = FunctionSource(text)
        check_syntax(self.source)
        self.scope = Namespace(self.source, outside)
        self.scope.check_calls()
        node = self.source.definition
        self.name, self.doc = node.name, ast.get_docstring(node)
        self.signature = known or _read_signature(self.scope)
        self.names = list(self.signature.parameters)
        written = written_arrays(node)
        self.written = [position for position, name in enumerate(self.names) if name in written]

    def bind(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise CallError(
                f"Cannot call `{self.name}({', '.join(self.names)})`: {error}."
            ) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as its text, with the present values of the outside names that it reads."""
        outside = dict(zip(self.scope.names, self.scope.snapshot()))
        modules = {
            n: found.__name__ for n, found in outside.items() if isinstance(found, ModuleType)
        }
        others = {name: found for name, found in outside.items() if name not in modules}
        return _unpickled, (self.source.text, modules, others, self.signature)


def define(function_or_source: Any, namespace: Mapping[str, Any] | None = None) -> Definition:
    """Reads a function or its source. Source takes the names that it lacks from `namespace`."""
    if isinstance(function_or_source, str):
        definition = Definition(function_or_source, {} if namespace is None else namespace)
        _check_decorators(definition.source)
        return definition
    if not isinstance(function_or_source, FunctionType):
        what = type(function_or_source).__name__
        raise SparseError(f"`loops` takes a Python function or its source, not {what}.")
    if function_or_source.__code__.co_name == "<lambda>":
        raise SparseError("A loop nest is written with `def`, not `lambda`.")
    parameters = signature(function_or_source, follow_wrapped=False).parameters.values()
    plain = Signature([parameter.replace(annotation=Parameter.empty) for parameter in parameters])
    return Definition(text_of(function_or_source), function_or_source, plain)


def _check_decorators(source: FunctionSource) -> None:
    """Refuses decorators that could change the meaning, since source text is never run."""
    for decorator in source.definition.decorator_list:
        name = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if name.rpartition(".")[2] not in ("loops", "jit", "njit"):
            message = f"Source text is never run, so `@{name}` cannot be applied."
            raise source.error(decorator, message, "Apply it to the compiled function.")


def _unpickled(
    text: str, modules: dict[str, str], others: dict[str, Any], known: Signature
) -> Definition:
    return Definition(text, others | {name: MODULES.get(m) for name, m in modules.items()}, known)


def _read_signature(scope: Namespace) -> Signature:
    node = scope.source.definition.args
    groups = {
        Parameter.POSITIONAL_ONLY: node.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: node.args,
        Parameter.KEYWORD_ONLY: node.kwonlyargs,
    }
    required = len(node.posonlyargs) + len(node.args) - len(node.defaults)
    defaults = [*[None] * required, *node.defaults, *node.kw_defaults]
    named = [(argument.arg, kind) for kind, arguments in groups.items() for argument in arguments]
    return Signature([Parameter(*p, default=_default(scope, d)) for p, d in zip(named, defaults)])


def _default(scope: Namespace, node: ast.expr | None) -> Any:
    """A parameter's default. Source text is never run, so it is a number or the name of one."""
    match node:
        case None:
            return Parameter.empty
        case ast.Constant(int() | float() | complex() as number):
            return number
        case ast.Name() | ast.Attribute(ast.Name()):
            return scope.number(node)
        case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name() | ast.Attribute() as operand):
            return -_default(scope, operand)
    raise scope.source.error(node, "In source text, a default must be a number or a name.")


@dataclass(frozen=True)
class ArgumentType:
    """The type that a parameter is compiled for.

    A `large` integer, or array dimension, may be anything; see `SMALL` in `intervals`.
    """

    type: NumberType | MemRef
    large: bool = False
    writable: bool = True


def written_arrays(definition: ast.FunctionDef) -> set[str]:
    subscripts = (node for node in nodes_of(definition) if isinstance(node, ast.Subscript))
    return {_access(node)[0] for node in subscripts if isinstance(node.ctx, ast.Store)}


def guess_parameters(scope: Namespace) -> list[ArgumentType]:
    """Guesses the types: floats, or integers for names that serve as sizes, subscripts or bits."""
    nodes = list(nodes_of(scope.source.definition))
    ranks, integers = _ranks(nodes, scope), _integer_names(nodes, scope)
    used = {node.id for node in nodes if isinstance(node, ast.Name)}

    def guess(name: str) -> NumberType | MemRef:
        if name in ranks:
            return MemRef(I64 if name in integers else F64, max(1, min(ranks[name], MAX_RANK)))
        return INT if name in integers or name not in used else FLOAT

    return [ArgumentType(guess(p.arg)) for p in parameters_of(scope.source.definition)]


def _access(node: ast.expr) -> tuple[str, int]:
    """For `a[i][j, k]`, the array's name and the number of subscripts."""
    count = 0
    while isinstance(node, ast.Subscript):
        count += len(node.slice.elts) if isinstance(node.slice, ast.Tuple) else 1
        node = node.value
    return getattr(node, "id", ""), count


def _ranks(nodes: list[ast.AST], scope: Namespace) -> dict[str, int]:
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


def _integer_names(nodes: list[ast.AST], scope: Namespace) -> set[str]:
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
    integers: set[str] = set()
    while pending:
        match node := pending.pop():
            case ast.Name() | ast.Subscript():
                integers.add(_access(node)[0])
                pending += sources.pop(_access(node)[0], [])
            case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                pending += [left, right]
            case ast.UnaryOp(operand=operand):
                pending.append(operand)
            case ast.Tuple(items):
                pending += items
            case ast.Call(args=arguments) if scope.callee(node) in (min, max, abs):
                pending += arguments
    return integers
