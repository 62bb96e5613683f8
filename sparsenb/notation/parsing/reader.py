"""From a kernel's text to a `Program`: lines, declarations, and what each name refers to."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from sparsenb.notation.expression import Expr
from sparsenb.notation.parsing.declarations import Spelled, parse_declaration
from sparsenb.notation.parsing.indices import bind_indices
from sparsenb.notation.parsing.lines import logical_lines
from sparsenb.notation.parsing.parser import RESERVED, parse_statement
from sparsenb.notation.parsing.scoping import write_out_sums
from sparsenb.notation.parsing.tokens import tokenize
from sparsenb.notation.program import UNDECLARED, Declaration, Program, Statement
from sparsenb.notation.tree import Access
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.promotion import DTYPES
from sparsenb.support.source import MAX_SOURCE_BYTES, Span

MAX_ACCESSES = 64


def read_program(source: str, formats: Mapping[str, str] | None = None) -> Program:
    """`formats` adds declarations, and overrides the formats of those in the source."""
    if not isinstance(source, str):
        raise SparseError(f"A kernel's source is a string, not {type(source).__name__}.")
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise SparseError(f"The source is longer than the limit of {MAX_SOURCE_BYTES // 1024} KiB.")
    in_source, lines = _separate(source)
    given = {name: Spelled(text) for name, text in (formats or {}).items()}
    integers = {name for name, spelled in (in_source | given).items() if spelled.is_integer}
    statements = _statements(lines, integers, {*in_source, *given})
    mentions, inputs, updated = _names(statements)

    declarations: dict[str, Declaration] = {}
    for name, spelled in (*in_source.items(), *given.items()):
        if name not in mentions:
            message = f"`{name}` is declared, but no statement uses it."
            raise SparseError(message, spelled.span, did_you_mean(name, mentions))
        declared = spelled.read(name, len(mentions[name].subscripts))
        declarations[name] = declarations.get(name, UNDECLARED).overridden(declared)
    return Program(source, statements, declarations, mentions, inputs, updated)


def _separate(source: str) -> tuple[dict[str, Spelled], list[Span]]:
    """The declarations, and the lines that hold statements."""
    declared: dict[str, Spelled] = {}
    statements = []
    for line in logical_lines(source):
        declaration = parse_declaration(line)
        if declaration is None:
            statements.append(line)
        elif twice := sorted(declaration.keys() & declared.keys()):
            raise SparseError(f"`{twice[0]}` is declared twice.", line)
        else:
            declared |= declaration
    if not statements:
        raise SparseError("The kernel has no statement.", hint="Try `y(i) = A(i,j) * x(j)`.")
    return declared, statements


def _statements(lines: list[Span], integers: set[str], declared: set[str]) -> tuple[Statement, ...]:
    """Parses the lines. `u8(i)` is a cast, unless `u8` is declared or assigned, or must be read."""
    tensors = declared | {tokenize(line)[0].text for line in lines}
    try:
        return tuple(_statement(line, integers, tensors) for line in lines)
    except SparseError:
        with suppress(SparseError):
            return tuple(_statement(line, integers, set(DTYPES)) for line in lines)
        raise


def _statement(line: Span, integers: set[str], tensors: set[str]) -> Statement:
    statement = bind_indices(parse_statement(line, integers, tensors))
    if (count := _count_accesses(statement.expression)) > MAX_ACCESSES:
        message = f"This statement has {count} tensor accesses; the limit is {MAX_ACCESSES}."
        raise SparseError(message, line, "Split it into several statements.")
    if statement.target.name in integers:
        message = f"`{statement.target.name}` is an integer input, so it cannot be assigned."
        raise SparseError(message, statement.target.span)
    return write_out_sums(statement)


def _count_accesses(node: Expr) -> int:
    if isinstance(node, Access):
        return bool(node.subscripts)
    return sum(map(_count_accesses, node.children))


def _names(
    statements: tuple[Statement, ...],
) -> tuple[dict[str, Access], tuple[str, ...], tuple[str, ...]]:
    """Each name's first use, the names that a call must supply, and those that it may."""
    mentions: dict[str, Access] = {}
    inputs, updated = [], []
    for statement in statements:
        for access in _reads(statement.expression):
            if _mention(access, mentions):
                inputs.append(access.name)
        if _mention(statement.target, mentions) and statement.update:
            updated.append(statement.target.name)
    if "out" in inputs + updated:
        message = "An input cannot be named `out`, which is the option that receives the result."
        raise SparseError(message, mentions["out"].span, "Give it another name.")
    return mentions, tuple(inputs), tuple(updated)


def _reads(expression: Expr) -> Iterator[Access]:
    for access in expression.accesses:
        yield access
        for subscript in access.subscripts:
            yield from (Access(name, span=access.span) for name, _ in subscript.inputs)


def _mention(access: Access, mentions: dict[str, Access]) -> bool:
    """Records a use, checks it against the first one, and says whether it is the first."""
    if access.name in RESERVED and (access.subscripts or access.name in ("inf", "stored")):
        hint = "Give the tensor another name. A reduction is written `sum[j](…)`."
        raise SparseError(f"`{access.name}` is a word of the notation.", access.span, hint)
    if access.name not in mentions:
        mentions[access.name] = access
        return True
    first = mentions[access.name]
    if len(first.subscripts) != len(access.subscripts):
        raise SparseError(
            f"`{access.name}` has {len(access.subscripts)} subscripts here, "
            f"but {len(first.subscripts)} in `{first.span.text}` on line {first.span.line}.",
            access.span,
        )
    return False
