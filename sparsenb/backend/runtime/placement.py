"""Has a sleeping worker wake on another processor than its caller's.

Linux tends to put a woken thread beside its waker if no processor is idle, and none is after a call
into a BLAS, whose threads go on spinning. Caller and worker would then take turns. So the caller's
processor is taken from the worker's affinity, and the worker puts it back as soon as it wakes.
"""

import sys

from sparsenb.backend.records import AFFINITY_BYTES
from sparsenb.backend.runtime.words import View, WordBuilder

_HAS_AFFINITY = sys.platform == "linux"


def steer_away(code: WordBuilder, mailbox: View) -> None:
    """Keeps a worker off this thread's processor. Linux refuses if that would leave it none."""
    if not _HAS_AFFINITY:
        return
    saved, narrowed = mailbox.address_of("affinity"), mailbox.address_of("narrowed")
    here = code.call("sched_getcpu")
    is_saved = code.call("sched_getaffinity", mailbox.thread, AFFINITY_BYTES, saved) == 0
    with code.if_(is_saved & (here >= 0) & (here < 8 * AFFINITY_BYTES)):
        code.copy(narrowed, saved, AFFINITY_BYTES)
        place, bit = narrowed + here // 64 * 8, code.word(1) << here % 64
        with code.if_((code.load(place) & bit) != 0):
            code.store(place, code.load(place) - bit)
            status = code.call("sched_setaffinity", mailbox.thread, AFFINITY_BYTES, narrowed)
            mailbox.is_steered = code.select(status == 0, 1, 0)


def restore_affinity(code: WordBuilder, mailbox: View) -> None:
    """Gives the worker that runs this the processors that it had before `steer_away`."""
    if _HAS_AFFINITY:
        with code.if_(mailbox.is_steered != 0):
            mailbox.is_steered = 0
            code.call("sched_setaffinity", 0, AFFINITY_BYTES, mailbox.address_of("affinity"))
