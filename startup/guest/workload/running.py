"""Runs the workload, and decides how it ended."""

import signal
import time

from guest.config import LOG_PIPE, Config
from guest.contract.reports import Reason
from guest.environment import container, shell
from guest.environment.shell import SHELL
from guest.evidence.collect import unmatched_outputs
from guest.machine.activity import Activity, oom_kills
from guest.machine.disk import disk_is_full
from guest.machine.journal import Ending
from guest.machine.processes import ProcessTree
from guest.machine.stop_monitor import Interrupted, StopMonitor
from guest.peers.lost_peer import has_only_lost_peer
from guest.reporting.capture import Capture
from guest.reporting.logs import excerpt
from guest.reporting.reporter import Reporter
from guest.util.content import json_bytes, opened
from guest.workload.drivers import Drivers
from guest.workload.pushing import LONGEST_SECONDS, push_commits
from guest.workload.unpushed import save_unpushed_commits

# How long processes that the command left behind, with no pid file, may be idle before they are stopped.
LEFTOVER_IDLE = 5
OOM_EXIT = 137
UNPUSHED_EXIT = 86
ERROR_TAIL_BYTES = 128 << 10


def signal_name(status: int) -> str | None:
    """A shell reports its child's death by signal N as 128 + N."""
    number = -status if status < 0 else status - 128
    return signal.Signals(number).name if 0 < number < 32 else None


