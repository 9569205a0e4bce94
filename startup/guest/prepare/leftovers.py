"""Removes what a failed step left behind, so that its next try starts as the first one did."""

import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from guest.config import WORKSPACE
from guest.environment.variables import HOME, SCRATCH
from guest.machine.processes import GONE, Family
from guest.util.timing import Deadline


def _mount_points() -> list[Path]:
    rows = [row.split()[4] for row in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    return [Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), row))) for row in rows]


def _remove(path: Path, mounts: list[Path]) -> None:
    """Spares whatever is mounted, which may be a bucket or a shared disk."""
    if path in mounts:
        return
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif any(mount.is_relative_to(path) for mount in mounts):
        for child in path.iterdir():
            _remove(child, mounts)
    else:
        shutil.rmtree(path)


def _usual_places() -> set[Path]:
    """Where setups clone and unpack things. Hidden folders hold caches and settings, which a retry is glad of."""
    folders = [path for top in (WORKSPACE, HOME) for path in top.glob("[!.]*") if path.is_dir()]
    return {*folders, *SCRATCH.iterdir()}


class Leftovers:
    """Made before a step's first try."""

    def __init__(self, root: Path, family: Family) -> None:
        self._root = root
        self._family = family
        self._paths = _usual_places()
        self._sessions = {process.session for process in family.living()}

    def _kill(self) -> bool:
        """True when there was nobody left."""
        started = [process for process in self._family.living() if process.session not in self._sessions]
        for process in started:
            with suppress(*GONE):
                os.kill(process.pid, signal.SIGKILL)
        return not started

    def remove(self) -> None:
        """Empties the root too, since the step may have changed the code."""
        Deadline(5).wait_until(self._kill)
        mounts = _mount_points()
        for path in [*self._root.iterdir(), *(_usual_places() - self._paths)]:
            _remove(path.parent.resolve() / path.name, mounts)
