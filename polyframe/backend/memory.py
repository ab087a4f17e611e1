"""Refusing work that would not fit in memory, before it starts."""

from collections.abc import Iterator
from pathlib import Path

from polyframe.backend.core import Core
from polyframe.errors import InputError

_NEGLIGIBLE = 2**26
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def require_memory(backend: Core, needed: float, work: str, advice: str) -> None:
    """Raise unless so many bytes are free."""
    if needed > _NEGLIGIBLE and needed > (free := backend.free_memory()):
        raise InputError(
            f"{work} needs {needed / 1e9:,.1f} GB, and {backend} has {free / 1e9:,.1f} GB free; "
            f"{advice}"
        )


def free_on_host() -> int:
    """The machine's available bytes, within the limits of this process and of its container."""
    import psutil

    amounts = [psutil.virtual_memory().available]
    if psutil.LINUX:
        amounts += _left_in_groups()
        if (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            amounts.append(limit - psutil.Process().memory_info().vms)
    return int(min(amounts))


def _left_in_groups() -> Iterator[int]:
    """Past a control group's limit, the process is killed with no error. Cached files give way."""
    own = Path(_MEMBERSHIP.read_text().partition("0::/")[2].strip() if _MEMBERSHIP.exists() else "")
    for group in (_GROUPS / path for path in (own, *own.parents)):
        limit = group / "memory.max"
        if limit.exists() and (size := limit.read_text().strip()) != "max":
            used = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            yield int(size) - int(used["anon"])
