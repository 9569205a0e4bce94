"""The one path that every ending takes: upload by priority, account for every file, and say how it went."""

import itertools
import threading
import time
from dataclasses import replace
from pathlib import Path

from guest.checkpoints.sync import CheckpointSync
from guest.cloud.metadata import NoCredentials
from guest.config import Config
from guest.contract.constants import Formats, Objects
from guest.contract.reports import EndingReport, Manifest, Missing, Result, TreeEntry
from guest.evidence.baseline import Baseline
from guest.evidence.collect import Collector, Evidence, checkpoint_path, record_path, unmatched_outputs
from guest.machine.journal import Ending
from guest.record.earlier_attempts import is_output
from guest.record.item import Item, as_tree, display_name
from guest.record.uploader import Uploader
from guest.reporting.reporter import Reporter
from guest.saving.hub_copy import HubCopy
from guest.util.console import note, say, transcript
from guest.util.content import document, json_bytes
from guest.util.net import NetError
from guest.util.timing import Deadline, EarlierDeadline, FractionalDeadline, OutOfTime, start
from guest.util.warnings import warn

TAIL_BYTES = 5 << 20
# The tail for the bucket is shorter than the Hub's, because on a slow link it would delay everything after it.
RECORD_TAIL_BYTES = 256 << 10
CONSOLE_LINES = 100
# The console names the first CONSOLE_LINES files. After that it gets only a count, at this interval.
CONSOLE_COUNT_EVERY = 1000
MISSING_IN_RESULT = 20


def logs_among(files: dict[str, Path], tail: int | None = None) -> list[Item]:
    items = [Item.of(name, path) for name, path in files.items() if path.is_file()]
    return [replace(item, size=min(item.size, tail or item.size), tail=tail, is_log=True) for item in items]


def by_size(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: item.size)


