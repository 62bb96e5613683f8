"""The plan tree: what the planner makes of a kernel, and what emission makes of any tree."""

from dataclasses import replace
from textwrap import dedent

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.notation.tree import Reduce, replaced
from sparsenb.planning.concretization import concretize, row_temporary
from sparsenb.planning.plan import Assembly, Assign, Forall, Nest, Where, value_of
from sparsenb.planning.search import Search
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


def with_a_row_of_the_product(search, goal, order):
    """Plans `y(i) = sum[j](… sum[k](…) …)` with the inner sum as a sparse row inside `i`."""
    (i,), outer = goal.target.indices, goal.value
    product = next(node for node in outer.body.walk() if isinstance(node, Reduce))
    row = row_temporary("row", *outer.over, product)
    producer = concretize(Assign(row, product.body, "add"), (), Assembly())
    for index in reversed((*product.over, *outer.over)):
        producer = Forall(index, producer)
    reading = replaced(outer, {product: row})
    consumer = Assign(goal.target, reading)
    total = Assign(replace(goal.target, name="total", subscripts=()), reading.body, "add")
    inside = Where(consumer, Forall(*outer.over, total), reading)
    plan = Forall(i, Where(inside, producer, product))
    assert value_of(plan) == outer
    return {Nest(plan, sizes=goal.sizes): 0.0}


@pytest.mark.parametrize("strategy", ["auto", "none", "any-storage-any-loop"])
@pytest.mark.parametrize(
    "term, expected",
    [
        ("tanh({}) * x(j)", lambda P, M, x: np.tanh(P) @ x),
        ("abs({} - M(i,j))", lambda P, M, x: np.abs(P - M).sum(axis=1)),
        ("tanh({}) * M(i,j)", lambda P, M, x: (np.tanh(P) * M).sum(axis=1)),
    ],
)
def test_any_consumer_can_read_a_sparse_row(monkeypatch, strategy, term, expected):
    rng = np.random.default_rng(0)
    A, B, M = (sparse.random_array((300, 300), density=0.05, rng=rng).tocsr() for _ in "ABM")
    inputs = {"A": A, "B": B, "M": M, "x": rng.normal(size=300)}
    monkeypatch.setattr(Search, "_steps", with_a_row_of_the_product)
    with sharing_every_loop():
        source = f"y(i) = sum[j]({term.format('sum[k](A(i,k) * B(k,j))')})"
        kernel = snb.kernel(source, strategy=strategy, threads=2)
        y = kernel(**{name: inputs[name] for name in kernel.program.inputs})
    np.testing.assert_allclose(y, expected(dense(A @ B), dense(M), inputs["x"]), atol=1e-12)
