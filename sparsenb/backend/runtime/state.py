"""The one `Shared` record. Its address is built into the runtime's code."""

import ctypes
import os
import threading

from sparsenb.backend.cpython import immortal_memory, thread_key
from sparsenb.backend.records import Shared

SHARED_ADDRESS = immortal_memory(ctypes.sizeof(Shared))
SHARED = Shared.from_address(SHARED_ADDRESS)
SHARED.main_thread = threading.main_thread().ident
LIMITS_KEY = thread_key()  # for the address of a thread's `Limits`, if it has any
LOG_KEY = thread_key()  # and likewise its `Log`


def _forget_other_threads() -> None:
    """Only the thread that forked lives on in the child, and it becomes the main thread."""
    SHARED.main_thread = threading.get_ident()
    SHARED.prepared = SHARED.workers = SHARED.busy = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
