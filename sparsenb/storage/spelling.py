"""Parses and prints formats.

A format is a short name such as `csr`, or a level map in MLIR's syntax such as
`(i, j) -> (i: dense, j: compressed)`, or MLIR's whole `#sparse_tensor.encoding<{…}>`. Options
such as `fill=inf` may follow.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from sparsenb.storage import formats
from sparsenb.storage.formats import Fill, Format, sparse_format
from sparsenb.storage.levels import KINDS, Level
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.source import MAX_RANK, MAX_SOURCE_BYTES

FORMAT_NAMES = ("dense", "compressed", "csr", "csc", "dcsr", "dcsc", "coo", "csf", "bsr(2,2)")

ENCODING = "#sparse_tensor.encoding"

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
_SHAPE_HINT = "A level map reads like `(i, j) -> (i: dense, j: compressed)`."
_LEVEL_HINT = "A level reads like `j: compressed`, `i floordiv 2: dense` or `i mod 2: dense`."
_COO_HINT = "A list of coordinates is `i: compressed(nonunique), j: singleton`."
_LEVEL = re.compile(r"(\w+)(?: (\w+) (-?\w+))? ?: ?(\w+) ?(?:\(([\w, ]*)\))?")
_PROPERTIES = ("nonunique", "soa")  # each level always has its own array, which is MLIR's soa
_ENCODING_FIELDS = ("map", "posWidth", "crdWidth", "explicitVal", "implicitVal")
_VARIABLES = "ijklmnopqrst"
_OPTIONS = {"fill": "fill", "pos": "position_bits", "crd": "coordinate_bits"}
_EXAMPLES = f"Write one of {', '.join(FORMAT_NAMES)}, or a level map."


def parse_format(text: str, rank: int | None = None) -> Format:
    """The format that `text` spells. `dense`, `coo` and `csf` need the rank."""
    if not isinstance(text, str):
        raise SparseError(f"A format is a string, not {type(text).__name__}.", hint=_EXAMPLES)
    if len(text) > MAX_SOURCE_BYTES:
        raise SparseError(f"The format is longer than {MAX_SOURCE_BYTES // 1024} KiB.")
    return _parse(text, rank)


def fill_option(text: str) -> str:
    """A format's `fill=…`, if it has one. One that has none keeps the fill that it is given."""
    found = re.search(r"\bfill\s*=\s*\S*", text)
    return found[0] if found else ""


@lru_cache(maxsize=256)
def _parse(text: str, rank: int | None) -> Format:
    if text.lstrip().startswith(ENCODING):
        text = _from_encoding(text)
    body, *options = re.split(r"\b([A-Za-z]+) ?=", " ".join(text.split()))
    body = body.strip(" ,")
    if rank is not None and rank > MAX_RANK:
        raise SparseError(f"A tensor may have {MAX_RANK} dimensions at most, not {rank}.")
    format = Format(_parse_level_map(body)) if body.startswith("(") else _named(body, rank)
    if rank is not None and format.rank != rank:
        fitting = "`dense`" if rank == 0 else "`compressed`" if rank == 1 else "`csf` or `coo`"
        raise SparseError(
            f"The format `{body}` is for rank {format.rank}, but the tensor has rank {rank}.",
            hint=f"Try {'`csr`' if rank == 2 else fitting}.",
        )
    return _with_options(format, list(zip(options[::2], options[1::2])))


def _from_encoding(text: str) -> str:
    """MLIR's attribute as a level map and its options."""
    text = " ".join(re.sub(r"//.*", "", text).split())
    whole = re.fullmatch(rf"{ENCODING} ?< ?\{{(.*)\}} ?>(.*)", text)
    # With symbols or named levels, a map has an `=` of its own.
    start, *parts = re.split(r"\b(map|[a-z]+[A-Z]\w*) ?=", whole[1] if whole else "")
    fields = {name: value.strip(" ,") for name, value in zip(parts[::2], parts[1::2])}
    for name in fields:
        _require_among(name, list(_ENCODING_FIELDS), "a field of an encoding")
    if not whole or start.strip() or "map" not in fields:
        hint = f"It reads like `{ENCODING}<{{ map = (i, j) -> (i: dense, j: compressed) }}>`."
        raise SparseError("This encoding has no `map`, or is not closed.", hint=hint)
    implicit = re.sub(
        r"#complex.number|[a-z]+[0-9]+|e[-+]?[0-9]+", "", fields.get("implicitVal", "")
    )
    if re.search("[1-9]", implicit):
        raise SparseError("An encoding's `implicitVal` must be 0.", hint="Add `fill=` after it.")
    widths = ((name[:3], fields.get(name, "0")) for name in ("posWidth", "crdWidth"))
    options = (f"{option}={bits}" for option, bits in widths if bits != "0")
    # A level that need not be sorted still may be.
    levels = re.sub(r", ?nonordered\b|\bnonordered\b ?,?", "", _without_level_names(fields["map"]))
    return " ".join([levels, *options, whole[2]])


