"""The machine's or container's memory: how much the gateway may use, and giving it back."""

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# By a hierarchy's controllers: its folder and its limit. Version 2 names none.
_CGROUP_LIMITS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def memory_size(root: Path = Path("/")) -> float:
    """In bytes; infinite where the system does not tell."""
    if sys.platform == "win32":
        return math.inf
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):  # only Linux has cgroups
        for path in _limit_files(root):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                sizes.append(int(path.read_bytes()))
    return min(sizes)


def return_free_memory() -> None:
    """Has glibc give the system the pages that it keeps for reuse."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _limit_files(root: Path) -> Iterator[Path]:
    """A group's ancestors limit it too, and a container sees its own group as the top one."""
    for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
        _, controllers, name = line.split(":", 2)
        for controller in _CGROUP_LIMITS.keys() & controllers.split(","):
            folder, file = _CGROUP_LIMITS[controller]
            group = PurePosixPath(name.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / folder / level / file
