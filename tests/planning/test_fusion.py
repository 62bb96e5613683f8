"""Statements in a row, and reductions in one statement, share the loops over the same data."""

import os

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense
from tests.random_kernels.checks import call, check, sharing_every_loop
from tests.random_kernels.programs import draw_program

PROGRAMS = int(os.environ.get("SPARSENB_PROGRAMS", 1))

CONJUGATE_GRADIENT = """
    q(i) = A(i,j) * p(j)
    let alpha = 2 / sum[i](p(i) * q(i))
    x(i) += alpha * p(i)
    r(i) -= alpha * q(i)
    rr = r(i) * r(i)"""


def conjugate_gradient(A, p, x, r):
    alpha = 2 / (p @ A @ p)
    r = r - alpha * A @ p
    return A @ p, x + alpha * p, r, r @ r


@pytest.mark.parametrize(
    ("source", "skeleton", "expected"),
    [
        (CONJUGATE_GRADIENT, "parallel+reduce(for) parallel parallel+reduce", conjugate_gradient),
        (
            "s(i) = A(i,j)\nq(k) = A(k,l) * A(k,l)",
            "parallel(for)",
            lambda A: (A.sum(1), (A * A).sum(1)),
        ),
        ("a = x(i) * p(i)\nb = max[k](x(k))", "parallel+reduce", lambda x, p: (x @ p, x.max())),
        (
            "y(i) = sum[j](A(i,j) * x(j)) / sum[k](A(i,k))",
            "parallel(for)",
            lambda A, x: [A @ x / A.sum(1)],
        ),
        (  # the second needs all of the first
            "y(i) = 2 * x(i)\nz(i) = A(i,j) * y(j)",
            "parallel parallel(for)",
            lambda A, x: (2 * x, A @ x * 2),
        ),
        (  # nothing says that they are equally long
            "y(i) = 2 * x(i)\nz(i) = 2 * p(i)",
            "parallel parallel",
            lambda x, p: (2 * x, 2 * p),
        ),
    ],
)
def test_loops_over_the_same_data_are_shared(source, skeleton, expected):
    rng = np.random.default_rng(0)
    with sharing_every_loop():
        kernel = snb.kernel(source, threads=2)
    for n in (70, 90):
        A = sparse.random_array((n, n), density=0.1, rng=rng).tocsr() + sparse.eye_array(n)
        made = {"A": A} | {name: rng.normal(size=n) for name in "pxr"}
        inputs = {name: made[name] for name in kernel.program.inputs + kernel.program.updated}
        with sharing_every_loop():
            results = call(kernel, inputs)
        wanted = expected(**{name: dense(value) for name, value in inputs.items()})
        for result, value in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
            np.testing.assert_allclose(result, value, atol=1e-12)
    assert kernel.explain(**inputs).skeleton == skeleton


def test_the_named_strategies_keep_each_statement_apart():
    source = "A: csr\ns(i) = A(i,j)\nq(i) = A(i,j) * A(i,j)"
    assert snb.kernel(source, strategy="none").explain().skeleton == "for(for) for(for)"


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_programs_agree_with_numpy(seed):
    check(draw_program(seed, of_vectors=True))
