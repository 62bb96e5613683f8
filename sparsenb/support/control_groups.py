"""Linux's control groups, through which a container limits memory and processor time."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's groups, and of the groups around them, whose limits also hold.

    Version 1 has a tree for each controller. Version 2 has one tree, which is listed with no name.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, tree, group = line.split(":", 2)
            if not tree or controller in tree.split(","):
                top = root / "sys/fs/cgroup" / (tree and controller)
                path = PurePosixPath(group.lstrip("/"))
                yield from (top / folder for folder in (path, *path.parents))
