"""What `explain` returns: the compiler's record, with methods that draw it."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from sparsenb.compiler import compilation
from sparsenb.support.process import IMPORTING

if TYPE_CHECKING:
    from sparsenb.views.figure import Figure


class Compilation(compilation.Compilation):
    """Everything that the compiler made and decided for one kernel or loop nest."""

    @classmethod
    def of(cls, record: compilation.Compilation) -> Compilation:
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
