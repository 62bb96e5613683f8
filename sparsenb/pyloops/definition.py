"""A user's function, read and checked, before any argument is known."""

import ast
from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature, signature
from types import FunctionType, ModuleType
from typing import Any

from sparsenb.pyloops.errors import CallError
from sparsenb.pyloops.retrieval import text_of
from sparsenb.pyloops.scope import MODULES, Scope
from sparsenb.pyloops.signature import written_arrays
from sparsenb.pyloops.source import Source
from sparsenb.pyloops.syntax import check_syntax
from sparsenb.support.errors import SparseError


class Definition:
    """`written` has the positions of the parameters whose elements are assigned."""

    def __init__(
        self, text: str, outside: Mapping[str, Any] | FunctionType, known: Signature | None = None
    ) -> None:
        self.source = Source(text)
        check_syntax(self.source)
        self.scope = Scope(self.source, outside)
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
        """It pickles as its text, with the present values of the outside names that it reads."""
        outside = dict(zip(self.scope.names, self.scope.snapshot()))
        modules = {
            n: found.__name__ for n, found in outside.items() if isinstance(found, ModuleType)
        }
        others = {name: found for name, found in outside.items() if name not in modules}
        return _unpickled, (self.source.text, modules, others, self.signature)


def define(function_or_source: Any, namespace: Mapping[str, Any] | None = None) -> Definition:
    """Source text takes the names that it does not define from `namespace`."""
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


def _check_decorators(source: Source) -> None:
    """Source text is never run, so it may have only decorators that leave its meaning alone."""
    for decorator in source.definition.decorator_list:
        name = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if name.rpartition(".")[2] not in ("loops", "jit", "njit"):
            message = f"Source text is never run, so `@{name}` cannot be applied."
            raise source.error(decorator, message, "Apply it to the compiled function.")


def _unpickled(
    text: str, modules: dict[str, str], others: dict[str, Any], known: Signature
) -> Definition:
    return Definition(text, others | {name: MODULES.get(m) for name, m in modules.items()}, known)


def _read_signature(scope: Scope) -> Signature:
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


def _default(scope: Scope, node: ast.expr | None) -> Any:
    """Source text is never run, so a default is a number or the name of one."""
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
