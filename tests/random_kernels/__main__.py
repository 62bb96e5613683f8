"""Checks the cases of a range of seeds: `python -m tests.random_kernels FIRST COUNT [--guarded]`.

It goes on after a failure, and shows each seed before it runs, so that a crash can be found again.
"""

import argparse
import faulthandler
import gc
import sys
import traceback

from sparsenb.backend import jit
from tests.random_kernels import generator
from tests.random_kernels.checks import check
from tests.random_kernels.generator import draw_case
from tests.random_kernels.guard_pages import check_guarded

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("count", type=int)
parser.add_argument("--guarded", action="store_true", help="use guard pages, and corrupt operands")
parser.add_argument("--hasty", action="store_true", help="have LLVM spend less on machine code")
parser.add_argument("--indexed", action="store_true", help="give every case gathers and scatters")
arguments = parser.parse_args()
if arguments.indexed:
    generator.INDEXED = 1
if arguments.hasty:
    jit.KERNEL_EFFORT = 0

faulthandler.enable()
gc.set_threshold(100_000)  # the kernel cache holds millions of objects, which are slow to search
failed = []
for seed in range(arguments.first, arguments.first + arguments.count):
    print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
    case = draw_case(seed)
    try:
        (check_guarded if arguments.guarded else check)(case)
    except Exception:
        failed.append(seed)
        print(f"=== {case!r}\n{traceback.format_exc(limit=-3)}", flush=True)
print(f"{len(failed)} of {arguments.count} cases failed: {failed}")
sys.exit(bool(failed))