class Save:
    def __init__(
        self, config: Config, ending: Ending, uploader: Uploader, reporter: Reporter, deadline: Deadline
    ) -> None:
        self._config = config
        self._ending = ending
        self._uploader = uploader
        self._reporter = reporter
        self._deadline = deadline
        self._items: list[Item] = []
        self._stored_count = itertools.count(1)
        self._already_uploading: list[Item] = []
        self._evidence = Evidence()
        self._lacks_snapshot = False
        self._hub: HubCopy | None = None
        # Uploads end a little early, to leave time for saying what they achieved.
        self._uploading = EarlierDeadline(deadline, min(15, deadline.left() / 6))
        self.withheld: str | None = None
        # From an earlier boot's journal: what it stored, and the names of what it could not.
        self.earlier_entries: list[TreeEntry] = []
        self.earlier_missing: list[str] = []
        self.stored: list[TreeEntry] = []
        self.missing: list[str] = []

    def run(self, baseline: Baseline | None, hub_token: str | None, checkpoints: CheckpointSync | None) -> None:
        """Uploads in order of priority: the report, sentinels, logs, checkpoints, --output files, and the rest."""
        config = self._config
        self._uploader.on_stored = self._log_stored
        report = Item.of(Objects.DONE_REPORT if self._ending.clean else Objects.CRASH_REPORT, self._report())
        sentinels = self._reporter.sentinels.scan()
        log = config.log if self._reporter.workload_started_at else config.setup_log
        if config.hub_repo and not self.withheld:
            self._hub = HubCopy(config, self._ending, hub_token, self._uploading)
            self._hub.begin(report, logs_among({Objects.WORKLOAD_TAIL: log}, TAIL_BYTES), sentinels)
        self._step([report])
        self._step(sentinels)
        self._step(logs_among({Objects.WORKLOAD_TAIL: log}, RECORD_TAIL_BYTES))
        evidence = self._evidence = self._collect(baseline, sentinels)
        logs = logs_among({Objects.WORKLOAD_LOG: config.log, Objects.SETUP_LOG: config.setup_log})
        if self._hub:
            self._hub.add(logs, evidence)
        self._step(logs + evidence.worker_logs)
        syncing = checkpoints and start("the last checkpoint sync", lambda: checkpoints.finish(self._uploading))
        if syncing:
            self._await(syncing, share=1 / 2)
        bundle = [Item.of(Objects.UNPUSHED_BUNDLE, config.unpushed_bundle)] if config.unpushed_bundle.is_file() else []
        self._step(by_size(evidence.declared + bundle))
        self._step(by_size(evidence.outputs))
        if syncing:
            self._await(syncing, share=1)
        self._uploader.wait(self._items, self._uploading)
        # These were skipped because the checkpoint sync was uploading them, and it may have given up since.
        self._uploader.upload_all(self._already_uploading, self._uploading)
        if self._hub:
            self._hub.wait()
        self._uploading.shorten(0)
        self._lacks_snapshot = checkpoints is not None and not checkpoints.is_saved

    def _collect(self, baseline: Baseline | None, sentinels: list[Item]) -> Evidence:
        """Lists the evidence in a thread, so that a huge or stuck file system cannot outlast the deadline."""
        collector = Collector(self._config, baseline)
        finished: list[Evidence] = []
        walking = start("listing the outputs", lambda: finished.append(collector.collect(sentinels)))
        self._await(walking, share=1 / 2)
        if finished:
            return finished[0]
        part = collector.evidence
        unreadable = {**part.unreadable, Objects.OUTPUTS: "not all of it could be listed"}
        return Evidence(part.worker_logs[:], part.declared[:], part.outputs[:], dict(part.skipped), unreadable)

    def _step(self, items: list[Item]) -> None:
        """Starts uploading `items`, and waits for at most a third of the time left, so that later steps get a turn."""
        self._items += items
        allowed = [item for item in items if not self.withheld or isinstance(item.source, bytes)]
        self._already_uploading += filter(self._uploader.is_under_way, allowed)
        for item in allowed:
            if item.is_file and self._uploader.entry(item):
                self._log_stored(item)
        self._uploader.upload(allowed, self._uploading)
        self._uploader.wait(allowed, FractionalDeadline(self._uploading, 1 / 3))

    def _await(self, thread: threading.Thread, share: float) -> None:
        FractionalDeadline(self._uploading, share).wait_until(lambda: not thread.is_alive(), step=0.005)

    def _log_stored(self, item: Item) -> None:
        """Logs each file as it is stored, so that the console of an interrupted save shows how far it got."""
        count = next(self._stored_count)
        (say if count <= CONSOLE_LINES else note)(f"stored {item.display_name} ({item.size} bytes)")
        if count % CONSOLE_COUNT_EVERY == 0:
            say(f"{count} files are stored so far")

    def _report(self) -> bytes:
        config, ending = self._config, self._ending
        return json_bytes(
            {
                "format": Formats.REPORT,
                "issue": config.issue,
                "lane": config.lane,
                "attempt_id": config.attempt_id,
                "kind": "done" if ending.clean else "crash",
                "phase": ending.phase,
                "reason": ending.reason,
                "note": ending.note,
                "exit_code": ending.exit_code,
                "gate": ending.gate,
                "ended_utc": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._ending.at)),
                "tool_version": config.tool_version,
            }
        )

    def _account(self) -> tuple[list[TreeEntry], dict[str, str], list[Exception]]:
        """Returns the entries that were stored, the reason for each path that was not, and the errors behind those."""
        stored: list[TreeEntry] = []
        missing = dict(self._evidence.unreadable)
        errors: list[Exception] = []
        for item in self._items:
            if entry := self._uploader.entry(item):
                stored.append(entry)
            else:
                errors.append(
                    Exception(self.withheld) if self.withheld else self._uploader.errors.get(item.path, OutOfTime())
                )
                missing[item.path] = str(errors[-1])
                (say if len(errors) <= CONSOLE_LINES else note)(f"NOT SAVED {item.display_name}: {errors[-1]}")
        if self._lacks_snapshot:
            errors.append(errors[-1] if errors else OutOfTime())
            missing[Objects.CHECKPOINT] = "it lacks the newest finished checkpoint"
        # A boot empties /tmp, so a later one may find less than the first did.
        present = {item.display_name for item in self._items}
        stored += [entry for entry in self.earlier_entries if is_output(entry["path"]) and entry["path"] not in present]
        gone = [
            path for path in self.earlier_missing if is_output(path) and not path.endswith("/") and path not in present
        ]
        if gone and not self._evidence.unreadable:
            warn("files_gone", f"These were not saved, and are no longer on the disk: {_abbreviate(gone)}.")
        _warn_of_secrets(stored)
        for path, rule in self._evidence.skipped.items():
            note(f"skipped {display_name(path)}: {rule}")
        return stored, missing, errors

    def publish(self) -> EndingReport:
        """Writes the manifest, then the result, and returns the ending as poll will see it."""
        stored, missing, errors = self._account()
        self.stored = stored
        if any(isinstance(error, NoCredentials) for error in errors):
            say(str(NoCredentials()))

        def write(name: str, value: Manifest | Result, deadline: Deadline) -> None:
            try:
                self._uploader.store.put(self._config.record + name, document(value), deadline)
            except (NetError, OutOfTime) as error:
                say(f"NOT SAVED {name}: {error}")
                missing[name] = str(error)
                errors.append(error)

        def ending() -> EndingReport:
            listed = _listed(missing)
            return {
                "phase": self._ending.phase,
                "reason": self._ending.reason,
                "note": self._ending.note,
                "exitCode": self._ending.exit_code,
                "gate": self._ending.gate,
                "workloadStarted": self._reporter.workload_started_at is not None,
                "endedAt": self._ending.at,
                "persist": _persist(errors) if missing else "ok",
                "missingCount": len(listed),
                "missing": listed[:MISSING_IN_RESULT],
                "unmatchedOutputs": unmatched_outputs(self._config),
                "hub": self._hub.outcome if self._hub else None,
            }

        # The transcript describes the evidence and is not part of it, so its loss keeps no disk.
        console_log = Item.of(Objects.TRANSCRIPT, transcript())
        if self._uploader.upload_all([console_log], Deadline(self._deadline.left() / 4)):
            stored.append(self._uploader.known[console_log.path]["entry"])
        self.missing = [display_name(path) for path in missing]
        tree = as_tree(stored)
        manifest: Manifest = {
            "format": Formats.MANIFEST,
            "files": tree["files"],
            "links": tree["links"],
            "folders": tree["folders"],
            "missing": _listed(missing),
            "skipped": _listed(self._evidence.skipped),
            "hub": self._hub.summary() if self._hub else None,
        }
        if self._config.checkpoint_dir:
            manifest["checkpointFolder"] = display_name(record_path(self._config, checkpoint_path(self._config)))
        write(Objects.MANIFEST, manifest, Deadline(self._deadline.left() * 0.7))
        self._reporter.stop()
        result: Result = {"format": Formats.RESULT, "ending": ending(), "status": self._reporter.status()}
        write(Objects.RESULT, result, self._deadline)
        return ending()


def _abbreviate(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


def _warn_of_secrets(stored: list[TreeEntry]) -> None:
    if intact := [entry["path"] for entry in stored if entry.get("secret") == "intact"]:
        advice = "Masking would break a binary file, so it is stored as it is, and kept from the Hub. Do not share it."
        warn("secret_in_binary", f"A secret's value is in {_abbreviate(intact)}. {advice}")
    if masked := [entry["path"] for entry in stored if entry.get("secret") == "masked" and is_output(entry["path"])]:
        warn("secret_masked", f"A secret's value is replaced by asterisks in {_abbreviate(masked)}.")


def _listed(reasons: dict[str, str]) -> list[Missing]:
    return [{"path": display_name(path), "reason": reason} for path, reason in reasons.items()]


def _persist(errors: list[Exception]) -> str:
    """The value of `persist` for a save that has missing files."""
    if any(isinstance(error, NoCredentials) for error in errors):
        return "skipped_no_token"
    return "timeout" if errors and all(isinstance(error, OutOfTime) for error in errors) else "failed_uploads"
