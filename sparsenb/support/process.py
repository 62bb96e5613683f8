"""What sparsenb must respect in its host process: its forks, and its container's limits."""

import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# A fork waits for these locks. Only the forking thread lives on in the child, so a lock that
# another thread held would stay taken there for ever. Python has one for each module that is being
# imported, and llvmlite has one for LLVM.
IMPORTING = threading.RLock()  # held around every import that is put off until first use
USING_LLVM = threading.RLock()

# A fork takes locks in the reverse order of their registration. `IMPORTING` must come first, since
# an import may need the others: `logging`'s to make a logger, and LLVM's to collect an old kernel.
if hasattr(os, "register_at_fork"):
    for _lock in (USING_LLVM, IMPORTING):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's Linux control groups, and of the groups around them.

    A container limits memory and processor time through these. Version 1 has a tree for each
    controller. Version 2 has one tree, which is listed with no name.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, tree, group = line.split(":", 2)
            if not tree or controller in tree.split(","):
                top = root / "sys/fs/cgroup" / (tree and controller)
                path = PurePosixPath(group.lstrip("/"))
                yield from (top / folder for folder in (path, *path.parents))
