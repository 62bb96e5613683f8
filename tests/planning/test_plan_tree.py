"""The plan tree: what the planner makes of a kernel, and what emission makes of any tree."""

from textwrap import dedent

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense
from tests.random_kernels.checks import sharing_every_loop


def plan_of(source, **options):
    return str(snb.kernel(source, **options).explain().plan)


def test_a_number_lives_in_the_outermost_loop_that_has_its_indices():
    assert plan_of("y(i) = sum[j](A(i,j)) / max[k](x(k))") == dedent("""\
        for all i
          y(i) = sum_j / max_k
          where
            for all j
              sum_j += A(i,j)
        where
          for all k
            max_k max= x(k)""")


def test_a_product_of_matrices_has_a_row_for_a_temporary():
    assert plan_of("A: csr\nB: csc\nC(i,j) = A(i,k) * B(k,j)") == dedent("""\
        for all i
          for all j
            C(i,j) = workspace(j)
          where
            for all k
              for all j
                workspace(j) += A(i,k) * B_csr(k,j)
        where
          B_csr = B as csr""")


@pytest.mark.parametrize(
    "term, expected",
    [
        ("tanh({}) * x(j)", lambda P, M, x: np.tanh(P) @ x),
        ("abs({} - M(i,j))", lambda P, M, x: np.abs(P - M).sum(axis=1)),
    ],
)
def test_any_consumer_can_read_a_sparse_row(term, expected):
    rng = np.random.default_rng(0)
    A, B, M = (sparse.random_array((300, 300), density=0.05, rng=rng).tocsr() for _ in "ABM")
    inputs = {"A": A, "B": B, "M": M, "x": rng.normal(size=300)}
    with sharing_every_loop():
        source = f"y(i) = sum[j]({term.format('sum[k](A(i,k) * B(k,j))')})"
        kernel = snb.kernel(source, threads=2)
        given = {name: inputs[name] for name in kernel.program.inputs}
        y = kernel(**given)
    assert "one row at a time" in str(kernel.explain(**given).plan)
    np.testing.assert_allclose(y, expected(dense(A @ B), dense(M), inputs["x"]), atol=1e-12)
