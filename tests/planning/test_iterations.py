"""`Compilation.cost` against the iterations that the interpreter counts.

SPARSENB_KERNELS sets how many random kernels, for a long run.
"""

import os
from contextlib import suppress
from random import Random
from statistics import median

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.api.kernel import stored_inputs
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import Execution, Executor
from sparsenb.execution.steps import Compute, Convert
from sparsenb.ir.interpreter.running import interpret
from sparsenb.planning.options import STRATEGIES
from sparsenb.views.plan import plan_view
from sparsenb.views.scene import Scene
from tests.random_kernels.generator import draw_case

KERNELS = int(os.environ.get("SPARSENB_KERNELS", 40))


def counted(kernel, inputs):
    """Interprets a call, and counts the iterations in which no other runs."""
    entered, counts = [], []

    def observe(op, environment):
        if op.label and environment.entered:
            entered.append(op)

    def execute(compiled, threads, arguments):
        entered.clear()
        return interpret([compiled.part.listed], *arguments, observer=observe)

    def watch(step, made):
        if isinstance(step, Convert):
            counts.append(made.values.size)
        elif isinstance(step, Compute):
            inner = {op: {o for block in op.blocks for o in block.walk()} for op in set(entered)}
            count = sum(after not in inner[op] for op, after in zip(entered, [*entered[1:], None]))
            counts.append(count if made.format.is_sparse else max(count, made.values.size))

    variables = bind(kernel.program, stored_inputs(inputs))
    Execution(Executor(kernel.compiler), variables, 1, execute).run(watch)
    return sum(counts)


def test_cost_is_near_the_count_for_random_kernels():
    """Their operands are tiny and uneven, and have repeated and affine subscripts."""
    ratios = []
    for case in map(draw_case, range(KERNELS // 8)):
        with suppress(snb.SparseError):  # some cases are errors in NumPy too
            kernel = case.kernel()
            taken = kernel.program.inputs + kernel.program.updated
            inputs = {name: value for name, value in case.inputs.items() if name in taken}
            compilation = kernel.explain(**inputs)
            assert "Derivation" in plan_view(Scene(compilation))
            if compilation.cost is not None and compilation.cost < 5000:
                ratios.append((compilation.cost + 10) / (counted(kernel, inputs) + 10))
    assert 0.9 < median(ratios) < 1.2
    assert np.mean([1 / 2 < ratio < 2 for ratio in ratios]) >= 0.8


FORMULAS = [
    "y(i) = A(i,j) * x(j)",
    "y(i) = A(i,j) * B(j,k) * x(k)",
    "y(i) = max[j](A(i,j) + B(i,j))",
    "y(i) = sum[j]((A(i,j) - x(j)) ** 2)",
    "y(i) = A(i,j) * U(j,k) * U(i,k)",
    "C(i,j) = A(i,j) + B(j,i)",
    "C(i,j) = A(i,j) * B(i,j)",
    "C(i,j) = A(i,k) * B(k,j)",
    "C(i,j) = A(i,j) + v(i)",
    "C(i,j) = A(i,j) * sum[k](U(i,k) * U(j,k))",
    "C(i,j) = A(i,j) + B(i,j)\nZ(i,k) = C(i,j) * U(j,k)",
    "t = A(i,j) * v(j) + x(i)",
    "y(i) = A(i,j) * x(j)\nt = y(i) * x(i)",
    "y(i) = (A(i,j) + (i == j)) * x(j)",
    "C(i,j) = where(abs(i - j) <= 2, x(i) * x(j), 0)",
    "C(i,j) = (i == j) * x(i) - A(i,j)",
    "let E(i,j) = A(i,j) * sum[k](U(i,k) * U(j,k))\nlet s(i) = E(i,j)\ny(i) = E(i,j) * x(j) / s(i)",
]


@pytest.mark.parametrize("seed", range(KERNELS * len(FORMULAS) // 40))
def test_cost_is_within_a_factor_of_two_on_even_data(seed):
    random, rng = Random(seed), np.random.default_rng(seed)
    n, strategy = random.randint(20, 30), random.choice([*STRATEGIES, *["auto"] * 4])
    kernel = snb.kernel(FORMULAS[seed % len(FORMULAS)], strategy=strategy)
    operands = {"x": rng.random(n), "U": rng.random((n, 3))}
    operands["v"] = snb.Tensor(rng.permutation(n) // (n - 4) * 1.0, "compressed")
    for name in "AB":
        matrix = sparse.random_array((n, n), density=random.uniform(2, 5) / n, rng=rng)
        operands[name] = snb.Tensor(matrix, random.choice(["csr", "csc", "dcsr", "coo"]))
    inputs = {name: operands[name] for name in kernel.program.inputs}
    assert 1 / 2 < kernel.explain(**inputs).cost / counted(kernel, inputs) < 2


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_cost_follows_the_entries_and_not_their_class(strategy):
    spmm = snb.kernel("Y(i,k) = A(i,j) * X(j,k)", strategy=strategy)
    for entries in (5000, 7000):
        A = sparse.random_array((1000, 900), density=entries / 9e5, rng=0).tocsr()
        assert spmm.explain(A=A, X=np.ones((900, 3))).cost == 3 * A.nnz
    assert spmm.explain().cost is None


def test_empty_rows_are_not_charged_for_their_inner_loops():
    A = sparse.csr_array((np.ones(10), (np.arange(10), np.arange(10))), shape=(5000, 10))
    kernel = snb.kernel("y(i) = sum[j](A(i,j) * max[k](U(i,k) * V(j,k)))")
    assert 5000 <= kernel.explain(A=A, U=np.ones((5000, 50)), V=np.ones((10, 50))).cost < 6000
