"""One boot of the VM, from its first phase to the request for its own deletion."""

import itertools
import json
import time
import traceback
from dataclasses import replace

from guest.checkpoints.rules import Writers
from guest.checkpoints.sync import CheckpointSync
from guest.cloud import compute, runner
from guest.cloud.metadata import NoCredentials
from guest.cloud.store import Store
from guest.config import LOG_PIPE, RUN_DIR, SETUP_PIPE, Config, Json
from guest.contract.constants import STOP_REQUESTS, SUCCESSFUL_PHASES, Objects
from guest.contract.reports import Detail, EndingReport
from guest.environment import paths
from guest.environment.variables import node_variables, read_secrets, workload_environment
from guest.evidence.baseline import WITHOUT_CHANGE_TIME, Baseline
from guest.machine import upgrades
from guest.machine.disk import disk_is_full
from guest.machine.journal import Ending, Journal
from guest.machine.processes import ProcessTree
from guest.machine.spool import Table
from guest.machine.stop_monitor import Interrupted, StopMonitor
from guest.peers.announcement import Announcement
from guest.peers.marks import Marks
from guest.peers.watch import Watch
from guest.prepare import scratch
from guest.prepare.preparation import Preparation, setup_failure
from guest.prepare.restore import Restore
from guest.prepare.staging import Staging
from guest.record.uploader import Uploader
from guest.reporting.capture import Capture
from guest.reporting.log_copy import LogCopy
from guest.reporting.reporter import Reporter
from guest.saving.notify import notify
from guest.saving.save import Save
from guest.util import warnings
from guest.util.console import say
from guest.util.content import json_bytes
from guest.util.net import NetError, retry
from guest.util.timing import Deadline, EarlierDeadline, OutOfTime, start
from guest.workload.running import Workload
from guest.workload.stopping import Stop
from guest.workload.unpushed import save_unpushed_commits

# Google's provider stalls if a VM is gone before it has been seen running.
LAUNCH_SEEN_LIMIT = 30
MISSING_SECRET_EXIT = 78
WEBHOOK_SECONDS = 10
WAKE_SECONDS = 10
ANNOUNCE_SECONDS = 10
# Seconds between SIGTERM and SIGKILL for processes that are still running after the command has ended.
LEFTOVER_GRACE = 3
# With these reasons the attempt has failed, but the workload itself succeeded, so its checkpoints are complete.
FAILED_AFTER_EXIT_0 = ("missing_outputs", "unpushed_commits")


