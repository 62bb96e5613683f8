import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.explorer.agreement import Reference, compare
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.explorer.loops_session import loops_session
from sparsenb.explorer.measuring import measure

NAN, INF = np.nan, np.inf


def agrees(ours, theirs):
    ours, theirs = ([canonical("A", take("A", each))] for each in (ours, theirs))
    return compare(ours, Reference(theirs)).agrees


def outcome(source, returned=None, **inputs):
    """`returned` stands in for the kernel's own result."""
    first = None if returned is None else (returned, 1e-6)
    return measure(kernel_session(snb.kernel(source), inputs), first, budget=60)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([NAN, INF, -INF, 0.0], [NAN, INF, -INF, -0.0], True),
        ([1e300, 1e-300], [1e300 * (1 + 1e-14), 1e-300 * (1 + 1e-14)], True),
        ([NAN], [1.0], False),
        ([1.0], [INF], False),
        ([INF], [-INF], False),
        ([INF], [NAN], False),
        ([1e20, 1.0], [1e20, 2.0], False),
        ([0j], [1.5e308 + 1.5e308j], False),
        ([2**62], [2**62 + 1], False),
        ([True], [False], False),
    ],
)
def test_each_element_is_judged_alone(ours, theirs, expected):
    assert agrees(np.array(ours), np.array(theirs)) is expected


@pytest.mark.parametrize("size", [4, 2**40])
def test_an_absent_entry_equals_a_stored_fill_only(size):
    def matrix(values, columns):
        return sparse.coo_array((values, ([1] * len(values), columns)), (size, size))

    ours = matrix([1.0, 0.0, NAN], [0, 1, 2])
    assert agrees(ours, matrix([1 + 1e-14, NAN], [0, 2]))
    assert agrees(ours, matrix([1.0, NAN], [1, 2])) is False
    assert agrees(ours, matrix([1.0, NAN, 0.5], [0, 2, 3])) is False
    assert agrees(ours, matrix([1.001, 0.0, NAN], [0, 1, 2])) is False


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_a_sum_that_cancels_is_no_alarm_but_a_lost_term_is(dtype):
    half = np.random.default_rng(0).normal(size=500).astype(dtype)
    a = np.concatenate([half, -half]) * 1e12
    assert outcome("t = a(i)", a=a).agrees
    assert outcome("t = a(i)", a[::-1].sum() + dtype(1e3), a=a).agrees
    assert outcome("t = a(i)", a.sum() - abs(a).max(), a=a).agrees is False


def test_an_error_in_a_tiny_row_is_found_and_named():
    A, x = sparse.csr_array([[1e15, 1e15], [1e-15, 1e-15]]), np.ones(2)
    found = outcome("y(i) = A(i,j) * x(j)", np.array([2e15, 1e-15]), A=A, x=x)
    assert (found.agrees, found.note) == (False, "At [1] the result is 1e-15, against 2e-15.")


def test_a_difference_at_a_jump_is_left_open():
    found = outcome("y(i) = floor(a(i))", np.arange(9.0) - (np.arange(9) == 4), a=np.arange(9.0))
    assert found.agrees is None and "Rounding alone may explain" in found.note


def test_loops_that_cancel_agree():
    source = "def f(a):\n  s = 0.0\n  for i in range(len(a)):\n    s += a[i]\n  return s"
    a = np.random.default_rng(0).normal(size=50_000)
    session = loops_session(snb.loops(source, parallel_reductions=True), [a - a.mean()])
    assert session.ready()()[0] != session.reference().ready()()[0]
    assert measure(session, budget=60).agrees
