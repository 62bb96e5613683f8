"""A Jupyter explorer over a sparse tensor compiler."""

from typing import TYPE_CHECKING, Any

from sparsenb.api.compilation import Compilation
from sparsenb.api.einsum import einsum
from sparsenb.api.kernel import Kernel, kernel
from sparsenb.api.tensor import Tensor, read, write
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING

if TYPE_CHECKING:
    from sparsenb.api.loops import Loops, loops

__all__ = [
    "Compilation",
    "Kernel",
    "Loops",
    "SparseError",
    "Tensor",
    "einsum",
    "kernel",
    "loops",
    "read",
    "write",
]


def __getattr__(name: str) -> Any:
    """The front end for Python loops is a fifth of the import time, so it loads on first use."""
    if name not in ("Loops", "loops"):
        raise AttributeError(f"module 'sparsenb' has no attribute {name!r}")
    with IMPORTING:
        from sparsenb.api import loops

    return getattr(loops, name)


def __dir__() -> list[str]:
    return [*__all__, "load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext sparsenb` adds the cell magics `%%sparse` and `%%loops`."""
    with IMPORTING:
        from sparsenb.notebook.magics import load  # only now is IPython sure to be wanted

    load(shell)
