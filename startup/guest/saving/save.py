"""The one path that every ending takes: upload by priority, account for every file, and say how it went."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from guest.checkpoints.sync import CheckpointSync
from guest.cloud.metadata import NoCredentials
from guest.config import Config
from guest.contract.constants import Formats, Objects
from guest.contract.reports import EndingReport, ManifestFields, Missing, Result, TreeEntry
from guest.evidence.baseline import Baseline
from guest.evidence.collect import Collector, checkpoint_path, record_path
from guest.evidence.evidence import Evidence
from guest.evidence.file_queue import FileQueue
from guest.evidence.tally import total
from guest.machine.journal import Ending
from guest.record.earlier_attempts import is_output
from guest.record.item import Item, display_name, exact_name
from guest.record.tree import TreeBuilder
from guest.record.uploader import Uploader
from guest.reporting.reporter import Reporter
from guest.saving.hub_copy import HubCopy
from guest.saving.uploads import Sample, Uploads
from guest.util.console import note, say, transcript
from guest.util.content import document, json_bytes
from guest.util.net import NetError
from guest.util.timing import Deadline, EarlierDeadline, FractionalDeadline, OutOfTime, start
from guest.util.warnings import warn

TAIL_BYTES = 5 << 20
# The tail for the bucket is shorter than the Hub's, because on a slow link it would delay everything after it.
RECORD_TAIL_BYTES = 256 << 10
MISSING_IN_RESULT = 20
METRICS_SECONDS = 60
# The time to compress one entry of the manifest, send it, and copy it to the journal.
SECONDS_PER_ENTRY = 10e-6


def logs_among(files: dict[str, Path], tail: int | None = None) -> list[Item]:
    items = [Item.of(name, path) for name, path in files.items() if path.is_file()]
    return [replace(item, size=min(item.size, tail or item.size), tail=tail, is_log=True) for item in items]


def smallest_first(item: Item) -> int:
    return item.size


def newest_first(item: Item) -> int:
    return -item.modified_ns


class UploadDeadline(EarlierDeadline):
    """Uploads end early, to leave time for saying what they achieved. That takes longer as the manifest grows."""

    def __init__(self, deadline: Deadline, tree: TreeBuilder) -> None:
        super().__init__(deadline, min(15, deadline.left() / 6))
        self._tree = tree

    def left(self) -> float:
        return super().left() - self._tree.count * SECONDS_PER_ENTRY


class Save:
    def __init__(
        self, config: Config, ending: Ending, uploader: Uploader, reporter: Reporter, deadline: Deadline
    ) -> None:
        self._config = config
        self._ending = ending
        self._uploader = uploader
        self._reporter = reporter
        self._deadline = deadline
        self.tree = TreeBuilder()
        self._evidence = Evidence(lambda item: self.tree.add(item.describe()))
        self._uploading = UploadDeadline(deadline, self.tree)
        self.uploads = Uploads(uploader, self.tree, self._evidence, self._uploading)
        self._threads: list[threading.Thread] = []
        self._hub: HubCopy | None = None
        # From an earlier boot's journal: what it stored, and the names of what it could not.
        self.earlier_entries: Iterable[TreeEntry] = ()
        self.earlier_missing: list[str] = []
        self.missing: list[Missing] = []

    def run(self, baseline: Baseline | None, hub_token: str | None, checkpoints: CheckpointSync | None) -> None:
        """Uploads in order of priority: the report, sentinels, logs, checkpoints, --output files, and the rest."""
        config, evidence = self._config, self._evidence
        report = Item.of(Objects.DONE_REPORT if self._ending.clean else Objects.CRASH_REPORT, self._report())
        sentinels = self._reporter.sentinels.scan()
        log = config.log if self._reporter.workload_started_at else config.setup_log
        if config.hub_repo and not self.uploads.withheld:
            self._hub = HubCopy(config, self._ending, hub_token, self._uploading, evidence)
            self._hub.begin(report, logs_among({Objects.WORKLOAD_TAIL: log}, TAIL_BYTES), sentinels)
        self._step([report])
        self._step(sentinels)
        self._step(logs_among({Objects.WORKLOAD_TAIL: log}, RECORD_TAIL_BYTES))
        self._reporter.list_sentinels(FractionalDeadline(self._uploading, 1 / 5))
        await_metrics = self._push_metrics() if baseline and not self.uploads.withheld else None
        # The disk is listed in a thread, so that a huge or stuck file system holds up neither logs nor checkpoints.
        collector = Collector(config, baseline, evidence)
        listing = start("listing the outputs", lambda: _collect(collector, sentinels))
        has_logs = self._await(lambda: evidence.has_logs or not listing.is_alive(), share=1 / 6)
        logs = logs_among({Objects.WORKLOAD_LOG: config.log, Objects.SETUP_LOG: config.setup_log})
        if self._hub:
            self._hub.add(logs)
        self._step(logs, evidence.worker_logs if has_logs else None, newest_first)
        if checkpoints:
            syncing = start("the last checkpoint sync", lambda: checkpoints.finish(self._uploading))
            self._threads.append(syncing)
            self._await(lambda: not syncing.is_alive(), share=1 / 2)
        self._end_listing(collector, listing)
        if not has_logs:
            self._step([], evidence.worker_logs, newest_first)
        bundle = [Item.of(Objects.UNPUSHED_BUNDLE, config.unpushed_bundle)] if config.unpushed_bundle.is_file() else []
        self._step(bundle, evidence.declared)
        self._add_earlier_entries()
        self._step([], evidence.outputs)
        self._await(self._is_idle, share=1)
        self.uploads.wait()
        if await_metrics:
            await_metrics()
        if self._hub:
            self._hub.wait()
        self._uploading.shorten(0)
        # Even with no time left, a queue's first batch shows which of its files are stored already.
        Deadline(0.2).wait_until(self._is_idle, step=0.005)
        self.uploads.close()
        if checkpoints and not checkpoints.is_saved:
            self.uploads.errors = self.uploads.errors or {OutOfTime}
            evidence.missing.add(Objects.CHECKPOINT, "it lacks the newest finished checkpoint")

    def _push_metrics(self) -> Callable[[], object]:
        """Returns the wait for it. The curves are made from files that are saved too, so their loss keeps no disk."""
        metrics, deadline = self._reporter.metrics, FractionalDeadline(self._uploading, 1 / 3, METRICS_SECONDS)
        pushing = start("the last metrics", lambda: metrics.push(deadline, is_complete=True))
        return lambda: deadline.wait_until(lambda: not pushing.is_alive(), step=0.005)

    def _end_listing(self, collector: Collector, listing: threading.Thread) -> None:
        """The listing may take most of the time, since a file that it has not seen cannot even be counted."""
        evidence = self._evidence
        self._await(lambda: not listing.is_alive(), share=3 / 4)
        evidence.listing.shorten(0)
        listing.join(0.1)
        if not evidence.is_complete:
            evidence.missing.uncounted = collector.unlisted() or [Objects.OUTPUTS]
            self.uploads.errors.add(OutOfTime)

    def _add_earlier_entries(self) -> None:
        """A boot empties /tmp, so a later one may find less than the first did."""
        evidence, gone = self._evidence, Sample()
        for entry in self.earlier_entries:
            if is_output(entry["path"]) and not evidence.has(exact_name(entry)):
                self.uploads.add_stored(entry)
        for path in self.earlier_missing:
            if is_output(path) and not evidence.has(path):
                gone.add(path)
        if gone.count and evidence.is_complete and not evidence.has_unreadable:
            warn("files_gone", f"These were not saved, and are no longer on the disk: {gone}.")

    def _step(
        self, items: list[Item], queue: FileQueue | None = None, order: Callable[[Item], int] = smallest_first
    ) -> None:
        """Starts uploading, and waits for at most a third of the time left, so that later steps get a turn."""
        turn = FractionalDeadline(self._uploading, 1 / 3)
        self.uploads.start(items)
        if queue:
            self._threads.append(thread := start("uploading the outputs", lambda: self.uploads.drain(queue, order)))
            turn.wait_until(lambda: not thread.is_alive(), step=0.005)
        self._uploader.wait(items, turn)

    def _is_idle(self) -> bool:
        return not any(thread.is_alive() for thread in self._threads)

    def _await(self, condition: Callable[[], bool], share: float) -> bool:
        return FractionalDeadline(self._uploading, share).wait_until(condition, step=0.005)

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

    def publish(self) -> EndingReport:
        """Writes the manifest, then the result, and returns the ending as poll will see it."""
        config, evidence, store, errors = self._config, self._evidence, self._uploader.store, self.uploads.errors
        missing = self.missing = evidence.missing.listed()
        for path, size in evidence.strays():
            evidence.skipped.add(path, f"{size} bytes outside the workload's root; save it with --output")
        skipped = evidence.skipped.listed()
        for entry in skipped:
            note(f"skipped {entry['path']}: {entry['reason']}")
        for entry in missing:
            if "count" in entry:
                say(f"NOT SAVED {entry['path']}: {entry['reason']}")
        if NoCredentials in errors:
            say(str(NoCredentials()))

        def write(name: str, put: Callable[[str], object]) -> None:
            try:
                put(config.record + name)
            except (NetError, OutOfTime) as error:
                say(f"NOT SAVED {name}: {error}")
                missing.append({"path": name, "reason": str(error)})
                errors.add(type(error))

        def ending() -> EndingReport:
            return {
                "phase": self._ending.phase,
                "reason": self._ending.reason,
                "note": self._ending.note,
                "exitCode": self._ending.exit_code,
                "gate": self._ending.gate,
                "workloadStarted": self._reporter.workload_started_at is not None,
                "endedAt": self._ending.at,
                "persist": _persist(errors) if missing else "ok",
                "missingCount": total(missing),
                "missing": missing[:MISSING_IN_RESULT],
                "unmatchedOutputs": evidence.unmatched,
                "hub": self._hub.outcome if self._hub else None,
                "blamedNode": self._ending.blamed_node,
                "lostPeer": self._ending.lost_peer,
            }

        # The transcript describes the evidence and is not part of it, so its loss keeps no disk.
        console_log = Item.of(Objects.TRANSCRIPT, transcript())
        if self._uploader.upload_all([console_log], Deadline(self._deadline.left() / 4)):
            self.tree.add(self._uploader.known[console_log.path]["entry"])
        fields: ManifestFields = {
            "format": Formats.MANIFEST,
            "missing": missing,
            "skipped": skipped,
            "hub": self._hub.summary() if self._hub else None,
        }
        if config.checkpoint_dir:
            fields["checkpointFolder"] = display_name(record_path(config, checkpoint_path(config)))
        write(Objects.MANIFEST, lambda name: self.tree.put(store, name, fields, Deadline(self._deadline.left() * 0.7)))
        self._reporter.stop()
        result: Result = {"format": Formats.RESULT, "ending": ending(), "status": self._reporter.status()}
        write(Objects.RESULT, lambda name: store.put(name, document(result), self._deadline))
        return ending()


def _collect(collector: Collector, sentinels: list[Item]) -> None:
    # What was not listed in time is named by `Save._end_listing`.
    with suppress(OutOfTime):
        collector.collect(sentinels)


def _persist(errors: set[type]) -> str:
    """The value of `persist` for a save that has missing files."""
    return "skipped_no_token" if NoCredentials in errors else "timeout" if errors == {OutOfTime} else "failed_uploads"