def _without_level_names(text: str) -> str:
    """`{a, b} (i = a, j = b) -> (a = i: dense, b = j: dense)` without what restates the map."""
    named = re.fullmatch(r"\{[\w, ]*\} ?\((.*?)\) ?-> ?(.*)", text)
    if not named:
        return text
    dimensions = (item.partition("=")[0].strip() for item in named[1].split(","))
    return f"({', '.join(dimensions)}) -> {re.sub(r'\b\w+ ?= ?', '', named[2])}"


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
        return formats.bsr_format(*map(_block_size, block.groups()))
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
    """The format's fill as an option, such as "fill=inf"."""
    return f"fill={str(format.fill).strip('()').lower()}"


def _levels_name(format: Format) -> str:
    if format.plain or not format.levels:
        return "dense"
    names = _FIXED_RANK | {name: _ANY_RANK[name](format.rank) for name in ("coo", "csf")}
    if format.rank == 2:
        names["bsr({},{})".format(*format.block_shape)] = formats.bsr_format(*format.block_shape)
    matches = (name for name, named in names.items() if named.levels == format.levels)
    return next(matches, None) or level_map_text(format)


def _parse_level_map(text: str) -> tuple[Level, ...]:
    """Parses a level map whose words are parted by single spaces."""
    match = re.fullmatch(r"\(([^()]*)\) ?-> ?\((.*)\)", text)
    if not match:
        raise SparseError(f"`{text[:100]}` is not a level map.", hint=_SHAPE_HINT)
    names = _items(match[1])
    if len(names) > MAX_RANK:
        raise SparseError(f"A tensor may have {MAX_RANK} dimensions at most, not {len(names)}.")
    if not all(name.isidentifier() for name in names) or len(set(names)) < len(names):
        raise SparseError(f"`({match[1]})` must be a list of different names.", hint=_SHAPE_HINT)
    parsed = [_level(item, names) for item in _items(match[2])]
    for dimension, name in enumerate(names):
        _check_stored_once(name, [pair for pair in parsed if pair[0].dimension == dimension])
    return _with_lists_checked([level for level, _ in parsed])


def _block_size(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text) or int(text) == 0:
        raise SparseError(f"`{text[:40]}` is not a block size.", hint="Use a positive integer.")
    return int(text)


def _items(text: str) -> list[str]:
    """Splits at the commas that are not among a level's properties."""
    pieces = re.findall(r",((?:[^,(]|\([^()]*\)?)*)", "," + text)
    return [piece.strip() for piece in pieces] if text.strip() else []


def _level(text: str, names: list[str]) -> tuple[Level, str | None]:
    """The level, and its operator: `floordiv`, `mod` or none."""
    match = _LEVEL.fullmatch(text)
    if not match:
        raise SparseError(f"`{text[:100]}` is not a level.", hint=_LEVEL_HINT)
    name, operator, size, kind, listed = match.groups()
    _require_among(name, names, "one of the map's dimensions")
    _require_among(kind, list(KINDS), "a kind of level")
    properties = _items(listed or "")
    for word in properties:
        _require_among(word, list(_PROPERTIES), "a supported property of a level")
    level = KINDS[kind](names.index(name), unique="nonunique" not in properties)
    if operator:
        _require_among(operator, ["floordiv", "mod"], "an operator of a level map")
        block = _block_size(size)
        level = (
            replace(level, modulus=block) if operator == "mod" else replace(level, divisor=block)
        )
    return level, operator


def _require_among(word: str, choices: list[str], what: str) -> None:
    if word not in choices:
        hint = did_you_mean(word[:40], choices) or f"The choices are: {', '.join(choices)}."
        raise SparseError(f"`{word[:40]}` is not {what}.", hint=hint)


def _check_stored_once(name: str, parsed: list[tuple[Level, str | None]]) -> None:
    operators = sorted(operator or "" for _, operator in parsed)
    sizes = {level.modulus or level.divisor for level, _ in parsed}
    if operators not in ([""], ["floordiv", "mod"]) or len(sizes) != 1:
        raise SparseError(
            f"The levels must store `{name}` exactly once.",
            hint=f"Give it one level, or the two levels `{name} floordiv n` and `{name} mod n`.",
        )


def _with_lists_checked(levels: list[Level]) -> tuple[Level, ...]:
    """Checks that singleton levels follow exactly the nonunique levels, as in a `coo`."""
    checked: list[Level] = []
    for level, following in zip(levels, [*levels[1:], None]):
        continues = following is not None and following.is_branchless
        if level.is_branchless:
            if not checked or checked[-1].unique:
                message = "A singleton level must follow a nonunique level."
                raise SparseError(message, hint=_COO_HINT)
            level = replace(level, unique=level.unique and not continues)
        if not level.unique and not (level.may_repeat and continues):
            message = "A nonunique level must be sparse, and followed by a singleton level."
            raise SparseError(message, hint=_COO_HINT)
        checked.append(level)
    return tuple(checked)


def level_map_text(format: Format) -> str:
    split = {level.dimension for level in format.levels if level.modulus}

    def spelled(level: Level) -> str:
        stored = _VARIABLES[level.dimension]
        if level.dimension in split:
            stored += f" mod {level.modulus}" if level.modulus else f" floordiv {level.divisor}"
        return f"{stored}: {level.kind}{'' if level.unique else '(nonunique)'}"

    return f"({', '.join(_VARIABLES[: format.rank])}) -> ({', '.join(map(spelled, format.levels))})"
