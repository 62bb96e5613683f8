"""What the figures were measured on."""

import importlib.metadata
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from tests.benchmarks.timing import fastest

PACKAGES = [
    "sparsenb", "llvmlite", "numpy", "scipy", "mkl", "suitesparse-graphblas", "torch", "numba",
]  # fmt: skip
VECTORS = {
    ("x86_64", 512): "AVX-512", ("x86_64", 256): "AVX2", ("x86_64", 128): "SSE2",
    ("aarch64", 128): "NEON",
}  # fmt: skip
STREAM_BYTES = 512 * 2**20


def describe():
    import llvmlite.binding as llvm
    import threadpoolctl

    from sparsenb.backend.processors import default_threads
    from sparsenb.backend.target import current_target

    installed = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    return {
        "processor": llvm.get_host_cpu_name(),
        "vectors": VECTORS[current_target().architecture, current_target().vector_bits],
        "commit": commit(),
        "threads": default_threads(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": {name: installed[name] for name in PACKAGES if name in installed},
        "blas": [pool.get("architecture") for pool in threadpoolctl.threadpool_info()],
        "load": psutil.getloadavg()[0],
        "bandwidth": bandwidth(default_threads()),
    }


def commit():
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    found = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    return found.stdout.strip() or "unknown"


def bandwidth(threads):
    """Bytes a second that all threads together read from memory, two streams each."""
    parts = np.ones((threads, 2, STREAM_BYTES // (16 * threads)))
    with ThreadPoolExecutor(threads) as pool:
        seconds = fastest(lambda: list(pool.map(lambda part: np.dot(*part), parts)), 0.2)
    return parts.nbytes / seconds
