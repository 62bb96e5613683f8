"""Declarations such as `A, B: csr 16x32 f32`."""

import re
from dataclasses import dataclass

import numpy as np

from sparsenb.notation.parsing.lines import IGNORED
from sparsenb.notation.parsing.tokens import identifier
from sparsenb.notation.program import Declaration
from sparsenb.storage.spelling import names_fill, parse_format
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES
from sparsenb.support.source import Span

_NAME = re.compile(r"[^\W\d]\w*")
_NAMES = re.compile(rf"({_NAME.pattern}(?:\s*,\s*{_NAME.pattern})*)\s*:\s*")
_SHAPE = re.compile(r"[0-9]{1,19}([x×][0-9]{1,19})*")
_TYPES = DTYPES | {dtype.name: dtype for dtype in DTYPES.values()}


@dataclass(frozen=True)
class Spelled:
    """A declaration's text. It is read once the statements have given the tensor's rank."""

    text: str
    span: Span | None = None

    @property
    def is_integer(self) -> bool:
        return self.text.strip() == "int"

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
        words, shape, dtype = _split(self.text)
        if shape is not None and len(shape) != rank:
            raise SparseError(f"the shape has {len(shape)} sizes, but it is used with rank {rank}.")
        if shape is not None and max(shape) >= 2**62:
            raise SparseError("the shape is too large for any array.")
        has_format = words or (shape is None and dtype is None)
        format = parse_format(" ".join(words), rank) if has_format else None
        return Declaration(format, shape, dtype, span=self.span, names_fill=names_fill(self.text))


def parse_declaration(line: Span) -> dict[str, Spelled] | None:
    """What the line declares for each name, or None if it is not a declaration."""
    match = _NAMES.match(line.source, line.start, line.end)
    if not match:
        return None
    rest = Span(line.source, match.end(), line.end)
    names = _NAME.finditer(line.source, *match.span(1))
    spelled = Spelled(IGNORED.sub("", rest.text), rest)
    return {identifier(Span(line.source, *name.span())): spelled for name in names}


def _split(text: str) -> tuple[list[str], tuple[int, ...] | None, np.dtype | None]:
    """The format's words, the shape and the type. The last two stand outside all parentheses."""
    head, closer, tail = text.rpartition(")")
    words, shape, dtype = [head + closer] if closer else [], None, None
    for word in "=".join(part.strip() for part in tail.split("=")).split():
        if shape is None and _SHAPE.fullmatch(word):
            shape = tuple(int(size) for size in re.split("[x×]", word))
        elif dtype is None and word in _TYPES:
            dtype = _TYPES[word]
        else:
            words.append(word)
    return words, shape, dtype
