"""From a kernel's text to a `Program`: lines, declarations, and what each name refers to."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from sparsenb.notation.boundaries import split_pad, with_pads
from sparsenb.notation.parser import (
    RESERVED,
    SOFT_CALLS,
    parse_sizes,
    parse_statement,
    starts_with_let,
)
from sparsenb.notation.program import UNDECLARED, Declaration, Program, Statement
from sparsenb.notation.scatters import with_scatter, with_subscripts_first
from sparsenb.notation.scoping import bind_indices, write_out_sums
from sparsenb.notation.tokens import IGNORED, identifier, logical_lines, tokenize
from sparsenb.notation.tree import Access, Expr
from sparsenb.storage.spelling import ENCODING, fill_option, parse_format
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.promotion import DTYPES
from sparsenb.support.records import record
from sparsenb.support.source import MAX_SOURCE_BYTES, Span

MAX_ACCESSES = 64

_NAME = re.compile(r"[^\W\d]\w*")
_NAMES = re.compile(rf"({_NAME.pattern}(?:\s*,\s*{_NAME.pattern})*)\s*:\s*")
_SHAPE = re.compile(r"[0-9]{1,19}([x×][0-9]{1,19})*")
_SIZES = re.compile(r"\[([^\[\]]*)\](?![^{]*\})")  # outside the braces of an MLIR encoding
_TYPES = DTYPES | {dtype.name: dtype for dtype in DTYPES.values()}


@record
class Spelled:
    """A declaration's text. It is read once the statements have given the tensor's rank."""

    text: str
    span: Span | None = None

    @property
    def is_integer(self) -> bool:
        return self.text.strip() == "int"

    @property
    def size_inputs(self) -> list[str]:
        """The integer inputs that its shape names, as `[n, n]` does."""
        names = (name for sizes in _SIZES.findall(self.text) for name in _NAME.findall(sizes))
        return [identifier(Span(name, 0, len(name))) for name in names]

    def read(self, name: str, rank: int) -> Declaration:
        try:
            return self._read(rank)
        except SparseError as error:
            message = f"In the declaration of `{name}`: {error.message}"
            raise SparseError(message, self.span, error.hint) from None

    def _read(self, rank: int) -> Declaration:
        if not self.text and not self.span:  # from `formats`, it only says that this is a tensor
            return Declaration()
        if self.is_integer:
            if rank:
                hint = "For a tensor of integers, write a type such as `i64`."
                raise SparseError("`int` declares one integer, but it has subscripts.", hint=hint)
            return Declaration(is_integer=True, span=self.span)
        text, pad = split_pad(self.text)
        if pad is not None and not rank:
            raise SparseError("a scalar has no boundary to pad.")
        sizes = parse_sizes(found[0]) if (found := _SIZES.search(text)) else None
        words, shape, dtype = _split(_SIZES.sub(" ", text, count=1))
        if shape and sizes:
            raise SparseError("it has two shapes.")
        if (count := len(shape or sizes or ())) not in (0, rank):
            raise SparseError(f"the shape has {count} sizes, but it is used with rank {rank}.")
        if shape is not None and max(shape) >= 2**62:
            raise SparseError("the shape is too large for any array.")
        has_format = words or (not count and dtype is None and pad is None)
        format = parse_format(" ".join(words), rank) if has_format else None
        names_fill = bool(fill_option(text))
        return Declaration(
            format, shape, dtype, span=self.span, names_fill=names_fill, pad=pad, sizes=sizes
        )


def read_program(source: str, formats: Mapping[str, str] | None = None) -> Program:
    """Parses a kernel. `formats` adds declarations, and overrides those in the source."""
    if not isinstance(source, str):
        raise SparseError(f"A kernel's source is a string, not {type(source).__name__}.")
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise SparseError(f"The source is longer than the limit of {MAX_SOURCE_BYTES // 1024} KiB.")
    in_source, lines = _separate(source)
    given = {name: Spelled(text) for name, text in (formats or {}).items()}
    integers = {name for name, spelled in (in_source | given).items() if spelled.is_integer}
    sized = (*in_source.values(), *given.values())
    sizes = {name: Spelled("int", each.span) for each in sized for name in each.size_inputs}
    statements = _statements(lines, integers.union(sizes), {*in_source, *given})
    mentions, inputs, updated = _names(statements, sizes)
    _check_temporaries(statements)

    declarations: dict[str, Declaration] = {}
    for name, spelled in (*in_source.items(), *given.items(), *sizes.items()):
        if name not in mentions:
            message = f"`{name}` is declared, but no statement uses it."
            raise SparseError(message, spelled.span, did_you_mean(name, mentions))
        declared = spelled.read(name, len(mentions[name].subscripts))
        declarations[name] = declarations.get(name, UNDECLARED).overridden(declared)
    statements = tuple(with_pads(statement, declarations) for statement in statements)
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
    """The lines' statements, and the `let`s that compute subscripts for them."""
    statements, taken = _parsed(lines, integers, declared), set(_NAME.findall(lines[0].source))
    return tuple(each for parsed in statements for each in with_subscripts_first(parsed, taken))


