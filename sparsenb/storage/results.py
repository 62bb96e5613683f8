"""What a kernel's result becomes for its caller."""

from functools import lru_cache

import numpy as np

from sparsenb.storage.conversion import to_dense
from sparsenb.storage.formats import Format
from sparsenb.storage.index_types import with_index_types
from sparsenb.storage.levels import INT64
from sparsenb.storage.scipy_arrays import SciPyArray, as_scipy, scipy_class
from sparsenb.storage.stored import Stored


def export(stored: Stored) -> np.ndarray | np.generic | SciPyArray | Stored:
    """A NumPy array or scalar if dense, a SciPy array if SciPy can hold it, else level arrays.

    The result shares the arrays of `stored`, apart from indices whose width has to change.
    """
    format = stored.format
    if not format.is_sparse:
        return to_dense(stored) if stored.shape else stored.values.reshape(())[()]
    kind = _exported_class(format)
    if format.declares_widths or kind is None:
        stored = with_index_types(stored)
    if kind is None:
        return stored
    is_wide = format.position_bits == 64 or format.coordinate_bits == 64
    return as_scipy(stored, kind, INT64 if is_wide else None)


@lru_cache(maxsize=256)
def _exported_class(format: Format) -> type | None:
    is_narrow = min(format.position_bits or 64, format.coordinate_bits or 64) < 32
    return None if format.fill != 0 or is_narrow else scipy_class(format)
