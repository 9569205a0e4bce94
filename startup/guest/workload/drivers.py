"""Processes that the workload detaches and names in a pid file. Their exit statuses count as its own."""

import signal
import time
from dataclasses import dataclass

from guest.config import LOG_DIR
from guest.machine.processes import Family, Process

# How long after its driver a server may end, and still count as stopped by it: with and without a handler for SIGTERM.
SHUTDOWN_SECONDS = 30
SIGNAL_SECONDS = 0.5


@dataclass
class Driver:
    name: str
    handles_sigterm: bool = False
    ended_at: float | None = None


class Drivers:
    """Made when the command has exited 0."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._began = time.monotonic()
        self.found: dict[int, Driver] = {}

    def any_running(self, living: list[Process]) -> bool:
        """Reads the pid files each time, since one driver may name another."""
        by_pid = {process.pid: process for process in living}
        for path in LOG_DIR.glob("*.pid"):
            words = path.read_bytes()[:32].split() if path.is_file() else []
            if words and words[0].isdigit() and int(words[0]) in (by_pid.keys() | self._family.exits.keys()):
                self.found.setdefault(int(words[0]), Driver(path.name))
        for pid, driver in self.found.items():
            if pid in by_pid:
                driver.handles_sigterm |= by_pid[pid].handles(signal.SIGTERM)
            elif driver.ended_at is None:
                driver.ended_at = time.monotonic()
        return not by_pid.keys().isdisjoint(self.found)

    def failure(self) -> tuple[str, int] | None:
        """The pid file and the status of one that failed. A server that the workload stopped with a signal did not."""
        statuses = {pid: self._family.exits.get(pid, 0) for pid in self.found}
        successes = [self._began, *(self.found[pid].ended_at or 0 for pid, status in statuses.items() if status == 0)]
        for pid, status in statuses.items():
            driver, number = self.found[pid], -status if status < 0 else status - 128
            delays = [(driver.ended_at or 0) - success for success in successes]
            if number in (signal.SIGTERM, signal.SIGINT):
                was_stopped = min(delays) <= (SHUTDOWN_SECONDS if driver.handles_sigterm else SIGNAL_SECONDS)
            else:
                # SIGKILL has other senders too, so it must have come just as a driver ended.
                was_stopped = number == signal.SIGKILL and any(-2 <= delay <= SIGNAL_SECONDS for delay in delays)
            if status != 0 and not was_stopped:
                return driver.name, status
        return None
