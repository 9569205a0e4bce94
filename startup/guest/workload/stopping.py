"""Stops the workload in an order that lets it save: first the trainers, and then their wrappers and helpers."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from guest.checkpoints.rules import Writers
from guest.checkpoints.sync import SETTLE_AT_STOP, CheckpointSync
from guest.machine.processes import GONE, Process, ProcessTree
from guest.util.console import say
from guest.util.timing import Deadline, EarlierDeadline
from guest.workload import tracing
from guest.workload.trainers import ProcessRole, ancestors, foreground_commands, role_of, trainers, trapping_shells

# A handler that has saved may exit as a shell reports SIGTERM, or raise the signal again.
GOOD_STATUSES = (0, 128 + signal.SIGTERM, -signal.SIGTERM)
UNKNOWN_STATUS = 1
# This much of the grace period is reserved for the processes that get SIGTERM last.
LAST_SECONDS = 1
READER_SECONDS = 0.5
SCAN_SECONDS = 0.25


def _signal(targets: Sequence[ProcessRole | Process], number: int) -> None:
    for process in targets:
        with suppress(*GONE):
            os.kill(process.pid, number)


class Stop:
    def __init__(self, processes: ProcessTree, grace: Deadline, checkpoints: CheckpointSync | None = None) -> None:
        self._processes = processes
        self._grace = grace
        self._saving = EarlierDeadline(grace, min(LAST_SECONDS, grace.left() / 4))
        self._checkpoints = checkpoints
        self._signalled_at = self._failed_at = float("inf")
        self._scanned_at = 0.0
        # The exit statuses of the processes that got SIGTERM first, or None while they run.
        self._statuses: dict[int, int | None] = {}
        self._traced: set[int] = set()
        self._release_at_once: set[int] = set()

    def _roles(self, targets: list[Process]) -> list[ProcessRole]:
        return [role_of(process) for process in targets if process.pid != self._processes.docker_client]

    def interrupt(self) -> None:
        """Stops a workload that is still running, and gives its trainers time to save."""
        if self._checkpoints:
            self._checkpoints.prepare_for_stop()
        roles = self._roles(self._processes.without_services())
        if first := trainers(roles):
            self._signal_first(first, [], roles)
        else:
            self._let_save_end()
            roles = self._roles(self._processes.without_services())
            if first := trapping_shells(roles):
                self._signal_first(first, foreground_commands(first, roles), roles)
        has_stopped = bool(first) and all(status in GOOD_STATUSES for status in self._statuses.values())
        if has_stopped and (checkpoints := self._checkpoints):
            # A trainer may leave the writing to another process.
            self._saving.wait_until(lambda: not checkpoints.is_being_written(), SCAN_SECONDS)
        self.terminate_all(Writers.STOPPED if has_stopped else Writers.FAILED, min(self._failed_at, time.time()))

    def _let_save_end(self) -> None:
        """Waits for a save that is under way to end, because a trainer without a handler dies at once of SIGTERM."""
        timeout = max(SETTLE_AT_STOP + 0.5, self._grace.left() / 4)
        if checkpoints := self._checkpoints:
            self._saving.wait_until(lambda: checkpoints.scan() > timeout, SCAN_SECONDS)

    def _signal_first(self, first: list[ProcessRole], others: list[ProcessRole], roles: list[ProcessRole]) -> None:
        names = ", ".join(f"{role.name} ({role.pid})" for role in first[:16])
        say(f"SIGTERM goes first to {names}, with {self._saving.left():.0f} s to save")
        # While a trainer is traced, its parent does not see it exit. So torchrun kills no rank that is still saving,
        # and a script does not go on to its next command.
        self._traced = {role.pid for role in first if role.parent != os.getpid() and tracing.trace(role.pid)}
        # A trainer that started others waits for them, so it has to see them exit.
        by_pid = {role.pid: role for role in roles}
        self._release_at_once = {role.pid for role in first if not set(first).isdisjoint(ancestors(role, by_pid))}
        self._statuses = dict.fromkeys(role.pid for role in first)
        self._signalled_at = time.time()
        _signal(first + others, signal.SIGTERM)
        self._saving.wait_until(self._have_first_ended, step=0.01)

    def _have_first_ended(self) -> bool:
        self._poll_traced(self._release_at_once)
        if time.monotonic() - self._scanned_at >= SCAN_SECONDS:
            alive = {process.pid for process in self._processes.alive()}
            for pid in self._statuses.keys() - self._traced - alive:
                if self._statuses[pid] is None:
                    status = self._processes.exit_status(pid)
                    self._statuses[pid] = UNKNOWN_STATUS if status is None else status
            # Once one has failed, a pause in the writing no longer suggests that the save has ended.
            if self._checkpoints and None in self._statuses.values() and self._failed_at > time.time():
                self._checkpoints.scan(self._signalled_at)
            self._scanned_at = time.monotonic()
        if any(status not in (None, *GOOD_STATUSES) for status in self._statuses.values()):
            self._failed_at = min(self._failed_at, time.time())
        return None not in self._statuses.values()

    def _poll_traced(self, release: set[int]) -> None:
        for pid in list(self._traced):
            try:
                self._statuses[pid] = tracing.exit_status(pid)
                if self._statuses[pid] is not None and pid in release:
                    self._traced.discard(pid)
                    tracing.release(pid)
            except ChildProcessError:
                # Its parent has died, so it became our child, and has been reaped as one.
                self._traced.discard(pid)

    def _remaining(self) -> list[Process]:
        self._poll_traced(self._traced)
        return self._processes.alive()

    def _kill(self) -> bool:
        left = self._remaining()
        _signal(left, signal.SIGKILL)
        return not left

    def terminate_all(self, writers: Writers, ended_at: float) -> None:
        """Ends every process that still runs, and then decides for the last time which checkpoints are finished."""
        roles = self._roles(self._processes.alive())
        cut_off = self._processes.files_being_written() if self._checkpoints else {}
        _signal([role for role in roles if not role.reads_pipe and role.pid not in self._statuses], signal.SIGTERM)
        # A reader such as `tee` ends by itself, once it has passed on all that its writer wrote.
        self._saving.wait_until(lambda: all(role.reads_pipe for role in self._roles(self._remaining())))
        if not Deadline(READER_SECONDS, self._saving).wait_until(lambda: not self._remaining()):
            _signal([role for role in self._roles(self._remaining()) if role.reads_pipe], signal.SIGTERM)
        if not self._grace.wait_until(lambda: not self._remaining(), step=0.05):
            cut_off |= self._processes.files_being_written()
            Deadline(3).wait_until(self._kill, step=0.05)
        if self._checkpoints:
            self._checkpoints.final_scan(writers, ended_at, self._signalled_at, cut_off)