class Supervisor:
    def __init__(self, config: Config, recovering: bool) -> None:
        self._config = config
        self._recovering = recovering
        self._journal = Journal(config)
        self._store = Store(config.bucket)
        self._known = self._read_upload_journal()
        # All nodes' parts are in one folder, where a teardown and the janitor look for them.
        parts = config.attempt_record + Objects.PARTS + (f"node-{config.node_rank}-" if config.node_rank else "")
        self._uploader = Uploader(self._store, config.record, self._known, parts)
        self._reporter = Reporter(config, self._uploader)
        self._monitor = StopMonitor(config)
        marks, has_peers = Marks(config, self._store), config.nodes > 1 and not config.rescue
        self._peers = Watch(config, marks, self._monitor) if has_peers else None
        self._announcement = Announcement(config, marks) if has_peers else None
        self._processes = ProcessTree(config.attempt_id, by_environment=recovering or config.container is not None)
        self._launch_seen_by = Deadline(LAUNCH_SEEN_LIMIT, self._monitor.lifetime)
        self._checkpoints: CheckpointSync | None = None
        self._baseline: Baseline | None = None
        self._workload: Workload | None = None
        self._secrets: dict[str, str] = {}
        self._withheld: str | None = None
        self._setup_output = Capture(SETUP_PIPE, config.setup_log)
        self._output: Capture | None = None

    def run(self) -> None:
        say(f"Lanes {self._config.tool_version}, {self._config.lane}, {self._config.attempt_id}")
        start("holding back upgrades", upgrades.hold_back)
        first = not self._recovering and not self._config.rescue and self._journal.begin()
        ending = self._first_boot() if first else self._announced(self._recover())
        self._journal.release_reserve()
        self._journal.end(ending)
        all_saved = self._save(ending)
        if self._announcement:
            self._announcement.wait(Deadline(ANNOUNCE_SECONDS, self._monitor.lifetime))
        if first:
            self._await_launch_seen()
            self._end_unbooted_nodes(ending)
        if all_saved:
            compute.delete_self(self._config.project, Deadline(10))
        else:
            say("NOT ALL EVIDENCE IS SAVED, so this VM stays stopped and keeps its disk. Run `lanes rescue`.")
            self._keep_scratch_outputs()
        # The shutdown script holds the machine up until now.
        (RUN_DIR / "finished").touch()

    def _end_unbooted_nodes(self, ending: Ending) -> None:
        """A launcher that is still making the nodes deals with them, and so does a command that asked for a stop."""
        if not self._announcement or self._workload or ending.reason in STOP_REQUESTS.values():
            return
        self._monitor.extend_check_in(30 + 10 * self._config.nodes)
        if ending.reason == "node_not_ready" or self._is_launch_seen(Deadline(10, self._monitor.lifetime)):
            self._announcement.delete_unbooted()

    def _first_boot(self) -> Ending:
        """Runs setup and the workload, stops what is left of them, and returns how the attempt ended."""
        self._reporter.enter("startup")
        self._reporter.start_heartbeat()
        is_interrupted = True
        try:
            ending, is_interrupted = self._run_workload(), False
        except Interrupted as interruption:
            ending = interruption.ending
        except Exception as error:
            say(traceback.format_exc())
            full = disk_is_full()
            ending = Ending("failed", "disk_full" if full else "supervisor_error", f"The supervisor failed: {error}")
        say(f"{ending.reason}: {ending.note}")
        return self._stop_processes(self._announced(ending), is_interrupted and self._workload is not None)

    def _announced(self, ending: Ending) -> Ending:
        if self._peers and self._announcement:
            self._peers.until.shorten(0)
            gate = self._reporter.sentinels.blocking_gate() if ending.reason == "parked" else ending.gate
            self._announcement.begin(ending, gate)
        return ending

    def _run_workload(self) -> Ending:
        config, reporter = self._config, self._reporter
        self._monitor.extend_check_in(60)
        if self._is_superseded():
            return Ending("failed", "superseded", "Another launch took this lane before the VM had booted.")
        if self._peers:
            self._peers.start()
        try:
            self._secrets = read_secrets(config, Deadline(50))
        except (NetError, OutOfTime) as error:
            raise setup_failure(f"A secret could not be read: {error}.", MISSING_SECRET_EXIT) from error
        env = workload_environment(config, self._secrets)
        paths.expand_paths(config, env)
        preparation = Preparation(config, env, self._processes, self._monitor, self._setup_output)
        preparation.make_room()
        reporter.start_pushing_logs()
        with Staging(config, self._secrets.get("HF_TOKEN"), self._monitor) as staging:
            reporter.inputs = staging.statuses
            preparation.run()
            staging.wait()
        self._monitor.extend_check_in(600)
        scratch.warn_of_links(config)
        # The baseline is taken before the resume. Restored files then count as this attempt's outputs, so a further
        # attempt that resumes from this one gets them too.
        baseline = Baseline.take(config)
        with preparation.downloader() as downloader:
            restore = Restore(config, self._uploader, downloader)
            preparation.download("the outputs to resume from", restore.resume)
        env["EPS_RESUMED_FROM"] = restore.resumed_from or ""
        if self._peers:
            env.update(node_variables(config, self._peers.await_all()))
            self._monitor.extend_check_in(600)
        self._baseline, reporter.resumed_from, reporter.workload_started_at = (
            baseline,
            restore.resumed_from,
            time.time(),
        )
        self._journal.write_lines("baseline", baseline.versions.changes.pages)
        self._journal.write(
            "workload",
            {
                "startedAt": reporter.workload_started_at,
                "resumedFrom": reporter.resumed_from,
                "baselineTakenNs": baseline.taken_ns,
                "paths": paths.expansions,
                "inputs": staging.statuses(),
            },
        )
        if config.checkpoint_dir:
            self._checkpoints = CheckpointSync(
                config, self._uploader, reporter, self._processes, self._journal, baseline
            )
            self._checkpoints.start()
        config.log_copy.touch()
        self._output = Capture(LOG_PIPE, config.log, LogCopy(config.log_copy, already_logged=False))
        self._output.open()
        reporter.metrics.watch_outputs(baseline)
        reporter.enter("workload")
        self._workload = Workload(config, env, self._processes, self._monitor, reporter, self._output)
        reporter.start_streaming()
        return self._workload.wait()

    def _is_superseded(self) -> bool:
        """Whether the lane's lease names another attempt. This keeps two racing launches from both running a workload.

        If the lease cannot be read, the workload runs.
        """
        deadline, name = Deadline(8), f"{self._config.lane}/{Objects.LEASE}"
        try:
            lease = retry(lambda: self._store.read_json(name, deadline), deadline, tries=3)
        except NoCredentials as error:
            say(str(error))
            return False
        except (NetError, OutOfTime) as error:
            say(f"could not read the lane's lease: {error}")
            return False
        return lease is not None and lease["attemptId"] != self._config.attempt_id

    def _stop_processes(self, ending: Ending, is_interrupted: bool) -> Ending:
        """Ends every process of the user's, and returns the ending, which a gate raised meanwhile may have changed."""
        workload, grace = self._workload, self._monitor.grace()
        self._monitor.extend_check_in(grace.left() + 150)
        if not is_interrupted:
            grace.shorten(LEFTOVER_GRACE)
        # A full disk would hold up a workload that is writing its last lines.
        self._journal.release_reserve()
        stop = Stop(self._processes, grace, self._checkpoints)
        try:
            if is_interrupted and not ending.clean:
                stop.interrupt()
            else:
                has_succeeded = ending.phase in SUCCESSFUL_PHASES or ending.reason in FAILED_AFTER_EXIT_0
                stop.terminate_all(Writers.SUCCEEDED if has_succeeded else Writers.FAILED, ending.at)
        except OSError as error:
            # The save must go on, whatever state the workload has left its folders in.
            say(f"stopping the workload failed: {error}")
            Stop(self._processes, grace).terminate_all(Writers.FAILED, ending.at)
        self._reporter.streaming.shorten(0)
        self._reporter.sentinels.scan()
        if ending.reason == "parked" and (gate := self._blocking_gate()):
            return Ending("gate", "parked", f"Stopped on request at the blocking gate {gate}.", None, gate)
        if ending.reason == "leader_done":
            return replace(ending, phase="done")
        if workload and not ending.clean and ending.reason != "unpushed_commits" and not self._monitor.shutting_down:
            save_unpushed_commits(self._config, workload_environment(self._config, self._secrets))
        return ending

    def _blocking_gate(self) -> str | None:
        """That of this node, or of another."""
        own, others = self._reporter.sentinels.blocking_gate(), self._announcement
        return own or (others.gate(Deadline(ANNOUNCE_SECONDS, self._monitor.lifetime)) if others else None)

    def _recover(self) -> Ending:
        """Takes over on a later boot, or after the first supervisor has died. It never runs the workload again."""
        self._monitor.extend_check_in(90)
        config = self._config
        scratch.mount_twins(config)
        # On a disk of format 1, the file at $EPS_LOG_PATH is the log itself.
        if config.log_copy.is_file() and not config.log.exists() and config.state_dir.is_dir():
            config.log_copy.rename(config.log)
        self._output = Capture(LOG_PIPE, config.log, LogCopy(config.log_copy, already_logged=True))
        Stop(self._processes, self._monitor.grace()).interrupt()
        if started := self._journal.read("workload"):
            self._load_journal(started)
        try:
            self._secrets = read_secrets(self._config, Deadline(20, self._monitor.lifetime))
        except (NetError, OutOfTime) as error:
            self._withheld = f"the secrets that must be masked in it could not be read: {error}"
            self._reporter.withhold_text()
        self._reporter.start_heartbeat()
        if ending := self._journal.ending():
            return ending
        if not self._recovering:
            return Ending("failed", "rebooted", "The machine stopped without warning. A workload is never run twice.")
        if (RUN_DIR / "frozen").exists():
            return Ending("wedged", "supervisor_frozen", "The supervisor froze, so the workload was stopped.")
        return Ending("failed", "supervisor_killed", "The supervisor died, so the workload was stopped.")

    def _load_journal(self, started: Json) -> None:
        """Loads what the first boot noted when the workload started. Format 1 has only the start time and baseline."""
        config, reporter, journal = self._config, self._reporter, self._journal
        reporter.workload_started_at, reporter.resumed_from = started["startedAt"], started.get("resumedFrom")
        reporter.inputs = lambda: started.get("inputs", [])
        reporter.checkpoint_writes = journal.read("writes")
        paths.expansions.update(started.get("paths", {}))
        versions = started["baseline"].items() if "baseline" in started else journal.read_lines("baseline")
        self._baseline = Baseline.from_journal(
            config, versions, started.get("baselineTakenNs", int(started["startedAt"] * 1e9))
        )
        reporter.metrics.watch_outputs(self._baseline, is_later_boot=True)
        if config.checkpoint_dir and journal.read("checkpoints"):
            self._checkpoints = CheckpointSync(
                config, self._uploader, reporter, self._processes, journal, self._baseline
            )
            self._checkpoints.load_journal()

    def _save(self, ending: Ending) -> bool:
        """Uploads the evidence and publishes the ending. Returns whether everything was saved."""
        config, reporter = self._config, self._reporter
        has_long_limit = ending.clean or config.rescue or ending.reason == "host_maintenance"
        limit = config.save_after_success if has_long_limit else config.save_after_failure
        if ending.reason == "network_lost" and self._workload:
            limit = min(limit, max(2 * config.heartbeat, 5))
        deadline = Deadline(limit, self._monitor.lifetime)
        self._monitor.extend_check_in(deadline.left() + 15)
        reporter.ended_at = ending.at
        reporter.enter("saving")
        reporter.attributes.set("persist", "attempted")
        if self._monitor.shutting_down:
            # The power may go before the save has ended. The runner stays for a VM that is stopping.
            start("waking the runner", lambda: runner.wake(config.runner_job, Deadline(WAKE_SECONDS, deadline)))
        self._flush_output()
        reporter.log.scan()
        # Some time is set aside for the webhook, because its message matters most when uploads hang.
        kept_for_webhook = min(WEBHOOK_SECONDS, deadline.left() / 5) if config.notify else 0
        save = Save(config, ending, self._uploader, reporter, EarlierDeadline(deadline, kept_for_webhook))
        save.uploads.withheld = self._withheld
        if earlier := self._journal.read("saved"):
            save.earlier_entries = earlier.get("entries") or self._journal.read_lines("entries")
            save.earlier_missing = earlier["missing"]
            for warning in earlier["warnings"]:
                warnings.warn(warning["code"], warning["note"])
        save.run(self._baseline, self._secrets.get("HF_TOKEN"), self._checkpoints)
        result = save.publish()
        all_saved = result["persist"] == "ok"
        values = {"persist": result["persist"], "phase": ending.phase}
        noting = start("the journal", lambda: self._write_upload_journal(save))
        if not all_saved:
            detail = json.loads(json_bytes(Detail(heartbeatAt=time.time(), ending=result)))
            values = {"detail": json.dumps(detail), **values}
        say(f"phase {ending.phase}, persist {result['persist']}")
        notifying = start("the webhook", lambda: self._notify(result, Deadline(WEBHOOK_SECONDS, deadline)))
        reporter.attributes.finish(values, Deadline(5))
        runner.wake(config.runner_job, Deadline(WAKE_SECONDS, deadline))
        deadline.wait_until(lambda: not notifying.is_alive())
        Deadline(10).wait_until(lambda: not noting.is_alive(), step=0.005)
        return all_saved

    def _write_upload_journal(self, save: Save) -> None:
        """Notes what was uploaded, so that a later boot does not upload it again."""
        missing = [
            entry["path"] for entry in save.missing if entry.get("count", 1) and entry["path"] != Objects.EXTERNAL
        ]
        self._journal.write_lines("entries", save.tree.pages)
        self._journal.write("saved", {"missing": missing, "warnings": warnings.listed()})
        self._journal.write_lines("stored", self._known.changes.pages)

    def _read_upload_journal(self) -> Table:
        """Change times are left out, because this boot may run on a copy of the disk, where they differ."""
        # A disk of format 1 has one JSON object in place of the lines.
        pairs = itertools.chain((self._journal.read("stored") or {}).items(), self._journal.read_lines("stored"))
        return Table(
            (path, each and {**each, "version": each["version"][:WITHOUT_CHANGE_TIME]}) for path, each in pairs
        )

    def _flush_output(self) -> None:
        try:
            for output in filter(None, (self._output, self._setup_output)):
                output.flush()
        except OSError as error:
            warnings.warn("log_incomplete", f"The end of the log could not be written to the disk: {error}.")

    def _notify(self, result: EndingReport, deadline: Deadline) -> None:
        """Calls the webhook. A later boot calls it again only if its save had a different outcome."""
        target = self._config.notify
        if not target or self._journal.read("notified") == result["persist"]:
            return
        ending: EndingReport | None = result
        if self._config.nodes > 1:
            # A launch deletes the nodes of a zone that gave only some, and goes on. That is no verdict on the lane.
            is_withdrawn = result["reason"] == "deleted_outside" and not self._is_launch_seen(deadline)
            ending = (
                self._announcement.of_attempt(result, deadline) if self._announcement and not is_withdrawn else None
            )
        if ending and notify(
            self._config, self._secrets.get(target, target), ending, self._reporter.all_sentinels(), deadline
        ):
            self._journal.write("notified", result["persist"])

    def _keep_scratch_outputs(self) -> None:
        if baseline := self._baseline:
            deadline = Deadline(self._config.save_after_failure, self._monitor.lifetime)
            self._monitor.extend_check_in(deadline.left() + 15)
            copying = start("copying from the local SSDs", lambda: scratch.keep_linked(self._config, baseline.taken_ns))
            deadline.wait_until(lambda: not copying.is_alive())

    def _is_launch_seen(self, deadline: Deadline) -> bool:
        try:
            return self._store.read_json(self._config.attempt_record + Objects.ACK, deadline) is not None
        except (NetError, OutOfTime):
            # An unreadable acknowledgement only means waiting out the limit.
            return False

    def _await_launch_seen(self) -> None:
        """Waits for ack.json, which the launcher writes once it has seen the VM running."""
        deadline = self._launch_seen_by
        if deadline.passed():
            return
        self._monitor.extend_check_in(deadline.left() + 15)
        if not deadline.wait_until(lambda: self._monitor.asked_to_stop or self._is_launch_seen(deadline), step=0.25):
            say("not waiting any longer for the launch to be acknowledged")
