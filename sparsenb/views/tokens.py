"""Lines of code and of notation as coloured runs of text, for HTML and for SVG alike."""

import re
from collections.abc import Iterable
from itertools import groupby

from markupsafe import Markup, escape

from sparsenb.notation.printing import pieces
from sparsenb.notation.tree import Expr
from sparsenb.views import links
from sparsenb.views.scene import Scene

Token = tuple[str, str]  # text, and its classes
CHARACTER_WIDTH = 7.25  # of the monospaced font at 12 px

_KEYWORD = re.compile("parallel|for|while|if|elif|else|in|step|break|return|reduce|and|or|not")
# What names a tensor within a variable: A.values, pA, pA_2, j_A, end_A, A_value or x_j.
_OWNERS = tuple(
    map(re.compile, (r"([^.]+)", r"p(.+?)(?:_\d+)?$", r"[^_]+_(.+?)(?:_\d+)?$", r"(.+)_"))
)


def code_tokens(code: str, scene: Scene) -> list[Token]:
    code, mark, comment = code.partition("#")
    words = re.split(r"([^\W\d][\w.]*)", code)
    return [*((word, _classes(word, scene)) for word in words), (mark + comment, "snb-muted")]


def _classes(word: str, scene: Scene) -> str:
    if _KEYWORD.fullmatch(word):
        return "snb-keyword"
    for pattern in _OWNERS if not word.startswith("size_") else ():
        if (match := pattern.match(word)) and match[1] in scene.palette.classes:
            tensor = links.follower(links.tensor(scene.original(match[1])))
            return f"snb-hue {scene.palette.of(match[1])} {tensor}"
    return ""


def plan_tokens(line: str, scene: Scene) -> list[Token]:
    """A line of a printed plan, in which a copy such as `A_csc` has the colour of `A`."""
    keyword = match[0] if (match := re.match(r"for all |where(?=,|$)", line)) else ""
    words = re.split(r"([^\W\d]\w*)", line.removeprefix(keyword))
    tensors = scene.palette.classes
    owners = (word if word in tensors else word.rpartition("_")[0] for word in words)
    classes = (_classes(owner, scene) if owner in tensors else "" for owner in owners)
    return [(keyword, "snb-keyword"), *zip(words, classes)]


def expression_tokens(expression: Expr, scene: Scene) -> list[Token]:
    return [
        (text, f"snb-hue {scene.palette.of(access.name)}" if access else "")
        for text, access in pieces(expression)
    ]


def spans(tokens: Iterable[Token], tag: str = "span") -> Markup:
    parts = []
    for classes, run in groupby(tokens, key=lambda token: token[1]):
        text = escape("".join(text for text, _ in run))
        parts.append(f'<{tag} class="{classes}">{text}</{tag}>' if classes and text else text)
    return Markup("".join(parts))


def length(tokens: Iterable[Token]) -> int:
    return sum(len(text) for text, _ in tokens)
