"""How many CPU cores this process can really use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def _cgroup_quotas(root: Path, membership: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of the process's control group and of each group above it."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in [root / group / "cpu.max"], version_1:
            with contextlib.suppress(OSError, ValueError):  # No quota is written as "max" or -1.
                quota, period = map(int, " ".join(map(Path.read_text, files)).split())
                if quota > 0:
                    yield quota / period


def usable_cores(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The cores that the process may run on, or fewer if a container's CPU quota says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min([cores or 1, *_cgroup_quotas(root, membership)]))
