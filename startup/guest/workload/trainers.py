"""Picks the processes that get SIGTERM first: those that have a handler for it, and might save.

The rest would die of it, or pass it on to a whole process group, and so break the save.
"""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass

from guest.machine.processes import GONE, Process, read_proc

SHELLS = {"bash", "sh", "dash", "zsh", "ksh"}
# These have a handler only to pass the signal on, or to end.
WRAPPERS = {"uv", "uvx", "timeout", "make", "pixi", "conda", "mamba", "micromamba", "sudo", "tini", "script", "docker"}
HELPERS = {"pt_data_worker", "wandb-core", "wandb-service", "gpu_stats", "nvidia-smi", "tensorboard"}
FIRST_RANK = {b"LOCAL_RANK=0", b"OMPI_COMM_WORLD_LOCAL_RANK=0"}


@dataclass(frozen=True)
class ProcessRole:
    """The facts about a process that decide when it gets SIGTERM."""

    pid: int
    parent: int
    name: str
    is_shell: bool = False
    handles_sigterm: bool = False
    # It was forked, and runs its parent's program with its parent's handlers, as a pool's workers do.
    is_fork: bool = False
    # It was started as the first rank of a distributed job, by a launcher such as torchrun.
    is_first_rank: bool = False
    # A shell starts its background jobs with SIGQUIT ignored.
    in_background: bool = False
    reads_pipe: bool = False


def _link(pid: int, name: str) -> str:
    with suppress(*GONE):
        return os.readlink(f"/proc/{pid}/{name}")
    return ""


def role_of(process: Process) -> ProcessRole:
    pid = process.pid
    return ProcessRole(
        pid,
        process.parent,
        process.name,
        # A script's process has the script's name.
        is_shell=os.path.basename(_link(pid, "exe")) in SHELLS,
        handles_sigterm=process.handles(signal.SIGTERM),
        is_fork=process.is_fork,
        is_first_rank=not FIRST_RANK.isdisjoint(read_proc(pid, "environ").split(b"\0")),
        in_background=process.ignores(signal.SIGQUIT),
        reads_pipe=_link(pid, "fd/0").startswith("pipe:"),
    )


def ancestors(role: ProcessRole, by_pid: dict[int, ProcessRole]) -> list[ProcessRole]:
    parent = by_pid.get(role.parent)
    return [parent, *ancestors(parent, by_pid)] if parent else []


def trainers(roles: list[ProcessRole]) -> list[ProcessRole]:
    """The processes that may save on SIGTERM: those with a handler, except launchers, wrappers, helpers and workers."""
    by_pid = {role.pid: role for role in roles}
    launchers = {
        above for role in roles if role.is_first_rank for above in ancestors(role, by_pid) if not above.is_first_rank
    }

    def may_save(role: ProcessRole) -> bool:
        parent = by_pid.get(role.parent)
        is_worker = role.is_fork and parent is not None and parent.handles_sigterm
        return role.handles_sigterm and not (is_worker or role in launchers or role.name in WRAPPERS | HELPERS)

    return [role for role in roles if not role.is_shell and may_save(role)]


def trapping_shells(roles: list[ProcessRole]) -> list[ProcessRole]:
    return [role for role in roles if role.is_shell and role.handles_sigterm]


def foreground_commands(shells: list[ProcessRole], roles: list[ProcessRole]) -> list[ProcessRole]:
    """The commands that these shells are waiting for. A shell runs its trap only once they have ended."""
    pids = {shell.pid for shell in shells}
    return [
        role
        for role in roles
        if role.parent in pids and role.pid not in pids and not (role.in_background or role.reads_pipe)
    ]
