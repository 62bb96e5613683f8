"""A row that is intersected many times is looked up in a table."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.target import TARGETS
from sparsenb.compiler.pipeline import Stages
from tests.kernels import dense, interpreted

TRIANGLES = "t = sum[i,k](A(i,k) * sum[j](A(i,j) * A(k,j)))"
MASKED = "M: dcsr\nt = sum[i,k](M(i,k) * sum[j](A(i,j) * A(k,j)))"


@pytest.mark.parametrize("source", [TRIANGLES, MASKED])
@pytest.mark.parametrize("density", [0.01, 0.08])  # the first has fewer entries than columns
def test_hubs_and_empty_rows_keep_their_values(source, density):
    rng = np.random.default_rng(0)
    A = (rng.random((40, 40)) < density) * rng.integers(1, 4, (40, 40))
    A[7], A[:, 7], A[3] = density > 0.05, A[:, 7] + (np.arange(40) < 9), 0
    kernel = snb.kernel(source)
    inputs = dict.fromkeys(kernel.program.inputs, sparse.csr_array(A))
    outcomes = []

    def for_avx2(part):
        stages = Stages(
            part.stages.source, replace(part.stages.settings, target=TARGETS["x86-64-v3"])
        )
        outcomes.extend(decision.outcome for decision in stages.decisions("lowered"))
        return stages.vectorized

    assert dense(interpreted(kernel, for_avx2, inputs)) == (A * (A @ A.T)).sum()
    assert "table" in outcomes
