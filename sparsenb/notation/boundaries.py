"""Boundaries: what an access reads outside its array, as `np.pad` would extend it.

    u          pad=0        pad=wrap     pad=edge
    1 2 3      0 1 2 3 0    3 1 2 3 1    1 1 2 3 3

The declaration's `pad` goes on each subscript that may leave its dimension.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sparsenb.notation.program import UNDECLARED, Declaration, Statement
from sparsenb.notation.subscript import Index, Pad, Subscript
from sparsenb.notation.tree import Access, Expr
from sparsenb.support.errors import SparseError, SubscriptError

_OPTION = re.compile(r"\bpad\s*=\s*(\S*)")
_NAMED: dict[str, Pad] = {"wrap": "wrap", "edge": "edge", "True": 1, "False": 0}


def split_pad(text: str) -> tuple[str, Pad | None]:
    """A declaration's text without its `pad=…`, and what that says."""
    found = _OPTION.findall(text)
    if found[1:]:
        raise SparseError("`pad=` is given twice.")
    return _OPTION.sub("", text), _read_pad(found[0].rstrip(",")) if found else None


def _read_pad(word: str) -> Pad:
    if word in _NAMED:
        return _NAMED[word]
    for number in (np.int64, np.uint64, float, complex):
        with suppress(ValueError, OverflowError):
            return np.asarray(number(word)).item()
    hint = "Write `pad=wrap`, `pad=edge`, or a number, as in `pad=0`."
    raise SparseError(f"`{word[:40]}` is not a boundary.", hint=hint)


def pad_of(access: Access) -> Pad | None:
    """What an access reads outside its array. None if it stays inside."""
    return next((s.pad for s in access.subscripts if s.pad is not None), None)


def dimension_of(access: Access, axis: int) -> Index:
    """The index that would run over the whole of one of a tensor's dimensions."""
    return Index(f"{access.name}.{axis}")


def with_pads(statement: Statement, declarations: Mapping[str, Declaration]) -> Statement:
    """The statement with a pad on each subscript that needs one. No other may be negative."""
    accesses, target = statement.expression.accesses, statement.target
    pads = {a.name: declarations.get(a.name, UNDECLARED).pad for a in accesses}
    unpadded = [access for access in accesses if pads[access.name] is None]
    for access in unpadded:
        for subscript in access.subscripts:
            _check_start(subscript, access)
    if len(unpadded) == len(accesses):
        return statement
    # An index on its own stays inside, unless something else may give it another size.
    declared = declarations.get(target.name, UNDECLARED)
    is_fixed = bool(statement.update or declared.shape or declared.sizes)
    sized = {index for access in (*unpadded, *[target] * is_fixed) for index in access.indices}

    def padded(node: Expr) -> Expr:
        node = node.map_parts(padded)
        if not isinstance(node, Access):
            return node
        pad, own = pads[node.name], node.subscripts
        subscripts = (s if s.plain and s.plain not in sized else replace(s, pad=pad) for s in own)
        return replace(node, subscripts=tuple(subscripts))

    return replace(statement, expression=padded(statement.expression))


def _check_start(subscript: Subscript, access: Access) -> None:
    """Refuses a subscript that is negative for the first values of its indices, at any size."""
    descends = any(factor < 0 for _, factor in subscript.terms)
    if not subscript.inputs and (subscript.offset < 0 or (subscript.offset == 0 and descends)):
        span = subscript.span or access.span
        raise SubscriptError(
            f"The subscript `{span.text}` can be negative, because indices start at 0.",
            span,
            "Shift the indices up: write `x(i+1) - x(i)` for `x(i) - x(i-1)`. "
            f"Or declare a boundary, as in `{access.name}: pad=0`.",
        )
