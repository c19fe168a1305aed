"""Which CPU the kernels are compiled for, and which other CPUs' machine code it can run."""

import platform

from llvmlite import binding
from numba import config

_X86_V3 = "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2,+xsave"
_X86_V4 = f"{_X86_V3},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"

# LLVM's names for whole families of CPUs, each with the features that all its members have. The
# best comes first. `textknn compile` compiles for these, so that its work holds on another machine.
FAMILIES = (
    {"x86-64-v4": _X86_V4, "x86-64-v3": _X86_V3}
    if platform.machine().lower() in ("x86_64", "amd64")
    else {"generic": ""}
)


def _features() -> str:
    """The features that numba compiles for: the machine's own, unless its settings name others."""
    chosen = getattr(config, "CPU_FEATURES", None)
    return binding.get_host_cpu_features().flatten() if chosen is None else chosen


FEATURES = set(_features().split(","))


def own_family() -> tuple[str, str] | None:
    """The name and features of the best family that this CPU belongs to."""
    for name, features in FAMILIES.items():
        if not features or FEATURES.issuperset(features.split(",")):
            return name, features
    return None
