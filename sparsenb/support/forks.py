"""The locks that a fork waits for.

Only the forking thread lives on in the child, so a lock that another thread held stays taken there
for ever. Python has one for each module that is being imported, and llvmlite has one for LLVM.
"""

import logging  # noqa: F401
import os
import threading

IMPORTING = threading.RLock()  # held around every import that is put off until first use
USING_LLVM = threading.RLock()

# A fork takes locks in the reverse order of their registration. `IMPORTING` must come first, since
# an import may need the others: `logging`'s to make a logger, and LLVM's to collect an old kernel.
if hasattr(os, "register_at_fork"):
    for _lock in (USING_LLVM, IMPORTING):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
