"""Random kernels against NumPy. SPARSENB_KERNELS sets how many, for a long run."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings

import sparsenb as snb
from sparsenb.backend import jit
from tests.random_kernels import hard_data
from tests.random_kernels.checks import check, sharing_every_loop
from tests.random_kernels.generator import kernel_cases

KERNELS = int(os.environ.get("SPARSENB_KERNELS", 40))


def run_python(*arguments):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)


@settings(
    max_examples=KERNELS,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],  # a smaller seed is no simpler
    suppress_health_check=list(HealthCheck),
)
@given(kernel_cases())
def test_random_kernels_give_numpys_values(case):
    """LLVM hurries over these. The next test checks random kernels at its usual effort."""
    with mock.patch.object(jit, "KERNEL_EFFORT", 0):
        check(case)


def test_random_kernels_stay_inside_their_arrays():
    done = run_python("-m", "tests.random_kernels", "0", str(KERNELS // 4), "--guarded")
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]


def test_a_read_past_a_guarded_array_crashes():
    done = run_python(
        "-c",
        "import ctypes, numpy, resource; from tests.random_kernels.guard_pages import Guards\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "array = Guards(at_start=False).moved(numpy.ones(3))\n"
        "print(len(ctypes.string_at(array.ctypes.data, 24)), flush=True)\n"
        "ctypes.string_at(array.ctypes.data, 25)",
    )
    assert (done.stdout.strip(), done.returncode < 0) == ("24", True)


def test_tiny_loops_can_be_made_to_run_in_chunks():
    """One chunk adds each 1 to the large number, and loses it. Other chunks sum theirs first."""

    def total():
        options = {"strategy": "dense-outer-loop", "vectorize": "none", "threads": 2}
        return snb.kernel("t = x(i)", **options)(x=np.array([1e16, *[1.0] * 63]))

    with sharing_every_loop():
        assert total() > 1e16
    assert total() == 1e16


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "check",
    [
        hard_data.check_long_sum,
        hard_data.check_extreme_product,
        hard_data.check_exact_extremum,
        hard_data.check_selection,
        hard_data.check_conversions,
    ],
)
def test_hard_data(check, seed):
    check(seed)
