"""Templates, style sheets and colours, and the root element that scopes them."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sparsenb.support.process import IMPORTING
from sparsenb.views import links


def render(template: str, /, **values: Any) -> Markup:
    with IMPORTING:  # Jinja imports a codec, and has locks of its own
        compiled = _environment().get_template(template)
    return Markup(compiled.render(values))


def page(body: Markup, *sheets: str) -> Markup:
    """Wraps HTML in the root element, with its style sheets and its rules for hovering."""
    return Markup('<div class="snb mathjax_ignore tex2jax_ignore">{}{}</div>').format(
        style("theme", *sheets), linked(body)
    )


def linked(body: Markup) -> Markup:
    """`body` with the rules for hovering over it. It must end up inside a `.snb`."""
    return Markup(f"<style>{links.rules(body)}</style>") + body


def style(*sheets: str) -> Markup:
    return Markup(f"<style>{''.join(map(sheet, dict.fromkeys(sheets)))}</style>")


@cache
def sheet(name: str) -> str:
    text = files(__package__).joinpath("styles", f"{name}.css").read_text(encoding="utf-8")
    return re.sub(r"\s+", " ", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL))


@cache
def light_theme() -> dict[str, str]:
    """The light theme's variables, by their names without the dashes, such as "snb-t0"."""
    return dict(reversed(re.findall(r"--(snb-[\w-]+): ([^;]+);", sheet("theme"))))


def prose(sentence: str) -> Markup:
    """A sentence as HTML, with what stands in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sparsenb.views"),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prose"] = prose
    environment.globals.update(links=links, kind_class=kind_class)
    return environment


# Colours. styles/theme.css holds their values.

HUES = 6


class Palette:
    """Gives each tensor a colour, in the order of `names`."""

    def __init__(self, names: Iterable[str], copies: Mapping[str, str] | None = None) -> None:
        """`copies` maps each converted copy to its original, whose colour it shares."""
        self.classes = {name: f"snb-t{n % HUES}" for n, name in enumerate(dict.fromkeys(names))}
        self.classes |= {copy: self.of(original) for copy, original in (copies or {}).items()}

    def of(self, name: str) -> str:
        return self.classes.get(name, "snb-plain")


def kind_class(kind: str) -> str:
    return "snb-reduce" if kind == "parallel+reduce" else f"snb-{kind}"
