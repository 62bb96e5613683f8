"""MLIR's spelling of a format: `(i, j) -> (i: dense, j: compressed)`."""

import re
from dataclasses import replace

from sparsenb.storage.formats import Format
from sparsenb.storage.levels import KINDS, Level
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.source import MAX_RANK

_SHAPE_HINT = "A level map reads like `(i, j) -> (i: dense, j: compressed)`."
_LEVEL_HINT = "A level reads like `j: compressed`, `i floordiv 2: dense` or `i mod 2: dense`."
_COO_HINT = "A list of coordinates is `i: compressed(nonunique), j: singleton`."
_LEVEL = re.compile(r"(\w+)(?: (\w+) (-?\w+))? ?: ?(\w+) ?(?:\(([\w, ]*)\))?")
_PROPERTIES = ("nonunique", "soa")  # each level always has its own array, which is MLIR's soa
_VARIABLES = "ijklmnopqrst"


def parse_level_map(text: str) -> tuple[Level, ...]:
    """`text` has single spaces."""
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


def block_size(text: str) -> int:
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
        block = block_size(size)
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
    """A list of coordinates is a nonunique compressed level, then one singleton level or more."""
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
