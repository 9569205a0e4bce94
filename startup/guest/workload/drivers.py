"""Processes that the workload detaches and names in a pid file. Their exit statuses count as its own."""

import signal
import time
from dataclasses import dataclass

from guest.config import LOG_DIR
from guest.machine.processes import Process, ProcessTree

# A driver often stops a server as it ends. A process that dies of SIGTERM within this many seconds of a driver's
# success is not a failure. The first limit applies if it has a handler for the signal, and the second if not.
SHUTDOWN_SECONDS = 30
SIGNAL_SECONDS = 0.5


@dataclass
class Driver:
    name: str
    handles_sigterm: bool = False
    ended_at: float | None = None


class Drivers:
    """Follows the processes named in pid files, from the moment that the command has exited 0."""

    def __init__(self, processes: ProcessTree) -> None:
        self._processes = processes
        self._began = time.monotonic()
        self.found: dict[int, Driver] = {}

    def any_running(self, alive: list[Process]) -> bool:
        """Whether a driver is still running. The pid files are read each time, since one driver may start another."""
        by_pid = {process.pid: process for process in alive}
        for path in LOG_DIR.glob("*.pid"):
            words = path.read_bytes()[:32].split() if path.is_file() else []
            if words and words[0].isdigit() and int(words[0]) in (by_pid.keys() | self._processes.exits.keys()):
                self.found.setdefault(int(words[0]), Driver(path.name))
        for pid, driver in self.found.items():
            if pid in by_pid:
                driver.handles_sigterm |= by_pid[pid].handles(signal.SIGTERM)
            elif driver.ended_at is None:
                driver.ended_at = time.monotonic()
        return not by_pid.keys().isdisjoint(self.found)

    def failure(self) -> tuple[str, int] | None:
        """The pid file and exit status of a driver that failed.

        A server that the workload itself stopped does not count.
        """
        statuses = {pid: self._processes.exits.get(pid, 0) for pid in self.found}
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
