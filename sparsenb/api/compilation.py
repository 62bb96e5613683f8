"""What `explain` returns: the compiler's record, with methods that draw it."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from sparsenb.compiler.compilation import Compilation
from sparsenb.support.process import IMPORTING

if TYPE_CHECKING:
    from sparsenb.views.figure import Figure


class DrawableCompilation(Compilation):
    """A `Compilation` that draws itself. Users know it as `sparsenb.Compilation`."""

    @classmethod
    def of(cls, record: Compilation) -> DrawableCompilation:
        return cls(**{field.name: getattr(record, field.name) for field in fields(record)})

    @property
    def figures(self) -> dict[str, Figure]:
        """Each drawing by name, such as "loops" or "lattice j". `save(path)` writes one out."""
        with IMPORTING:
            from sparsenb.views import gallery  # views load only when something is drawn

        return gallery.figures(gallery.Scene(self))

    def _repr_html_(self) -> str:
        with IMPORTING:
            from sparsenb.views import gallery

        return str(gallery.picture(gallery.Scene(self)))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
