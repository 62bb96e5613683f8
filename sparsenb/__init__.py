"""A Jupyter explorer over a sparse tensor compiler."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparsenb.api.compilation import DrawableCompilation as Compilation
from sparsenb.api.einsum import einsum
from sparsenb.api.kernel import Kernel, kernel
from sparsenb.api.tensor import Tensor, read, write
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING

if TYPE_CHECKING:
    from sparsenb.api.loops import Loops, loops
    from sparsenb.api.mlir import mlir

__all__ = [
    "Compilation",
    "Kernel",
    "Loops",
    "SparseError",
    "Tensor",
    "einsum",
    "kernel",
    "loops",
    "mlir",
    "read",
    "write",
]


def __getattr__(name: str) -> Any:
    """The other two front ends are slow to import, so they load on first use."""
    if name not in ("Loops", "loops", "mlir"):
        raise AttributeError(f"module 'sparsenb' has no attribute {name!r}")
    with IMPORTING:
        return getattr(import_module(f"sparsenb.api.{name.lower()}"), name)


def __dir__() -> list[str]:
    return [*__all__, "load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext sparsenb` adds the cell magics `%%sparse`, `%%loops` and `%%mlir`."""
    with IMPORTING:
        from sparsenb.notebook.magics import load  # only now is IPython sure to be wanted

    load(shell)