def _parsed(lines: list[Span], integers: set[str], declared: set[str]) -> tuple[Statement, ...]:
    """Parses the lines. `u8(i)` is a cast, unless `u8` is declared or assigned, or must be read."""
    tensors = declared | {tokens[starts_with_let(tokens)].text for tokens in map(tokenize, lines)}
    try:
        return tuple(_statement(line, integers, tensors) for line in lines)
    except SparseError:
        with suppress(SparseError):
            return tuple(_statement(line, integers, SOFT_CALLS) for line in lines)
        raise


def _statement(line: Span, integers: set[str], tensors: set[str]) -> Statement:
    """Parses one statement, and writes out its sums."""
    statement = bind_indices(parse_statement(line, integers, tensors))
    if (count := _count_accesses(statement.expression)) > MAX_ACCESSES:
        message = f"This statement has {count} tensor accesses; the limit is {MAX_ACCESSES}."
        raise SparseError(message, line, "Split it into several statements.")
    if statement.target.name in integers:
        message = f"`{statement.target.name}` is an integer input, so it cannot be assigned."
        raise SparseError(message, statement.target.span)
    return with_scatter(write_out_sums(statement))


def _count_accesses(node: Expr) -> int:
    is_access = isinstance(node, Access) and bool(node.subscripts)
    return is_access + sum(map(_count_accesses, node.parts))


def _names(
    statements: tuple[Statement, ...], sizes: Mapping[str, Spelled]
) -> tuple[dict[str, Access], tuple[str, ...], tuple[str, ...]]:
    """Each name's first use, the names that a call must supply, and those that it may."""
    mentions: dict[str, Access] = {}
    inputs, updated = [], []
    for statement in statements:
        for access in _reads(statement.expression):
            if _mention(access, mentions):
                inputs.append(access.name)
        if _mention(statement.target, mentions) and statement.update and not statement.is_let:
            updated.append(statement.target.name)
    for name, spelled in sizes.items():
        if _mention(Access(name, span=spelled.span or Span(name, 0, len(name))), mentions):
            inputs.append(name)
    if "out" in inputs + updated:
        message = "An input cannot be named `out`, which is the option that receives the result."
        raise SparseError(message, mentions["out"].span, "Give it another name.")
    return mentions, tuple(inputs), tuple(updated)


def _check_temporaries(statements: tuple[Statement, ...]) -> None:
    """Refuses a name that is both a result and a temporary, and a program with no result."""
    first: dict[str, Statement] = {}
    for statement in statements:
        name = statement.target.name
        if not first.setdefault(name, statement).is_let and statement.is_let:
            message = f"`{name}` is already a result, from line {first[name].span.line}."
            hint = "Write `let` there too, or give the temporary another name."
            raise SparseError(message, statement.target.span, hint)
    if all(statement.is_let for statement in first.values()):
        message = "The kernel has no result: every name that it assigns is a temporary."
        hint = f"Assign the result to a name with no `let`, or take `let` away from `{name}`."
        raise SparseError(message, statements[-1].span, hint)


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


def parse_declaration(line: Span) -> dict[str, Spelled] | None:
    """What the line declares for each name, or None if it is not a declaration."""
    match = _NAMES.match(line.source, line.start, line.end)
    if not match:
        return None
    rest = Span(line.source, match.end(), line.end)
    names = _NAME.finditer(line.source, *match.span(1))
    mark = ENCODING * rest.text.startswith(ENCODING)  # which is not a comment
    spelled = Spelled(mark + IGNORED.sub("", rest.text.removeprefix(mark)), rest)
    return {identifier(Span(line.source, *name.span())): spelled for name in names}


def _split(text: str) -> tuple[list[str], tuple[int, ...] | None, np.dtype | None]:
    """The format's words, the shape and the type. The last two stand outside all parentheses."""
    head, closer, tail = text.rpartition(">" if ENCODING in text else ")")
    words, shape, dtype = [head + closer] if closer else [], None, None
    for word in "=".join(part.strip() for part in tail.split("=")).split():
        if shape is None and _SHAPE.fullmatch(word):
            shape = tuple(int(size) for size in re.split("[x×]", word))
        elif dtype is None and word in _TYPES:
            dtype = _TYPES[word]
        else:
            words.append(word)
    return words, shape, dtype
