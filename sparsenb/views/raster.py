"""Turns SVG into PNG, with resvg and the machine's fonts."""

from markupsafe import Markup

from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING
from sparsenb.views.markup import light_theme

_ZOOM = 2  # pixels for each of the figure's, as a slide or a sharp screen needs
_SAMPLE = Markup(
    '<svg xmlns="http://www.w3.org/2000/svg" width="20" height="20">'
    '<text y="15" font-family="{}">{}</text></svg>'
)


def to_png(svg: str) -> bytes:
    """Refuses if a font is missing, because resvg would silently leave the text out."""
    with IMPORTING:
        from resvg_py import svg_to_bytes

    for fonts in (light_theme()["snb-sans"], light_theme()["snb-mono"]):
        if svg_to_bytes(_SAMPLE.format(fonts, "x")) == svg_to_bytes(_SAMPLE.format(fonts, "")):
            raise SparseError(
                f"A PNG needs one of these fonts, and this machine has none: {fonts}.",
                hint="Save it as .svg, or install DejaVu (`fonts-dejavu-core` on Debian).",
            )
    return svg_to_bytes(svg, zoom=_ZOOM)
