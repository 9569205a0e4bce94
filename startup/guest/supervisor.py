"""One boot of the VM, from its first phase to the request for its own deletion."""

import json
import time
import traceback

from . import compute, places
from .capture import Capture
from .checkpoints import Checkpoints
from .collect import Baseline, take_baseline
from .config import LOG_PIPE, RUN_DIR, SETUP_PIPE, Config, Json
from .console import say
from .content import json_bytes
from .environment import read_secrets, workload_environment
from .journal import Ending, Journal
from .log_copy import LogCopy
from .metadata import NoCredentials
from .net import NetError, retry
from .notify import notify
from .prepare import Preparation, setup_failure
from .processes import Family
from .reporter import Reporter
from .restore import Restore
from .saving import Save
from .store import Store
from .timing import Deadline, Earlier, OutOfTime, start
from .unpushed import save_unpushed_commits
from .uploader import Uploader
from .warnings import warn
from .watch import Interrupted, Watch, disk_is_full
from .workload import Workload

# Google's provider stalls if a VM is gone before it has been seen running.
LAUNCH_SEEN_LIMIT = 30
MISSING_SECRET_EXIT = 78
WEBHOOK_SECONDS = 10


class Supervisor:
    def __init__(self, config: Config, recovering: bool) -> None:
        self._config = config
        self._recovering = recovering
        self._journal = Journal(config)
        self._store = Store(config.bucket)
        self._uploader = Uploader(self._store, config.record, self._journal.read("stored") or {})
        self._reporter = Reporter(config, self._uploader)
        self._watch = Watch(config)
        self._family = Family(config.attempt_id, by_environment=recovering or config.container is not None)
        self._launch_seen_by = Deadline(LAUNCH_SEEN_LIMIT, self._watch.lifetime)
        self._checkpoints: Checkpoints | None = None
        self._checkpoint_is_whole = False
        self._baseline: Baseline | None = None
        self._workload: Workload | None = None
        self._secrets: dict[str, str] = {}
        self._withheld: str | None = None
        self._setup_output = Capture(SETUP_PIPE, config.setup_log)
        self._output: Capture | None = None

    def run(self) -> None:
        say(f"Lanes {self._config.tool_version}, {self._config.lane}, {self._config.attempt_id}")
        first = not self._recovering and not self._config.rescue and self._journal.begin()
        ending = self._first_boot() if first else self._resume()
        self._journal.release_reserve()
        self._journal.end(ending)
        all_saved = self._save(ending)
        if first:
            self._await_launch_seen()
        if all_saved:
            compute.delete_self(self._config.project, Deadline(10))
        else:
            say("NOT ALL EVIDENCE IS SAVED, so this VM stays stopped and keeps its disk. Run `lanes rescue`.")
        # The shutdown script holds the machine up until now.
        (RUN_DIR / "finished").touch()

    def _first_boot(self) -> Ending:
        self._reporter.enter("startup")
        self._reporter.start_heartbeat()
        try:
            ending = self._run_workload()
        except Interrupted as interruption:
            ending = interruption.ending
        except Exception as error:
            say(traceback.format_exc())
            full = disk_is_full()
            ending = Ending("failed", "disk_full" if full else "supervisor_error", f"The supervisor failed: {error}")
        say(f"{ending.reason}: {ending.note}")
        return self._stop_processes(ending)

    def _run_workload(self) -> Ending:
        config, reporter = self._config, self._reporter
        self._watch.allow(60)
        if self._lane_is_anothers():
            return Ending("failed", "superseded", "Another launch took this lane before the VM had booted.")
        try:
            self._secrets = read_secrets(config, Deadline(50))
        except (NetError, OutOfTime) as error:
            raise setup_failure(f"A secret could not be read: {error}.", MISSING_SECRET_EXIT) from error
        env = workload_environment(config, self._secrets)
        places.expand_paths(config, env)
        preparation = Preparation(config, env, self._family, self._watch, self._setup_output)
        preparation.run(self._store)
        self._watch.check()
        self._watch.allow(600)
        # Before the restore, so that restored files count as outputs, and reach the attempt after this one too.
        before_restore = take_baseline(config.root)
        restore = Restore(config, self._uploader, preparation.deadline)
        preparation.download("the inputs", restore.fetch_inputs)
        preparation.download("the outputs to resume from", restore.resume)
        reporter.resumed_from = restore.resumed_from
        env["EPS_RESUMED_FROM"] = restore.resumed_from or ""
        self._baseline = before_restore
        reporter.workload_started_at = time.time()
        # Change times do not survive every way of copying a disk.
        baseline = {path: version[:2] for path, version in self._baseline.items()}
        self._journal.write("workload", {"startedAt": reporter.workload_started_at, "baseline": baseline})
        config.log_copy.touch()
        self._output = Capture(LOG_PIPE, config.log, LogCopy(config.log_copy, already_logged=False))
        self._output.open()
        reporter.enter("workload")
        self._workload = Workload(config, env, self._family, self._watch, reporter)
        reporter.start_streaming()
        if config.checkpoint_dir:
            self._checkpoints = Checkpoints(config, self._uploader, reporter, self._family)
            self._checkpoints.start()
        return self._workload.wait()

    def _lane_is_anothers(self) -> bool:
        """The fence that keeps two racing launches to one workload. Only a definite answer stops this one."""
        deadline = Deadline(8)
        try:
            lease = retry(lambda: self._store.read_json(f"{self._config.lane}/lease.json", deadline), deadline, tries=3)
        except NoCredentials as error:
            say(str(error))
            return False
        except (NetError, OutOfTime) as error:
            say(f"could not read the lane's lease: {error}")
            return False
        return lease is not None and lease["attemptId"] != self._config.attempt_id

    def _stop_processes(self, ending: Ending) -> Ending:
        self._watch.allow(180)
        checkpoints, workload = self._checkpoints, self._workload
        was_running = workload is not None and workload.child.poll() is None
        was_at_rest = checkpoints is not None and was_running and checkpoints.at_rest()
        grace = self._watch.grace()
        if not was_running:
            grace.shorten(3)
        left_in_peace = self._family.stop(grace)
        self._journal.release_reserve()
        self._reporter.streaming.shorten(0)
        # After a crash or a kill the folder may be half-written, and is then saved only as ordinary outputs.
        exited_clean = workload is not None and workload.child.poll() == 0
        self._checkpoint_is_whole = left_in_peace and (ending.clean or was_at_rest or (was_running and exited_clean))
        self._reporter.sentinels.scan()
        if ending.reason == "parked" and (gate := self._reporter.sentinels.blocking_gate()):
            return Ending("gate", "parked", f"Stopped on request at the blocking gate {gate}.", None, gate)
        if workload and not ending.clean and ending.reason != "unpushed_commits" and not self._watch.shutting_down:
            save_unpushed_commits(self._config, workload_environment(self._config, self._secrets))
        return ending

    def _resume(self) -> Ending:
        """A later boot, or a second supervisor. Neither ever runs the workload."""
        self._watch.allow(90)
        config = self._config
        # On a disk of format 1, the file at $EPS_LOG_PATH is the log itself.
        if config.log_copy.is_file() and not config.log.exists() and config.state_dir.is_dir():
            config.log_copy.rename(config.log)
        self._output = Capture(LOG_PIPE, config.log, LogCopy(config.log_copy, already_logged=True))
        self._family.stop(self._watch.grace())
        started = self._journal.read("workload")
        if started:
            self._reporter.workload_started_at, self._baseline = started["startedAt"], started["baseline"]
        try:
            self._secrets = read_secrets(self._config, Deadline(20, self._watch.lifetime))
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

    def _save(self, ending: Ending) -> bool:
        config, reporter = self._config, self._reporter
        limit = config.save_after_success if ending.clean or config.rescue else config.save_after_failure
        if ending.reason == "network_lost" and self._workload:
            limit = min(limit, max(2 * config.heartbeat, 5))
        deadline = Deadline(limit, self._watch.lifetime)
        self._watch.allow(deadline.left() + 15)
        reporter.ended_at = ending.at
        reporter.enter("saving")
        reporter.attributes.set("persist", "attempted")
        self._flush_output()
        reporter.log.scan()
        # A hung store must not use up the webhook's time: that is when its message matters most.
        kept_for_webhook = min(WEBHOOK_SECONDS, deadline.left() / 5) if config.notify else 0
        save = Save(config, ending, self._uploader, reporter, Earlier(deadline, kept_for_webhook))
        save.withheld = self._withheld
        sync = self._checkpoints.sync if self._checkpoints and self._checkpoint_is_whole else None
        save.run(self._baseline, self._secrets.get("HF_TOKEN"), sync)
        result = save.publish()
        all_saved = bool(result["persist"] == "ok")
        values = {"persist": result["persist"], "phase": ending.phase}
        self._journal.write("stored", dict(self._uploader.known))
        if not all_saved:
            detail = json.loads(json_bytes({"heartbeatAt": time.time(), "ending": result}))
            values = {"detail": json.dumps(detail), **values}
        say(f"phase {ending.phase}, persist {result['persist']}")
        telling = start("the webhook", lambda: self._notify(result, Deadline(WEBHOOK_SECONDS, deadline)))
        reporter.attributes.finish(values, Deadline(5))
        deadline.wait_until(lambda: not telling.is_alive())
        return all_saved

    def _flush_output(self) -> None:
        try:
            for output in filter(None, (self._output, self._setup_output)):
                output.flush()
        except OSError as error:
            warn("log_incomplete", f"The end of the log could not be written to the disk: {error}.")

    def _notify(self, result: Json, deadline: Deadline) -> None:
        """A later boot tells the webhook again only if it has other news of the save."""
        target = self._config.notify
        if target and self._journal.read("notified") != result["persist"]:
            url = self._secrets.get(target, target)
            if notify(self._config, url, result, self._reporter.status()["sentinels"], deadline):
                self._journal.write("notified", result["persist"])

    def _await_launch_seen(self) -> None:
        deadline = self._launch_seen_by
        self._watch.allow(max(deadline.left(), 0) + 15)

        def seen() -> bool:
            try:
                return self._store.read_json(f"{self._config.record}ack.json", deadline) is not None
            except (NetError, OutOfTime):
                # An unreadable acknowledgement only means waiting out the limit.
                return False

        if not deadline.wait_until(lambda: self._watch.asked_to_stop or seen(), step=0.25):
            say("not waiting any longer for the launch to be acknowledged")
