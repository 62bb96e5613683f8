"""Formats as text: short names such as `csr`, and options such as `fill=inf`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from sparsenb.storage import formats
from sparsenb.storage.formats import Fill, Format, sparse_format
from sparsenb.storage.level_maps import block_size, level_map_text, parse_level_map
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.source import MAX_RANK, MAX_SOURCE_BYTES

FORMAT_NAMES = ("dense", "compressed", "csr", "csc", "dcsr", "dcsc", "coo", "csf", "bsr(2,2)")

_FIXED_RANK = {
    "compressed": sparse_format((0,), dense_first=False),
    "csr": formats.CSR,
    "csc": formats.CSC,
    "dcsr": sparse_format((0, 1), dense_first=False),
    "dcsc": sparse_format((1, 0), dense_first=False),
}
_ANY_RANK: dict[str, Callable[[int], Format]] = {
    "dense": formats.dense_format,
    "coo": formats.coo_format,
    "csf": formats.csf_format,
}
_OPTIONS = {"fill": "fill", "pos": "position_bits", "crd": "coordinate_bits"}
_EXAMPLES = f"Write one of {', '.join(FORMAT_NAMES)}, or a level map."


def parse_format(text: str, rank: int | None = None) -> Format:
    """The format that `text` spells. `dense`, `coo` and `csf` need the rank."""
    if not isinstance(text, str):
        raise SparseError(f"A format is a string, not {type(text).__name__}.", hint=_EXAMPLES)
    if len(text) > MAX_SOURCE_BYTES:
        raise SparseError(f"The format is longer than {MAX_SOURCE_BYTES // 1024} KiB.")
    return _parse(text, rank)


def names_fill(text: str) -> bool:
    """Whether a format's text has `fill=`. One that does not keeps the fill that it is given."""
    return re.search(r"\bfill\s*=", text) is not None


@lru_cache(maxsize=256)
def _parse(text: str, rank: int | None) -> Format:
    body, *options = re.split(r"\b([A-Za-z]+) ?=", " ".join(text.split()))
    body = body.strip(" ,")
    if rank is not None and rank > MAX_RANK:
        raise SparseError(f"A tensor may have {MAX_RANK} dimensions at most, not {rank}.")
    format = Format(parse_level_map(body)) if body.startswith("(") else _named(body, rank)
    if rank is not None and format.rank != rank:
        fitting = "`dense`" if rank == 0 else "`compressed`" if rank == 1 else "`csf` or `coo`"
        raise SparseError(
            f"The format `{body}` is for rank {format.rank}, but the tensor has rank {rank}.",
            hint=f"Try {'`csr`' if rank == 2 else fitting}.",
        )
    return _with_options(format, list(zip(options[::2], options[1::2])))


def _named(name: str, rank: int | None) -> Format:
    if name in _FIXED_RANK:
        return _FIXED_RANK[name]
    if name in _ANY_RANK:
        if rank is None:
            raise SparseError(f"The format `{name}` needs to know the tensor's rank.")
        if rank == 0 and name != "dense":
            raise SparseError(f"A scalar cannot have the format `{name}`.", hint="Try `dense`.")
        return _ANY_RANK[name](rank)
    if block := re.fullmatch(r"bsr ?\( ?(\w+) ?, ?(\w+) ?\)", name):
        return formats.bsr_format(*map(block_size, block.groups()))
    if name.startswith("bsr"):
        raise SparseError("`bsr` needs its block's rows and columns.", hint="Write `bsr(2,2)`.")
    hint = did_you_mean(name[:40], FORMAT_NAMES) or _EXAMPLES
    raise SparseError(f"`{name[:40]}` is not a format." if name else "No format.", hint=hint)


def _with_options(format: Format, options: list[tuple[str, str]]) -> Format:
    changes: dict[str, Any] = {}
    for option, value in options:
        if option not in _OPTIONS:
            hint = did_you_mean(option, _OPTIONS) or "The options are fill=, pos= and crd=."
            raise SparseError(f"`{option}` is not an option of a format.", hint=hint)
        if _OPTIONS[option] in changes:
            raise SparseError(f"The format gives `{option}=` twice.")
        value = value.strip(" ,")
        changes[_OPTIONS[option]] = _fill(value) if option == "fill" else _bits(option, value)
    return replace(format, **changes) if changes else format


def _bits(option: str, text: str) -> int:
    if text not in ("8", "16", "32", "64"):
        raise SparseError(f"`{option}={text}` is not a bit width.", hint="Use 8, 16, 32 or 64.")
    return int(text)


def _fill(text: str) -> Fill:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[+-]?[0-9]{1,20}", text) and -(2**63) <= int(text) < 2**64:
        return int(text)
    try:
        number = complex(text)
    except ValueError:
        hint = "Write a number, `inf`, `-inf`, `nan`, `true` or `false`."
        raise SparseError(f"`fill={text}` is not a value.", hint=hint) from None
    return number if "j" in text.lower() else number.real


def format_name(format: Format) -> str:
    """The text that `parse_format` reads as this format; a short name if there is one."""
    words = [_levels_name(format)]
    if format.fill != 0:
        words.append(fill_name(format))
    if format.position_bits:
        words.append(f"pos={format.position_bits}")
    if format.coordinate_bits:
        words.append(f"crd={format.coordinate_bits}")
    return " ".join(words)


def fill_name(format: Format) -> str:
    """Such as "fill=inf"."""
    return f"fill={str(format.fill).strip('()').lower()}"


def _levels_name(format: Format) -> str:
    if format.plain or not format.levels:
        return "dense"
    names = _FIXED_RANK | {name: _ANY_RANK[name](format.rank) for name in ("coo", "csf")}
    if format.rank == 2:
        names["bsr({},{})".format(*format.block_shape)] = formats.bsr_format(*format.block_shape)
    matches = (name for name, named in names.items() if named.levels == format.levels)
    return next(matches, None) or level_map_text(format)
