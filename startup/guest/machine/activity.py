"""Tells a workload that is doing something from one that only exists."""

import operator
import os
import subprocess
import time
from functools import cached_property
from pathlib import Path

from guest.machine.gpu_check import ANSWER_SECONDS, QUERY, gpu_trouble
from guest.machine.processes import Family, read_proc

# Per second. Below these lies the background noise of a sleeping program and of the supervisor.
BUSY_CPU_SECONDS = 0.05
BUSY_DISK_BYTES = 4_000
BUSY_NETWORK_BYTES = 50_000
BUSY_GPU_PERCENT = 3
# CPU, disk and network again, at rates that real work reaches and a monitoring loop does not.
HARD_WORK = (0.5, 1_000_000, 1_000_000)


class Gpus:
    def __init__(self, expected: int) -> None:
        self._expected = expected
        self.utilization: list[int] | None = None
        self.ever_used = False
        self.busy_at = time.monotonic()

    @cached_property
    def present(self) -> bool:
        """A machine type that Lanes does not know may have GPUs too. On CPU machines nvidia-smi exists, but fails."""
        return self._expected > 0 or gpu_trouble(1) is None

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
    """The machine is ours alone, so its own counter covers every cgroup."""
    lines = Path(os.environ.get("LANES_GUEST_OOM_COUNTER") or "/proc/vmstat").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("oom_kill ")), 0)


class Activity:
    def __init__(self, family: Family, gpus: Gpus) -> None:
        self._family = family
        self._gpus = gpus
        self._sampled_at = self._busy_at = self._worked_at = time.monotonic()
        self._counters = self._read()

    def _read(self) -> tuple[float, int, int]:
        living = [process for process in self._family.living() if process.pid not in self._family.services]
        return sum(p.cpu_seconds for p in living), sum(_io_bytes(p.pid) for p in living), _network_bytes()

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

    def light_seconds(self) -> float:
        """How long none of them has been in hard use."""
        self._sample()
        return self._since(self._worked_at)
