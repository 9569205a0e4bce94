"""Measures the use of CPU, disk, network and GPUs, to tell a working workload from an idle one."""

import operator
import os
import subprocess
import time
from functools import cached_property
from pathlib import Path

from guest.machine.gpu_check import ANSWER_SECONDS, QUERY, gpu_problem
from guest.machine.processes import ProcessTree, read_proc

# Rates per second. A sleeping program and the supervisor itself stay below these.
BUSY_CPU_SECONDS = 0.05
BUSY_DISK_BYTES = 4_000
BUSY_NETWORK_BYTES = 50_000
BUSY_GPU_PERCENT = 3
# Higher rates for CPU, disk and network, which real work reaches and a monitoring loop does not.
HARD_WORK = (0.5, 1_000_000, 1_000_000)


class Gpus:
    def __init__(self, expected: int) -> None:
        self._expected = expected
        self.utilization: list[int] | None = None
        self.ever_used = False
        self.busy_at = time.monotonic()

    @cached_property
    def present(self) -> bool:
        """Whether there are GPUs to sample. nvidia-smi is asked too, since Lanes may not know the machine type."""
        return self._expected > 0 or gpu_problem(1) is None

    def sample(self) -> None:
        try:
            lines = subprocess.run(QUERY, capture_output=True, check=True, timeout=ANSWER_SECONDS).stdout.splitlines()
            self.utilization = [int(line) for line in lines] or None
        except (OSError, ValueError, subprocess.SubprocessError):
            # A GPU that cannot be read is not known to be idle.
            self.utilization = None
            raise
        if any(percent >= BUSY_GPU_PERCENT for percent in self.utilization or []):
            self.ever_used = True
            self.busy_at = time.monotonic()

    def idle_seconds(self) -> float | None:
        return None if self.utilization is None else time.monotonic() - self.busy_at


def _network_bytes() -> int:
    rows = [line.replace(":", " ").split() for line in Path("/proc/net/dev").read_text().splitlines()[2:]]
    return sum(int(row[1]) + int(row[9]) for row in rows if row[0] != "lo")


def _io_bytes(pid: int) -> int:
    return sum(int(line.split()[1]) for line in read_proc(pid, "io").splitlines()[:2])


def oom_kills() -> int:
    """How many processes the OOM killer has killed since boot. Only this workload runs on the machine."""
    lines = Path(os.environ.get("LANES_GUEST_OOM_COUNTER") or "/proc/vmstat").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("oom_kill ")), 0)


class Activity:
    def __init__(self, processes: ProcessTree, gpus: Gpus) -> None:
        self._processes = processes
        self._gpus = gpus
        self._sampled_at = self._busy_at = self._worked_at = time.monotonic()
        self._counters = self._read()

    def _read(self) -> tuple[float, int, int]:
        alive = [process for process in self._processes.alive() if process.pid not in self._processes.services]
        return sum(p.cpu_seconds for p in alive), sum(_io_bytes(p.pid) for p in alive), _network_bytes()

    def _sample(self) -> None:
        now = time.monotonic()
        if now - self._sampled_at < 1:
            return
        counters = self._read()
        rates = [abs(new - old) / (now - self._sampled_at) for new, old in zip(counters, self._counters, strict=True)]
        if any(map(operator.gt, rates, (BUSY_CPU_SECONDS, BUSY_DISK_BYTES, BUSY_NETWORK_BYTES))):
            self._busy_at = now
        if any(map(operator.gt, rates, HARD_WORK)):
            self._worked_at = now
        self._counters, self._sampled_at = counters, now

    def _since(self, moment: float) -> float:
        return self._sampled_at - max(moment, self._gpus.busy_at if self._gpus.ever_used else 0)

    def idle_seconds(self) -> float:
        """How long CPU, disk, network and GPUs have all been quiet. Call it often; it samples once a second."""
        self._sample()
        return self._since(self._busy_at)

    def light_use_seconds(self) -> float:
        """For how long CPU, disk and network have stayed below the rates of real work, and the GPUs have been idle."""
        self._sample()
        return self._since(self._worked_at)
