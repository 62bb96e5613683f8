"""A figure: an SVG drawing that can be shown inline, shown as an image, or saved to a file."""

import base64
import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING
from sparsenb.views.markup import HUES, light_theme, render, sheet

if TYPE_CHECKING:
    import graphviz

_VARIABLE = re.compile(r"var\((--[\w-]+)(?:,\s*([^()]*))?\)")
_INLINE = re.compile(
    r'<svg [^>]*aria-label="([^"]*)" width="(\d+)" height="(\d+)"[^>]*>(.*?)<desc>\1</desc></svg>',
    re.DOTALL,
)
_COLOUR_CLASSES = (
    *(f"t{n}" for n in range(HUES)),
    *("plain", "for", "while", "parallel", "reduce", "bad", "good"),
)


@dataclass(frozen=True, repr=False)
class Figure:
    """A drawing. `body` is well-formed SVG, in pixels from the top left, and `sheets` style it.

    One that shows a graph also has it as `graph`. One that could not be drawn has a `problem`,
    a sentence that it shows in its place.
    """

    title: str
    width: float = 0
    height: float = 0
    body: Markup = Markup()
    sheets: tuple[str, ...] = ()
    graph: graphviz.Digraph | None = field(default=None, compare=False)
    problem: str = ""

    def inline(self) -> Markup:
        """The figure as inline SVG, which follows the theme. The page must have its `sheets`.

        It keeps its size, so that its text stays legible, and scrolls where there is less room.
        """
        drawing = self.problem or render("figure.svg", figure=self, css="")
        return Markup('<div class="snb-frame">{}</div>').format(drawing)

    def svg(self) -> str:
        """The text of an SVG file, in the light theme on white."""
        if self.problem:
            raise SparseError(self.problem)
        css = "".join(map(_without_variables, ("theme", *self.sheets)))
        return str(render("figure.svg", figure=self, css=_used_rules(css, self.body)))

    def img(self) -> Markup:
        """The figure as an <img>, for a page with no style sheets. It scrolls if need be."""
        return Markup('<div style="overflow-x:auto">{}</div>').format(self.problem or self._image())

    def _image(self) -> Markup:
        data = base64.b64encode(self.svg().encode()).decode()
        tag = Markup('<img alt="{}" src="data:image/svg+xml;base64,{}" style="max-width:none">')
        return tag.format(self.title, data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the format that the suffix names: .svg, .png, or for a graph .dot or .gv."""
        file = Path(path)
        match file.suffix.lower():
            case ".svg":
                file.write_text(self.svg(), encoding="utf-8")
            case ".png":
                file.write_bytes(to_png(self.svg()))
            case ".dot" | ".gv" if self.graph:
                file.write_text(self.graph.source, encoding="utf-8")
            case _:
                known = ".svg, .png, .dot or .gv" if self.graph else ".svg or .png"
                raise SparseError(
                    f"This figure cannot be saved as {file.name!r}.",
                    hint=f"End the name with {known}.",
                )

    def _repr_html_(self) -> str:
        return str(self.img())

    def __repr__(self) -> str:
        return f"<Figure {self.title!r}>"


def figures_in(html: Markup, sheets: tuple[str, ...]) -> list[Figure]:
    """The figures that stand inline in a view."""
    return [_figure(found, sheets) for found in _INLINE.finditer(html)]


def with_images(html: Markup, sheets: tuple[str, ...]) -> Markup:
    """The view with an <img> for each figure, so that it makes sense without a style sheet."""
    return Markup(_INLINE.sub(lambda found: str(_figure(found, sheets).img()), html))


def _figure(found: re.Match[str], sheets: tuple[str, ...]) -> Figure:
    title, width, height, body = found.groups()
    return Figure(Markup(title).unescape(), int(width), int(height), Markup(body), sheets)


@cache
def _without_variables(name: str) -> str:
    """A sheet with its CSS variables resolved, since slide programs know none.

    A rule that uses `--hue` becomes one rule for each colour.
    """
    light = {f"--{name}": value for name, value in light_theme().items()}
    rules = []
    for selector, block in re.findall(r"([^{}]+)\{([^{}]*)\}", sheet(name)):
        if re.search(r"[(\[]", selector):
            continue  # it asks about the page, such as its theme, and cannot be split at commas
        block = re.sub(r"--[\w-]+: [^;]+;", "", block).strip()
        if block:
            rules.append(f"{selector.strip()}{{{_resolved(block, light | _hue('plain'))}}}")
        for colour in _COLOUR_CLASSES if re.search(r"--(hue|tint)", block) else ():
            selectors = ",".join(_coloured(part.strip(), colour) for part in selector.split(","))
            rules.append(f"{selectors}{{{_resolved(block, light | _hue(colour))}}}")
    return "".join(rules)


def _hue(colour: str) -> dict[str, str]:
    return {"--hue": f"var(--snb-{colour})", "--tint": f"var(--snb-{colour}-tint)"}


def _coloured(selector: str, colour: str) -> str:
    """Narrows a selector to elements that have the colour's class, or lie in one that has."""
    above, _, last = selector.rpartition(" ")
    above = above.rstrip(" >")
    return f"{selector}.snb-{colour},{above} .snb-{colour} {last},{above}.snb-{colour} {last}"


def _resolved(block: str, values: dict[str, str]) -> str:
    while _VARIABLE.search(block):
        block = _VARIABLE.sub(lambda use: values.get(use[1]) or use[2] or "inherit", block)
    return block


def _used_rules(css: str, body: str) -> str:
    classes = {"snb", *" ".join(re.findall(r'class="([^"]*)"', body)).split()}
    kept = []
    for selectors, block in re.findall(r"([^{}]+)(\{[^{}]*\})", css):
        used = [s for s in selectors.split(",") if set(re.findall(r"\.([\w-]+)", s)) <= classes]
        kept += [",".join(used) + block] if used else []
    return "".join(kept)


# PNG files

_ZOOM = 2  # pixels for each of the figure's, as a slide or a sharp screen needs
_SAMPLE = Markup(
    '<svg xmlns="http://www.w3.org/2000/svg" width="20" height="20">'
    '<text y="15" font-family="{}">{}</text></svg>'
)


def to_png(svg: str) -> bytes:
    """Rasterizes SVG. A missing font is an error, since resvg would silently drop the text."""
    with IMPORTING:
        from resvg_py import svg_to_bytes

    for fonts in (light_theme()["snb-sans"], light_theme()["snb-mono"]):
        if svg_to_bytes(_SAMPLE.format(fonts, "x")) == svg_to_bytes(_SAMPLE.format(fonts, "")):
            raise SparseError(
                f"A PNG needs one of these fonts, and this machine has none: {fonts}.",
                hint="Save it as .svg, or install DejaVu (`fonts-dejavu-core` on Debian).",
            )
    return svg_to_bytes(svg, zoom=_ZOOM)
