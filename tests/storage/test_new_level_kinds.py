"""Follows "Adding a level kind" in docs/architecture.md for two kinds that sparsenb lacks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sparsenb as snb
from sparsenb.emission.levels import EMITTERS, SparseEmitter
from sparsenb.ir.types import INDEX
from sparsenb.samples.slicing import part_of
from sparsenb.storage.levels import KINDS, Level, LevelData, Packed


class Ell(Level):
    """Gives every parent the same number of children, which `positions[0]` holds.

    A parent with too few entries is padded with the least coordinates that it does not use.
    """

    kind = "ell"
    roles = ("positions", "coordinates")

    def pack(self, shape, above, parents, keys):
        size = self.size(shape)
        taken = np.zeros((above, size), bool)
        taken[parents, keys] = True
        width = int(taken.sum(axis=1).max(initial=0))
        rows = np.sort(np.argsort(~taken, axis=1, kind="stable")[:, :width], axis=1)
        places = np.take_along_axis(taken, rows, axis=1).ravel().nonzero()[0]
        return Packed(LevelData(size, np.array([width]), rows.ravel()), above * width, places)

    def length(self, data, above):
        return above * int(data.positions[0])

    def children(self, data, parent):
        width = int(data.positions[0])
        return parent * width, (parent + 1) * width

    def parent(self, data, child):
        return child // int(data.positions[0])

    def fault(self, data, above):
        return None if len(data.positions) == 1 and data.positions[0] >= 0 else "it has no width"


class EllEmitter(SparseEmitter):
    def children(self, parent):
        b = self.builder
        width = b.cast(b.load(self.arrays.positions(self.depth), 0), INDEX)
        width = b.select(parent.present, width, 0)
        first = b.mul(parent.position, width)
        return first, b.add(first, width)


class Pairs(Level):
    """Keeps both ends of each segment side by side, as MLIR's `loose_compressed` does."""

    kind = "pairs"
    roles = ("positions", "coordinates")

    def pack(self, shape, above, parents, keys):
        ends = [np.searchsorted(parents, np.arange(above), side) for side in ("left", "right")]
        return Packed(LevelData(self.size(shape), np.stack(ends, axis=1).ravel(), keys), len(keys))

    def length(self, data, above):
        return int(data.positions[-1]) if above else 0

    def children(self, data, parent):
        return data.positions[2 * parent], data.positions[2 * parent + 1]

    def parent(self, data, child):
        return np.searchsorted(data.positions[1::2], child, "right")

    def fault(self, data, above):
        chain = np.concatenate([[0], data.positions])
        is_sound = len(chain) == 2 * above + 1 and (chain[:-1:2] == chain[1::2]).all()
        return None if is_sound and (np.diff(chain) >= 0).all() else "its segments do not meet"


class PairsEmitter(SparseEmitter):
    def children(self, parent):
        b, positions = self.builder, self.arrays.positions(self.depth)
        ends = (b.select(parent.present, b.add(b.mul(parent.position, 2), n), 0) for n in (0, 1))
        return tuple(b.cast(b.load(positions, at), INDEX) for at in ends)


@pytest.fixture(params=[(Ell, EllEmitter), (Pairs, PairsEmitter)], ids=["ell", "pairs"])
def kind(request, monkeypatch):
    level, emitter = request.param
    monkeypatch.setitem(KINDS, level.kind, level)
    monkeypatch.setitem(EMITTERS, level, emitter)
    return level.kind


def level_map(levels, kind):
    """Such as `(i, j) -> (i: dense, j: ell)`, from `i: dense, j: new`."""
    return f"({', '.join('ijk'[: levels.count(':')])}) -> ({levels.replace('new', kind)})"


def random_array(shape, seed, density=0.3):
    """Small whole numbers, so that sums are exact. The second row is empty."""
    rng = np.random.default_rng(seed)
    array = rng.integers(1, 9, shape) * (rng.random(shape) < density)
    array[1:2] = 0
    return array.astype(float)


def dense(result):
    return result.toarray() if hasattr(result, "toarray") else np.asarray(result)


@pytest.mark.parametrize("density", [0, 0.3])
@pytest.mark.parametrize(
    "levels",
    [
        "i: new",
        "i: dense, j: new",
        "j: new, i: new",
        "i: new, j: compressed",
        "i: compressed, j: new, k: dense",
        "i: compressed(nonunique), j: singleton, k: new",
    ],
)
def test_tensors_convert_pickle_and_draw(kind, levels, density):
    array = random_array((6, 5, 4)[: levels.count(":")], 0, density)
    tensor = snb.Tensor(array, level_map(levels, kind) + " crd=16")
    assert tensor.format == level_map(levels, kind) + " crd=16"
    for same in (tensor, pickle.loads(pickle.dumps(tensor)), snb.Tensor(tensor, "csf")):
        assert_array_equal(same.to_numpy(), array)
    corner = snb.Tensor.wrap(part_of(tensor.stored, [[0, 2, 3]] * array.ndim))
    assert_array_equal(corner.to_numpy(), array[np.ix_(*[[0, 2, 3]] * array.ndim)])
    assert f"crd{array.ndim - 1 - levels.endswith('dense')}" in tensor._repr_html_()


def test_damaged_arrays_are_refused(kind):
    tensor = snb.Tensor(random_array((6, 5), 0), level_map("i: dense, j: new", kind))
    rebuild, (format, shape, (positions, coordinates, values)) = tensor.__reduce__()
    for indices in ([-positions, coordinates], [positions, coordinates + 5]):
        with pytest.raises(snb.SparseError, match="malformed"):
            rebuild(format, shape, [*indices, values])


KERNELS = {
    "y(i) = A(i,j) * B(i,j)": lambda A, B: (A * B).sum(axis=1),
    "C(i,j) = A(i,j) + B(i,j)": lambda A, B: A + B,
    "C(i,k) = A(i,j) * B(j,k)": lambda A, B: A @ B,
    "C(i,j) = A(j,i) - B(i,j)": lambda A, B: A.T - B,
    "y(i) = A(i,i) + B(i,3)": lambda A, B: A.diagonal() + B[:, 3],
    "C: {}\nC(i,j) = A(i,j) * B(i,j)": lambda A, B: A * B,
}


@pytest.mark.parametrize("source", KERNELS)
def test_kernels_read_and_write_it(kind, source):
    format = level_map("i: compressed, j: new", kind)
    kernel = snb.kernel(source.format(format), threads=2)
    for size, density in ((7, 0), (7, 0.3), (300, 0.3)):
        A, B = random_array((size, size), 1, density), random_array((size, size), 2)
        result = kernel(A=snb.Tensor(A, format), B=snb.Tensor(B, "csr"))
        assert_array_equal(dense(result), KERNELS[source](A, B))


def test_a_result_takes_over_its_pattern(kind):
    format, A = level_map("i: dense, j: new", kind), random_array((300, 300), 1)
    kernel = snb.kernel("C(i,j) = 2 * A(i,j)", formats={"A": format, "C": format}, threads=2)
    assert kernel.explain().parts[0].nest.assembly.mode == "pattern"
    for _ in range(4):  # later calls take the generated path
        assert_array_equal(kernel(A=A).to_numpy(), 2 * A)
