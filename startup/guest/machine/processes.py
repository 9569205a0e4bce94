"""Starts the user's processes, and finds all of them, however they detach."""

import ctypes
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
PF_FORKNOEXEC = 0x40
# Undoes the supervisor's protection from the OOM killer, which children inherit.
UNPROTECT = 'echo 0 2>/dev/null >/proc/self/oom_score_adj; exec "$@"'
# What reading /proc raises for a process that has just ended, or that is another user's.
GONE = (FileNotFoundError, ProcessLookupError, PermissionError)

# By device and inode: the processes that have the file open for writing.
OpenFiles = dict[tuple[int, int], set[int]]


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    session: int
    zombie: bool
    cpu_seconds: float
    name: str
    # It has started no program of its own since it was forked.
    is_fork: bool
    ignored_signals: int
    handled_signals: int

    def ignores(self, number: int) -> bool:
        return bool(self.ignored_signals >> (number - 1) & 1)

    def handles(self, number: int) -> bool:
        return bool(self.handled_signals >> (number - 1) & 1)


def read_proc(pid: int, name: str) -> bytes:
    with suppress(*GONE):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


def find(pid: int) -> Process | None:
    head, _, rest = read_proc(pid, "stat").rpartition(b")")
    fields = rest.split()
    if not fields:
        return None
    ticks = sum(int(field) for field in fields[11:15])
    return Process(
        pid,
        int(fields[1]),
        int(fields[3]),
        fields[0] == b"Z",
        ticks / os.sysconf("SC_CLK_TCK"),
        name=head.partition(b"(")[2].decode(errors="replace"),
        is_fork=bool(int(fields[6]) & PF_FORKNOEXEC),
        ignored_signals=int(fields[30]),
        handled_signals=int(fields[31]),
    )


def in_other_sessions() -> list[Process]:
    """Every process outside the supervisor's session, except kernel threads, whose session is 0.

    A large machine has thousands of kernel threads, and reading their status would take too long during a preemption.
    """
    skipped, found = (0, os.getsid(0)), []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(*GONE):
            if os.getsid(pid) not in skipped and (process := find(pid)):
                found.append(process)
    return found


class ProcessTree:
    """Every process that setup and the workload start. Orphans become the supervisor's children, so none escapes."""

    def __init__(self, attempt_id: str, by_environment: bool) -> None:
        # A container's processes, and those that an earlier supervisor started, are not our descendants. They are
        # recognised by this variable in their environment.
        self._mark = f"EPS_ATTEMPT_ID={attempt_id}".encode() if by_environment else None
        self._started: dict[int, subprocess.Popen[bytes]] = {}
        # Exit statuses of detached processes, negative for a signal.
        self.exits: dict[int, int] = {}
        # Processes that setup left running, such as a server. They are stopped at the end, but never waited for.
        self.services: set[int] = set()
        # The Docker client is spared SIGTERM, so that it still brings back the workload's exit status.
        self.docker_client: int | None = None
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def start(self, argv: list[str], folder: Path, env: dict[str, str], pipe: Path) -> subprocess.Popen[bytes]:
        with pipe.open("wb") as output:
            child = subprocess.Popen(
                ["/bin/sh", "-c", UNPROTECT, "sh", *argv],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._started[child.pid] = child
        return child

    def alive(self) -> list[Process]:
        me, candidates = os.getpid(), in_other_sessions()
        members = [p for p in candidates if p.parent == me or self._marked(p.pid)]
        for member in members:
            members += [p for p in candidates if p.parent == member.pid and p not in members]
        for member in members:
            if member.zombie and member.parent == me:
                self._reap(member.pid)
        # A process whose first thread has ended shows as a zombie while its other threads run on.
        return [
            p
            for p in members
            if not p.zombie or b"Threads:\t1\n" not in (read_proc(p.pid, "status") or b"Threads:\t1\n")
        ]

    def _marked(self, pid: int) -> bool:
        return self._mark is not None and self._mark in read_proc(pid, "environ").split(b"\0")

    def _reap(self, pid: int) -> None:
        if pid in self._started:
            self._started[pid].poll()
            return
        # Another thread may have reaped it since.
        with suppress(ChildProcessError):
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                self.exits[pid] = os.waitstatus_to_exitcode(status)

    def exit_status(self, pid: int) -> int | None:
        """Known only for a process that was our child when it ended."""
        return self._started[pid].poll() if pid in self._started else self.exits.get(pid)

    def without_services(self) -> list[Process]:
        alive = self.alive()
        sessions = {process.session for process in alive if process.pid in self.services}
        return [process for process in alive if process.session not in sessions]

    def files_being_written(self) -> OpenFiles:
        """The files that these processes have open for writing. They go by inode, since a container's paths differ."""
        files: OpenFiles = {}
        for process in self.alive():
            with suppress(*GONE):
                for link in Path(f"/proc/{process.pid}/fd").iterdir():
                    # The link's own permission bits show how the file was opened.
                    with suppress(*GONE):
                        if link.lstat().st_mode & 0o200:
                            found = link.stat()
                            files.setdefault((found.st_dev, found.st_ino), set()).add(process.pid)
        return files
