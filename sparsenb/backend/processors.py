"""How many threads a call uses when the user does not say."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from sparsenb.support.process import control_groups


def processors() -> int:
    """The number of processors that this process may run on."""
    return os.process_cpu_count() or 1


def default_threads() -> int:
    """The default number of threads: the processors, `OMP_NUM_THREADS` or a container's quota.

    The least of the three holds.
    """
    return _limited(processors(), os.environ.get("OMP_NUM_THREADS", ""))


@lru_cache(maxsize=8)
def _limited(count: int, setting: str) -> int:
    """Limits `count` by OpenMP's setting and by the container's quota.

    The setting has a number for each level of nesting. Like OpenMP, this ignores junk.
    """
    with suppress(ValueError):
        if (outermost := int(setting.partition(",")[0])) > 0:
            count = min(count, outermost)
    return min([count, *_own_quotas()])


@cache
def _own_quotas() -> list[int]:
    return list(container_quotas(Path("/")))


def container_quotas(root: Path) -> Iterator[int]:
    """How many processors' time each control group around this process grants, rounded up."""
    for group in control_groups("cpu", root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version's files, or a quota of "max"
                text = " ".join((group / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)
