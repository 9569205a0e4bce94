"""The one path that every ending takes: upload by priority, account for every file, and say how it went."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from .collect import Baseline, Collector, Evidence
from .config import FORMAT, Config, Json
from .console import note, say, transcript
from .content import document, json_bytes
from .hub_copy import HubCopy
from .journal import Ending
from .metadata import NoCredentials
from .net import NetError
from .reporter import Reporter
from .timing import Deadline, Earlier, OutOfTime, start
from .uploader import Item, Uploader, shown
from .workload import unmatched_outputs

TAIL_BYTES = 5 << 20
# On a slow link even a tail of that size would crowd out all that follows it.
RECORD_TAIL_BYTES = 256 << 10
CONSOLE_LINES = 100
MISSING_IN_RESULT = 20


def existing(files: dict[str, Path], tail: int | None = None) -> list[Item]:
    return [Item.of(name, path, tail) for name, path in files.items() if path.is_file()]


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
        self._threads: list[threading.Thread] = []
        self._evidence = Evidence()
        self._hub: HubCopy | None = None
        # Uploads end a little early, to leave time for saying what they achieved.
        self._uploading = Earlier(deadline, min(15, deadline.left() / 6))
        self.withheld: str | None = None

    def run(
        self, baseline: Baseline | None, hub_token: str | None, sync_checkpoint: Callable[[Deadline], None] | None
    ) -> None:
        config = self._config
        report = Item.of("done_report.json" if self._ending.clean else "crash_report.json", self._report())
        sentinels = self._reporter.sentinels.scan()
        log = config.log if self._reporter.workload_started_at else config.setup_log
        if config.hub_repo and not self.withheld:
            self._hub = HubCopy(config, self._ending, hub_token, self._uploading)
            self._hub.begin(report, existing({"workload_tail.log": log}, TAIL_BYTES), sentinels)
        self._step([report])
        self._step(sentinels)
        self._step(existing({"workload_tail.log": log}, RECORD_TAIL_BYTES))
        evidence = self._evidence = self._collect(baseline, sentinels)
        logs = existing({"workload.log": config.log, "setup.log": config.setup_log})
        if self._hub:
            self._hub.add(logs, evidence)
        self._step(logs + evidence.worker_logs)
        if sync_checkpoint:
            self._threads.append(start("the last checkpoint sync", lambda: sync_checkpoint(self._uploading)))
            self._await(self._threads[-1:], share=1 / 2)
        self._step(by_size(evidence.declared + existing({"unpushed.bundle": config.unpushed_bundle})))
        self._step(by_size(evidence.outputs))
        self._await(self._threads, share=1)
        if self._hub:
            self._hub.wait()
        self._uploading.shorten(0)

    def _collect(self, baseline: Baseline | None, sentinels: list[Item]) -> Evidence:
        """In a thread, so that a huge or stuck file system cannot outlast the deadline."""
        collector = Collector(self._config)
        finished: list[Evidence] = []
        since = self._reporter.workload_started_at or 0
        walking = start("listing the outputs", lambda: finished.append(collector.collect(baseline, sentinels, since)))
        self._await([walking], share=1 / 2)
        if finished:
            return finished[0]
        part = collector.evidence
        unreadable = {**part.unreadable, "outputs/": "not all of it could be listed"}
        return Evidence(part.worker_logs[:], part.declared[:], part.outputs[:], dict(part.skipped), unreadable)

    def _step(self, items: list[Item]) -> None:
        """Returns once the step is confirmed, or has used a third of the time, so that no file starves the rest."""
        self._items += items
        allowed = [item for item in items if not self.withheld or isinstance(item.source, bytes)]
        threads = self._uploader.upload(allowed, self._uploading)
        self._threads += threads
        self._await(threads, share=1 / 3)

    def _await(self, threads: list[threading.Thread], share: float) -> None:
        began = time.monotonic()

        def over() -> bool:
            spent = time.monotonic() - began
            return spent > share * (spent + self._uploading.left()) or not any(t.is_alive() for t in threads)

        self._uploading.wait_until(over, step=0.005)

    def _report(self) -> bytes:
        config, ending = self._config, self._ending
        return json_bytes(
            {
                "format": 1,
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

    def _account(self) -> tuple[list[Json], dict[str, str], list[Exception]]:
        stored: list[Json] = []
        missing = dict(self._evidence.unreadable)
        errors: list[Exception] = []
        for index, item in enumerate(self._items):
            log = say if index < CONSOLE_LINES else note
            if entry := self._uploader.entry(item):
                stored.append(entry)
                log(f"stored {item.shown} ({entry['size']} bytes)")
            else:
                errors.append(
                    Exception(self.withheld) if self.withheld else self._uploader.errors.get(item.path, OutOfTime())
                )
                missing[item.path] = str(errors[-1])
                log(f"NOT SAVED {item.shown}: {errors[-1]}")
        for path, rule in self._evidence.skipped.items():
            note(f"skipped {shown(path)}: {rule}")
        return stored, missing, errors

    def publish(self) -> Json:
        """Writes the manifest, then the result, and returns the ending as poll will see it."""
        stored, missing, errors = self._account()
        if any(isinstance(error, NoCredentials) for error in errors):
            say(str(NoCredentials()))

        def write(name: str, value: Json, deadline: Deadline) -> None:
            try:
                self._uploader.store.put(self._config.record + name, document({"format": FORMAT, **value}), deadline)
            except (NetError, OutOfTime) as error:
                say(f"NOT SAVED {name}: {error}")
                missing[name] = str(error)
                errors.append(error)

        def ending() -> Json:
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
        story = Item.of("persist_transcript.log", transcript())
        if self._uploader.upload_all([story], Deadline(self._deadline.left() / 4)):
            stored.append(self._uploader.known[story.path]["entry"])
        manifest = {"files": stored, "missing": _listed(missing), "skipped": _listed(self._evidence.skipped)}
        write(
            "manifest.json",
            {**manifest, "hub": self._hub and self._hub.summary()},
            Deadline(self._deadline.left() * 0.7),
        )
        self._reporter.stop()
        write("result.json", {"ending": ending(), "status": self._reporter.status()}, self._deadline)
        return ending()


def _listed(reasons: dict[str, str]) -> list[Json]:
    return [{"path": shown(path), "reason": reason} for path, reason in reasons.items()]


def _persist(errors: list[Exception]) -> str:
    if any(isinstance(error, NoCredentials) for error in errors):
        return "skipped_no_token"
    return "timeout" if errors and all(isinstance(error, OutOfTime) for error in errors) else "failed_uploads"
