"""Random formats and tensors, and a reading of level arrays that shares no code with ours."""

import numpy as np
from hypothesis import strategies as st

from sparsenb.storage.formats import Format
from sparsenb.storage.levels import KINDS


@st.composite
def formats(draw, shape, fills=(0,)):
    """Any format that can store this shape."""
    parts = []
    for dimension, size in enumerate(shape):
        block = draw(st.sampled_from([0, 0, 0, *(n for n in (1, 2, 3) if size % n == 0)]))
        parts += [(dimension, block, 0), (dimension, 1, block)] if block else [(dimension, 1, 0)]
    parts = draw(st.permutations(parts))
    kinds = []
    for _ in parts:
        may_continue = bool(kinds) and kinds[-1] != "dense"
        kinds.append(draw(st.sampled_from(["dense", "compressed"] + ["singleton"] * may_continue)))
    levels = [
        KINDS[kind](dimension, following != "singleton", divisor, modulus)
        for (dimension, divisor, modulus), kind, following in zip(parts, kinds, [*kinds[1:], ""])
    ]
    bits = st.sampled_from([None, None, 16, 32, 64])
    return Format(tuple(levels), draw(st.sampled_from(fills)), draw(bits), draw(bits))


def entries(stored):
    """{coordinates: value}, by walking the levels as the manual describes them."""
    levels, found, visited = stored.format.levels, {}, []

    def walk(depth, position, keys):
        if depth == len(levels):
            place = [0] * len(stored.shape)
            for level, key in zip(levels, keys):
                place[level.dimension] += key * level.divisor
            found[tuple(place)] = stored.values.reshape(-1)[position]
            visited.append(keys)
            return
        level, own = levels[depth], stored.coordinates[depth]
        size = level.size(stored.shape)
        if level.kind == "dense":
            children = [(position * size + key, key) for key in range(size)]
        elif level.kind == "singleton":
            children = [(position, int(own[position]))]
        else:
            start, end = stored.positions[depth][position : position + 2]
            children = [(at, int(own[at])) for at in range(start, end)]
        if level.unique:
            assert len({key for _, key in children}) == len(children)
        for child, key in children:
            assert 0 <= key < size
            walk(depth + 1, child, (*keys, key))

    walk(0, 0, ())
    assert visited == sorted(set(visited)), "not sorted and unique"
    assert len(visited) == stored.values.size
    assert all(array.flags.c_contiguous and array.flags.aligned for array in stored.arrays)
    return found


def densified(stored):
    dense = np.full(stored.shape, stored.format.fill, stored.values.dtype)
    for place, value in entries(stored).items():
        dense[place] = value
    return dense
