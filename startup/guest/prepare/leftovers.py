"""Removes what a failed step left behind, so that its next try starts as the first one did."""

import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from guest.config import WORKSPACE
from guest.environment.variables import HOME, SCRATCH
from guest.machine.processes import GONE, ProcessTree
from guest.util.timing import Deadline


def _mount_points() -> list[Path]:
    rows = [row.split()[4] for row in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    return [Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), row))) for row in rows]


def _remove(path: Path, mounts: list[Path]) -> None:
    """Removes `path`, but not what is mounted at or below it, which may be a bucket or a shared disk."""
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
    """The folders where a setup usually clones or unpacks things. Hidden ones are caches, which speed up a retry."""
    folders = [path for top in (WORKSPACE, HOME) for path in top.glob("[!.]*") if path.is_dir()]
    return {*folders, *SCRATCH.iterdir()}


class Leftovers:
    """Notes the folders and processes that exist before a step's first try, so that newer ones can be removed."""

    def __init__(self, root: Path, processes: ProcessTree) -> None:
        self._root = root
        self._processes = processes
        self._paths = _usual_places()
        self._sessions = {process.session for process in processes.alive()}

    def _kill(self) -> bool:
        """Kills the processes that the step started. Returns True once there are none."""
        started = [process for process in self._processes.alive() if process.session not in self._sessions]
        for process in started:
            with suppress(*GONE):
                os.kill(process.pid, signal.SIGKILL)
        return not started

    def remove(self) -> None:
        """Kills the step's processes and removes its folders.

        The root is emptied too, since the code may have changed.
        """
        Deadline(5).wait_until(self._kill)
        mounts = _mount_points()
        for path in [*self._root.iterdir(), *(_usual_places() - self._paths)]:
            _remove(path.parent.resolve() / path.name, mounts)
