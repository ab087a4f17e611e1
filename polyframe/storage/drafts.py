"""Replacing a file in one step, and clearing up after writers that were killed."""

import os
import platform
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".polyframe-draft-"
_ABANDONED = 3600
"""Seconds. A process on another machine cannot be asked whether it lives, so its draft ages out."""


@contextmanager
def drafted(target: Path) -> Iterator[Path]:
    """A path to write, which then replaces `target` and keeps its permissions.

    It lies in a folder of its own, which also catches the writing library's temporary files.
    """
    _remove_abandoned(target.parent)
    prefix = f"{_PREFIX}{_machine()}-{os.getpid()}-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file)
        draft.chmod(mode)
        draft.replace(target)


def _machine() -> str:
    return str(zlib.crc32(platform.node().encode()))


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*-*-*"):
        with suppress(OSError, ValueError):  # its writer may have just finished
            if _is_abandoned(folder):
                shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    import psutil

    machine, process, _ = folder.name.removeprefix(_PREFIX).split("-", 2)
    if machine == _machine() and not psutil.pid_exists(int(process)):
        return True
    return time.time() - folder.stat().st_mtime > _ABANDONED
