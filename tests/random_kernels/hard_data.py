"""Random checks on the data that small, tame operands miss: long, badly scaled, or filled."""

from functools import reduce
from random import Random

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense, stored_mask
from tests.random_kernels.generator import draw_options

FORMATS = ["csr", "csc", "coo", "dcsr"]


def _generators(seed):
    return Random(seed), np.random.default_rng(seed)


def check_long_sum(seed):
    """A million f32 terms, along rows or down columns, are as accurate as a pairwise sum."""
    random, rng = _generators(seed)
    dtype = random.choice(["f4", "f4", "c8"])
    A = (1 + rng.random((10**6, 2)) / 8).astype(dtype)
    source, expected = random.choice(
        [
            ("y(j) = A(k,j)", lambda A: A.sum(axis=0)),
            ("t = A(k,j) * A(k,j)", lambda A: (A * A).sum()),
            ("y(j) += A(k,j) * 3", lambda A: 3 * A.sum(axis=0)),
            ("y(i,j) = A(k,i) * A(k,j)", lambda A: A.T @ A),
        ]
    )
    format = random.choice(["dense", *FORMATS])
    kernel = snb.kernel(source, formats={"A": format}, **draw_options(random, []))
    result = dense(kernel(A=A))
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected(A.astype(complex)), rtol=3e-7, err_msg=str(kernel))


def _bracketed(random, leaves, operator, function):
    """The leaves, in order, under random brackets: as text, and as NumPy computes them."""
    if len(leaves) == 1:
        return leaves[0]
    cut = random.randrange(1, len(leaves))
    (a, x), (b, y) = (
        _bracketed(random, p, operator, function) for p in (leaves[:cut], leaves[cut:])
    )
    return f"({a} {operator} {b})", function(x, y)


def _draw_leaves(random, draw):
    """Accesses over i, j and k, each with its array in three dimensions, and the inputs."""
    subscripts = ["ij", "jk", *random.choices(["", "i", "j", "k", "ik"], k=random.randint(1, 2))]
    if random.random() < 0.4:
        subscripts = ["i", "j", "k", random.choice("ijk")]
    random.shuffle(subscripts)
    inputs = {f"T{n}": draw((6,) * len(indices)) for n, indices in enumerate(subscripts)}
    leaves = [
        (f"{name}({','.join(indices)})", array.reshape([6 if i in indices else 1 for i in "ijk"]))
        for (name, array), indices in zip(inputs.items(), subscripts)
    ]
    return leaves, inputs


def check_extreme_product(seed):
    """A sum of products whose written terms are in range is right, whatever is regrouped."""
    random, rng = _generators(seed)
    dtype, reach = random.choice([("f8", 280), ("f4", 30)])
    exponents = [0]  # of the products from the left, which all stay in range

    def draw(shape):
        exponents.append(
            random.choice([e for e in (-reach, 0, reach) if abs(e - exponents[-1]) <= reach])
        )
        return np.asarray(
            rng.uniform(0.5, 2, shape) * 10.0 ** (exponents[-1] - exponents[-2]), dtype
        )

    leaves, inputs = _draw_leaves(random, draw)
    source = "y(i) = " + " * ".join(text for text, _ in leaves)
    terms = reduce(np.multiply, (array for _, array in leaves))
    result = snb.kernel(source)(**inputs)
    rtol = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(result, terms.sum(axis=(1, 2)), rtol=rtol, err_msg=source)


def check_exact_extremum(seed):
    """A minimum or maximum over one index has the bits of one of its terms."""
    random, rng = _generators(seed)
    leaves, inputs = _draw_leaves(random, lambda shape: np.asarray(np.log(rng.random(shape))))
    text, terms = _bracketed(random, leaves, "+", np.add)
    name = random.choice(["min", "max"])
    result = snb.kernel(f"Z(i,j) = {name}[k]({text})")(**inputs)
    assert_array_equal(result, getattr(terms, name)(axis=2), err_msg=text)


def check_selection(seed):
    """A selection stores what SciPy would. No arithmetic on this data gives a zero."""
    random, rng = _generators(seed)
    A, B = (rng.normal(size=(9, 9)) * (rng.random((9, 9)) < 0.5) for _ in "AB")
    i, j = np.indices(A.shape)
    condition, truth = random.choice(
        [
            ("A(i,j) > 0.3", A > 0.3),
            ("i > j", i > j),
            ("(i != j) & (B(i,j) < 0)", (i != j) & (B < 0)),
            ("~stored(B(i,j))", B == 0),
        ]
    )
    source, expected = random.choice(
        [
            (f"({condition}) & (A(i,j) < 1) & stored(A(i,j))", truth & (A < 1) & (A != 0)),
            (f"where({condition}, A(i,j), 0)", truth * A),
            (f"2 * where({condition}, A(i,j), B(i,j))", 2 * np.where(truth, A, B)),
            (f"({condition}) * A(i,j) + B(i,j)", truth * A + B),
            (f"({condition}) * A(i,k) * B(k,j)", truth * (A @ B)),
            ("sqrt(max(A(i,j) - B(i,j), 0))", np.sqrt(np.maximum(A - B, 0))),
            ("min(A(i,j), B(i,j))", np.minimum(A, B)),
            ("max[k](A(i,k) * B(k,j))", (A[:, :, None] * B).max(axis=1)),
        ]
    )
    formats = {name: random.choice(FORMATS) for name in "ABZ" if name in f"Z{source}"}
    kernel = snb.kernel(f"Z(i,j) = {source}", formats=formats, **draw_options(random, []))
    result = kernel(**{n: {"A": A, "B": B}[n] for n in kernel.program.inputs})
    np.testing.assert_allclose(dense(result), expected, atol=1e-12, err_msg=source)
    assert_array_equal(stored_mask(result), expected != 0, err_msg=source)


def check_conversions(seed):
    """A fill survives any chain of conversions that do not name another."""
    random, rng = _generators(seed)
    fill = random.choice([np.inf, -np.inf, np.nan, 1.0])
    entries = sparse.random_array((6, 6), density=0.3, rng=rng)
    expected = np.full((6, 6), fill)
    expected[entries.coords] = entries.data
    tensor = snb.Tensor(entries, f"{random.choice(FORMATS)} fill={fill}")
    for format in random.choices([*FORMATS, "dcsc", "csf", "bsr(2,3)"], k=4):
        copy = snb.kernel("W: coo\nZ(i,j) = W(i,j)")
        tensor = random.choice(
            [
                lambda W, format=format: snb.Tensor(W, format),
                lambda W, format=format: snb.kernel(f"W, Z: {format}\nZ(i,j) = W(i,j)")(W=W),
                lambda W, format=format, copy=copy: copy.replace(formats={"W": format})(W=W),
            ]
        )(tensor)
        assert_array_equal(dense(tensor), expected)
        assert_array_equal(tensor.fill, fill)
