"""Random formats, and random data in every form that a kernel takes."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

import sparsenb as snb


@dataclass(frozen=True)
class Layout:
    """`keys` has (dimension, divisor, modulus) for the levels down to the last sparse one."""

    spelling: str = "dense"
    keys: tuple = ()
    fill: float = 0


@dataclass
class Operand:
    """`value` goes to the kernel. The oracle gets `array`, and `stored` if it is sparse."""

    value: object
    array: object
    stored: np.ndarray | None = None
    declaration: str = ""
    fill: float = 0
    is_index: bool = False


def draw_layout(random, shape, fills=()):
    rank, whole = len(shape), [(d, 1, 0) for d in range(len(shape))]
    named = {"coo": whole, "csf": whole}
    if rank == 1:
        named["compressed"] = whole
    if rank == 2:
        rows, columns = (_block(random, size) for size in shape)
        named |= {"csr": whole, "csc": whole, "dcsr": whole, "dcsc": whole}
        named[f"bsr({rows},{columns})"] = [(0, rows, 0), (1, columns, 0)]
    if random.random() < 0.25:
        spelling, keys = _level_map(random, shape)
    else:
        spelling = random.choice([*named, *["csr", "csr", "csc"] * (rank == 2)])
        keys = named[spelling]
    fill = random.choice(fills) if fills and keys else 0
    spelling += f" fill={fill}" * bool(fill != 0 or (fills and keys))
    if keys and random.random() < 0.15:
        widths = [8, 16, 32, 64]
        spelling += f" pos={random.choice(widths[math.prod(shape) > 255 :])}"
        spelling += f" crd={random.choice(widths[max(shape) > 255 :])}"
    return Layout(spelling, tuple(keys), fill)


def _block(random, size):
    return random.choice([n for n in (2, 3, 4) if size % n == 0] or [1])


def _level_map(random, shape):
    keys = [(d, 1, 0) for d in random.sample(range(len(shape)), len(shape))]
    dimension = random.randrange(len(shape))
    if random.random() < 0.3 and (size := _block(random, shape[dimension])) > 1:
        at = keys.index((dimension, 1, 0))
        keys[at] = dimension, size, 0
        keys.insert(random.randint(at + 1, len(keys)), (dimension, 1, size))
    kinds = [random.choice(["dense", "compressed", "compressed"]) for _ in keys]
    if len(keys) > 1 and random.random() < 0.3:
        first = random.randrange(len(keys) - 1)
        last = random.randrange(first + 1, len(keys))
        middle = ["singleton(nonunique)"] * (last - first - 1)
        kinds[first : last + 1] = ["compressed(nonunique)", *middle, "singleton"]
    levels = [
        f"d{d}{f' floordiv {divisor}' * (divisor > 1)}{f' mod {modulus}' * (modulus > 0)}: {kind}"
        for (d, divisor, modulus), kind in zip(keys, kinds)
    ]
    depth = max((n + 1 for n, kind in enumerate(kinds) if kind != "dense"), default=0)
    names = ", ".join(f"d{d}" for d in range(len(shape)))
    return f"({names}) -> ({', '.join(levels)})", keys[:depth]


def draw_values(rng, shape, dtype, specials):
    """Small whole numbers and halves, so that most sums and products are exact."""
    kind = np.dtype(dtype).kind
    values = rng.integers(0 if kind in "ub" else -3, 2 if kind == "b" else 4, shape)
    if kind in "iu" and np.dtype(dtype).itemsize == 1:
        values = values * rng.choice([1, 40])  # so that products leave eight bits
    if kind in "fc":
        values = values / rng.choice([1, 2])
        values = np.where(rng.random(shape) < 0.15, rng.choice(specials or [1], shape), values)
    if kind == "c":
        values = values + 1j * rng.integers(-2, 3, shape)
    return np.asarray(values).astype(dtype)


def draw_scalar(random, rng, dtype, specials):
    array = draw_values(rng, (), dtype, specials)
    value = random.choice([array, array[()], array.item()])
    return Operand(value, value)


def draw_tensor(random, rng, shape, dtype, specials, fills):
    array = draw_values(rng, shape, dtype, specials)
    if random.random() < 0.3:
        return Operand(any_memory_layout(random, array), array)
    layout = draw_layout(random, shape, fills if array.dtype.kind == "f" else ())
    entries = rng.random(shape) < random.choice([0, 0.15, 0.4, 0.4, 0.7, 1])
    if shape[0] and random.random() < 0.3:
        entries[random.randrange(shape[0])] = False
    array = np.where(entries, array, array.dtype.type(layout.fill))
    form = random.choice(["numpy", "tensor", "scipy", "scipy"][: 4 if len(shape) < 3 else 2])
    name = layout.spelling
    if form == "numpy":
        entries = (array != layout.fill) & ((array == array) | (layout.fill == layout.fill))
        value = any_memory_layout(random, array)
    elif form == "tensor":
        value, name = (
            snb.Tensor.from_coordinates(entries.nonzero(), array[entries], shape, name),
            "",
        )
    elif name.startswith("bsr") and name.endswith(")") and all(shape):
        blocks = tuple(divisor for _, divisor, _ in layout.keys)
        value, name = _scipy(random, rng, array, entries, "coo").tobsr(blocks), ""
    else:
        kinds = ["coo", "csr", "csc"] if len(shape) == 2 else ["coo"]
        value = _scipy(random, rng, array, entries, name if name in kinds else random.choice(kinds))
        name = "" if name in kinds else name
    stored = _padded(entries, layout.keys) if layout.keys else None
    return Operand(value, array, stored, name, layout.fill)


def any_memory_layout(random, array):
    reversed_view = array[::-1].copy()[::-1]
    return random.choice([array.copy(), array.copy(), array.copy("F"), reversed_view])


def _padded(entries, keys):
    """An entry brings with it every position of the dense levels below the last sparse one."""
    places, key = np.indices(entries.shape), np.zeros(entries.shape, int)
    for dimension, divisor, modulus in keys:
        key = key * 1000 + (
            places[dimension] % modulus if modulus else places[dimension] // divisor
        )
    return np.isin(key, key[entries])


def _scipy(random, rng, array, entries, kind):
    """With explicit zeros, and perhaps unsorted, with duplicates, or with 64-bit indices."""
    places, values = np.array(entries.nonzero()), array[entries]
    if random.random() < 0.3:
        # Both parts keep the sign, or else an infinite factor could tell them from their sum.
        split = (rng.random(len(values)) < 0.4) & np.isin(values, [2, -2, 3, -3])
        ones = np.sign(values[split].real.astype(int)).astype(values.dtype)
        if split.any():
            values[split] -= ones
        places, values = np.hstack([places, places[:, split]]), np.concatenate([values, ones])
    order = rng.permutation(len(values)) if random.random() < 0.4 else np.lexsort(places[::-1])
    index_type = random.choice([np.int32, np.int64])
    places, values = places[:, order].astype(index_type), values[order]
    if kind == "coo":
        return sparse.coo_array((values, tuple(places)), array.shape)
    major = int(kind == "csc")
    order = np.argsort(places[major], kind="stable")
    starts = np.searchsorted(places[major][order], np.arange(array.shape[major] + 1))
    arrays = values[order], places[1 - major][order], starts.astype(index_type)
    return random.choice([getattr(sparse, f"{kind}_{s}") for s in ("array", "matrix")])(
        arrays, array.shape
    )
