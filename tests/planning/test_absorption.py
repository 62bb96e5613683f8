"""A support drops the parts that add nothing, so that a merge tests no more than it must."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense

a, b = np.array([1.0, 0, 0, 2, 5]), np.array([0, 0, 3, -1.0, 0])


def test_choices_on_what_is_stored_merge_as_a_sum_does():
    kernel = snb.kernel("""
        a, b, c: compressed
        c(i) = where(stored(a(i)), where(stored(b(i)), a(i) - b(i), a(i)), -b(i))
    """)
    loops = kernel.explain(a=a, b=b).text("pseudocode")
    assert "i = min(i_a, i_b)" in loops or "i = min(i_b, i_a)" in loops
    assert dense(kernel(a=a, b=b)).tolist() == (a - b).tolist()


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_an_absorbed_operand_still_gives_its_values(strategy):
    kernel = snb.kernel("c(i) = a(i) + a(i) * b(i) * (b(i) + a(i))", strategy=strategy)
    result = kernel(a=sparse.coo_array(a), b=sparse.coo_array(b))
    assert dense(result).tolist() == (a + a * b * (b + a)).tolist()
