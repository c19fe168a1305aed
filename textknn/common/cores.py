"""How many CPU cores and how much memory this process can really use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_ROOT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _cgroups(membership: Path) -> set[Path]:
    """The process's control group, and each group above it."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    return groups


def _cgroup_quotas(root: Path, membership: Path) -> Iterator[float]:
    """The CPU quotas of the control groups, in cores."""
    for group in _cgroups(membership):
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in [root / group / "cpu.max"], version_1:
            with contextlib.suppress(OSError, ValueError):  # No quota is written as "max" or -1.
                quota, period = map(int, " ".join(map(Path.read_text, files)).split())
                if quota > 0:
                    yield quota / period


def usable_cores(root: Path = _ROOT, membership: Path = _MEMBERSHIP) -> int:
    """The cores that the process may run on, or fewer if a container's CPU quota says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min([cores or 1, *_cgroup_quotas(root, membership)]))


def usable_memory(root: Path = _ROOT, membership: Path = _MEMBERSHIP) -> int:
    """The bytes that the machine has free, or fewer if a container's limit says so."""
    import psutil  # Most commands never need it.

    limits = [psutil.virtual_memory().available]
    for group in _cgroups(membership):
        for file in root / group / "memory.max", root / "memory" / group / "memory.limit_in_bytes":
            with contextlib.suppress(OSError, ValueError):  # No limit is written as "max".
                limits.append(int(file.read_text()))
    return min(limits)