class Workload:
    def __init__(
        self,
        config: Config,
        env: dict[str, str],
        processes: ProcessTree,
        monitor: StopMonitor,
        reporter: Reporter,
        output: Capture,
    ) -> None:
        self._output = output
        self._config = config
        self._env = env
        self._processes = processes
        self._monitor = monitor
        self._reporter = reporter
        self._oom_kills = oom_kills()
        self._checked_at = 0.0
        self._activity = Activity(processes, reporter.gpus)
        self._started_at = time.time()
        reporter.gpus.busy_at = time.monotonic()
        argv = container.inside(config, [*SHELL, config.command], env, LOG_PIPE)
        self.child = processes.start(argv, config.root, env, LOG_PIPE)
        if config.container:
            processes.docker_client = self.child.pid

    def wait(self) -> Ending:
        """Returns when the workload is over. Raises Interrupted when it has to be stopped."""
        while (status := self.child.poll()) is None:
            self._tick()
        if status != 0:
            return self._failure(status, "workload_failed", "The command")
        drivers = Drivers(self._processes)
        while drivers.any_running(self._processes.without_services()):
            self._tick()
        if failure := drivers.failure():
            return self._failure(failure[1], "detached_driver_failed", f"The process in {failure[0]}")
        had_leftovers = bool(self._processes.without_services())
        exited_at = time.monotonic()
        while self._processes.without_services() and self._leftovers_may_matter(time.monotonic() - exited_at):
            self._tick()
        if idle := self._processes.without_services():
            note = f"The command exited 0, and {len(idle)} processes that it left behind, doing little, were stopped."
            return self._success("leftovers_stopped", note)
        if drivers.found or had_leftovers:
            return self._success("detached_driver", "The command exited 0, and what it had detached ran to its end.")
        return self._success("completed", "The workload exited 0.")

    def _tick(self) -> None:
        self._monitor.check()
        time.sleep(0.05)
        if time.monotonic() - self._checked_at >= 0.5:
            self._checked_at = time.monotonic()
            self._reporter.log.scan()
            self._stop_if_idle()

    def _stop_if_idle(self) -> None:
        config, reporter = self._config, self._reporter
        quiet_log = time.time() - (reporter.log.modified_at() or self._started_at)
        idle = min(quiet_log, self._activity.idle_seconds())
        if config.keepalive.exists():
            return
        if idle >= config.linger and (reporter.log.progress == "done" or reporter.sentinels.blocking_gate()):
            note = f"The workload had finished, but sat idle for {config.linger:g} s without exiting, and was stopped."
            raise Interrupted(self._success("lingered", note, exit_code=None))
        idle_gpus = reporter.gpus.idle_seconds()
        if config.idle_gpu and idle_gpus is not None and idle_gpus >= config.idle_gpu:  # noqa: SIM102
            if config.idle_gpu_strict or (reporter.gpus.ever_used and quiet_log >= config.idle_gpu):
                note = f"The GPUs sat unused for {config.idle_gpu:g} s. See --idle-gpu-limit."
                raise Interrupted(Ending("failed", "idle_gpu", note))

    def _leftovers_may_matter(self, waited: float) -> bool:
        """Whether to go on waiting for processes that the command left behind.

        The wait ends when they are idle, or have done only light work for --linger. A forgotten monitoring loop is
        never quite idle, and must not keep the machine until its run limit.
        """
        linger = self._config.linger
        is_idle = self._activity.idle_seconds() >= min(LEFTOVER_IDLE, linger)
        return self._config.keepalive.exists() or not (
            is_idle or min(waited, self._activity.light_use_seconds()) >= linger
        )

    def _machine_fault(self, exit_code: int | None) -> Ending | None:
        """The ending for a machine that ran out of memory or disk, which overrides the command's own exit status."""
        if oom_kills() > self._oom_kills:
            note = "The kernel killed a process for lack of memory. Use less, or a machine with more."
            return Ending("failed", "oom_killed", note, exit_code or OOM_EXIT)
        if disk_is_full():
            return Ending(
                "failed", "disk_full", "The disk is full. Launch again with a larger --boot-disk-gb.", exit_code
            )
        return None

    def _failure(self, status: int, reason: Reason, who: str) -> Ending:
        code = status if status > 0 else 128 - status
        if shutdown := self._monitor.shutdown_ending():
            return shutdown
        if self._config.deliverables_ok.exists():
            note = f"{who} exited {code} after the workload had vouched for its deliverables."
            return Ending("finalize_failed_artifacts_ok", "failed_after_deliverables", note, code)
        if fault := self._machine_fault(code):
            return fault
        self._output.flush()
        cause = shell.explain(code, excerpt(self._config.log))
        lost_peer = self._config.nodes > 1 and self._has_lost_peer()
        if (name := signal_name(status)) and reason == "workload_failed":
            return Ending("failed", "killed_by_signal", f"{who} died of {name}.{cause}", code, lost_peer=lost_peer)
        return Ending("failed", reason, f"{who} exited {code}.{cause}", code, lost_peer=lost_peer)

    def _has_lost_peer(self) -> bool:
        with opened(self._config.log, tail=ERROR_TAIL_BYTES) as log:
            return has_only_lost_peer(log.read(0, log.size))

    def _success(self, reason: Reason, note: str, exit_code: int | None = 0) -> Ending:
        config = self._config
        if fault := self._machine_fault(exit_code):
            return fault
        self._reporter.sentinels.scan()
        if gate := self._reporter.sentinels.blocking_gate():
            reason = "blocking_gate" if reason == "completed" else reason
            return Ending("gate", reason, f"{note} It raised the blocking gate {gate}.", exit_code, gate)
        # Of several nodes any one may have an output, so that is judged from all their results.
        needs_all_outputs = config.nodes == 1 or (config.node_rank, config.done_when) == (0, "leader")
        if needs_all_outputs and (absent := unmatched_outputs(config)):
            return Ending("failed", "missing_outputs", f"{note} But nothing matches --output {absent[0]}.", exit_code)
        self._monitor.extend_check_in(LONGEST_SECONDS)
        push_commits(config, self._env)
        self._monitor.extend_check_in(180)
        if save_unpushed_commits(config, self._env):
            note = f"{note} But it made commits that are not on the remote; they are in unpushed.bundle."
            return Ending("failed", "unpushed_commits", note, UNPUSHED_EXIT)
        if not config.completion_sentinel.exists():
            config.completion_sentinel.parent.mkdir(parents=True, exist_ok=True)
            fields = {"phase": "done", "issue": config.issue, "attempt_id": config.attempt_id}
            config.completion_sentinel.write_bytes(json_bytes(fields))
        return Ending("done", reason, note, exit_code)
