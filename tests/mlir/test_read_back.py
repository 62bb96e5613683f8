"""What sparsenb prints, it reads back. SPARSENB_KERNELS sets how many random cases."""

import copy
import os
from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.helpers import run_mlir_opt
from tests.kernels import dense
from tests.loop_nests import assert_same, outcome, python_function
from tests.mlir.read_back import STAGES, call_read_back, first_function
from tests.pyloops.random_functions import RandomFunction
from tests.random_kernels.checks import check
from tests.random_kernels.generator import draw_case

CASES = int(os.environ.get("SPARSENB_KERNELS", 40)) // 13
WAYS = list(product([str, run_mlir_opt], STAGES))
A = sparse.random_array((9, 9), density=0.4, format="csr", rng=0)


@pytest.mark.parametrize("seed", range(1, 1 + CASES))
def test_random_kernels_read_back(seed):
    reprint, stage = WAYS[seed % len(WAYS)]
    check(draw_case(seed), partial(call_read_back, stage=stage, reprint=reprint))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("y(j) = A(i,j)", A.sum(axis=0)),  # private copies
        ("t = argmax[i](sum[j](A(i,j)))", A.sum(axis=1).argmax()),  # a struct in a reduce block
        ("T(i,j) = top[j](A(i,j) + A(i,j), 9)", (A + A).toarray()),  # an `if` that chooses arrays
    ],
)
def test_unusual_operations_read_back(source, expected):
    result = call_read_back(snb.kernel(source), {"A": A}, "parallel", run_mlir_opt)
    np.testing.assert_allclose(dense(result), expected)


@pytest.mark.parametrize("seed", range(CASES))
def test_random_loops_read_back_from_affine(seed):
    drawn = RandomFunction(seed)
    ours, theirs = drawn.arguments(seed), copy.deepcopy(drawn.arguments(seed))
    loops = snb.loops(drawn.source)
    compilation, returns = loops._compile(loops._signature(ours, set()))
    function = first_function(compilation.text("affine-parallel" if seed % 2 else "affine"))
    expected, results = outcome(python_function(drawn.source), theirs), outcome(function, ours)
    assert isinstance(results, Exception) == isinstance(expected, Exception)
    if not isinstance(expected, Exception):
        types = (v.type.dtype for v in compilation.parts[0].listed.entry.terminator.operands)
        assert_same(returns.read(tuple(r.view(t) for r, t in zip(results, types))), expected)
        assert_same(ours, theirs)
