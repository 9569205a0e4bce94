"""Pushes heartbeats, sentinels, logs and metrics while the VM lives, so that nobody has to ask it anything."""

import json
import time
from collections.abc import Callable
from typing import cast

from guest.cloud.attributes import Attributes
from guest.config import Config
from guest.contract.constants import Formats, Objects
from guest.contract.reports import CheckpointWrites, Detail, InputStatus, ReportedSentinel, Sentinel, Status
from guest.machine.activity import Gpus
from guest.record.item import Item
from guest.record.uploader import Uploader
from guest.reporting.logs import Log, excerpt
from guest.reporting.metrics import Metrics
from guest.reporting.sentinel_list import StoredList
from guest.reporting.sentinels import Sentinels
from guest.util import warnings
from guest.util.console import say
from guest.util.content import document
from guest.util.net import NetError
from guest.util.timing import Deadline, OutOfTime, boot_time, repeat

# Cloud Storage takes one write a second for each name.
STATUS_SPACING = 1.1
# A change in one of these is published at once. Any other change waits for the next heartbeat.
URGENT_KEYS = ("phase", "progress", "sentinels", "sentinelErrors", "checkpointAt", "warnings", "metrics")
# While an input downloads, the status is published this often.
PROGRESS_SPACING = 5
# The pause between two scans for sentinels grows with their number, so that scanning takes a small share of a core.
SCAN_PAUSE, SCAN_PAUSE_EACH = 0.5, 0.0002
# For an object that may have some megabytes.
UPLOAD_SECONDS = 60
FOREVER = float("inf")


class Reporter:
    def __init__(self, config: Config, uploader: Uploader) -> None:
        self._config = config
        self._uploader = uploader
        self._booted_at = boot_time()
        self._phase = "startup"
        self._last_urgent: object = None
        self._next_beat = 0.0
        self._withheld = False
        self._alive = Deadline(FOREVER)
        # The log and sentinels are pushed until this passes. It is ended when the save begins, to free the network.
        self.streaming = Deadline(FOREVER)
        self.attributes = Attributes()
        self.sentinels = Sentinels(config, uploader)
        self._sentinel_list = StoredList(uploader)
        # The sentinels as they were when all were last found stored.
        self._pushed: list[Item] = []
        self.log = Log(config.log, uploader)
        self._setup_log = Log(config.setup_log, uploader, Objects.SETUP_CHUNKS)
        self._setup_bytes: int | None = None
        self.metrics = Metrics(config, uploader)
        self.gpus = Gpus(config.gpus)
        self.workload_started_at: float | None = None
        self.ended_at: float | None = None
        self.resumed_from: str | None = None
        self.checkpoint_at: float | None = None
        self.checkpoint_held_by: str | None = None
        self.checkpoint_writes: CheckpointWrites | None = None
        self.inputs: Callable[[], list[InputStatus]] = list

    def start_heartbeat(self) -> None:
        repeat("the heartbeat", self._beat, lambda: STATUS_SPACING, self._alive)

    def start_pushing_logs(self) -> None:
        repeat("pushing the log", self._push_logs, self._log_pause, self.streaming)

    def start_streaming(self) -> None:
        repeat("pushing sentinels", self._push_sentinels, self._sentinel_pause, self.streaming)
        repeat("listing sentinels", lambda: self._update_list(self.streaming), self._sentinel_pause, self.streaming)
        repeat(
            "pushing metrics",
            lambda: self.metrics.push(Deadline(UPLOAD_SECONDS, self.streaming)),
            lambda: max(self._log_pause(), STATUS_SPACING),
            self.streaming,
        )
        if self.gpus.present:
            repeat("nvidia-smi", self._sample_gpus, lambda: min(self._config.heartbeat, 2), self.streaming)

    def withhold_text(self) -> None:
        """Keeps the log's tail and the sentinels out of the status. Used when the secrets to mask could not be read."""
        self._withheld = True

    def stop(self) -> None:
        self._alive.shorten(0)

    def enter(self, phase: str) -> None:
        self._phase = phase
        say(f"phase {phase}")
        self.attributes.set("phase", phase)

    def status(self) -> Status:
        began = self.workload_started_at is not None
        valid = self._valid_sentinels()
        sentinels = self._sentinel_list.for_status(valid)
        return {
            "format": Formats.STATUS,
            "phase": self._phase,
            "heartbeatAt": time.time(),
            "bootedAt": self._booted_at,
            "workloadStartedAt": self.workload_started_at,
            "endedAt": self.ended_at,
            "resumedFrom": self.resumed_from,
            "workloadAlive": self._phase == "workload",
            "progress": self.log.progress,
            "logModifiedAt": self.log.modified_at(),
            "logTail": "" if self._withheld else excerpt(self._config.log if began else self._config.setup_log),
            "lastLogChunk": self.log.last_chunk,
            "gpuUtil": self.gpus.utilization,
            "gpuIdleSeconds": self.gpus.idle_seconds(),
            "checkpointAt": self.checkpoint_at,
            "checkpointHeldBy": self.checkpoint_held_by,
            "checkpointWrites": self.checkpoint_writes,
            "sentinels": sentinels,
            "sentinelsLeftOut": len(valid) - len(sentinels),
            "sentinelErrors": self.sentinels.errors(),
            "warnings": warnings.listed(),
            "inputs": self.inputs(),
            "metrics": {} if self._withheld else self.metrics.latest(),
        }

    def _valid_sentinels(self) -> list[ReportedSentinel]:
        return [] if self._withheld else self.sentinels.valid()

    def all_sentinels(self) -> list[Sentinel]:
        """As poll lists them."""
        valid = self._valid_sentinels()
        return [cast(Sentinel, {key: value for key, value in each.items() if key != "sequence"}) for each in valid]

    def _update_list(self, deadline: Deadline) -> None:
        self._sentinel_list.update(self._valid_sentinels(), Deadline(UPLOAD_SECONDS, deadline))

    def list_sentinels(self, deadline: Deadline) -> None:
        """For the save, so that the result stays small too."""
        try:
            self._update_list(deadline)
        except (NetError, OutOfTime) as error:
            say(f"{Objects.SENTINEL_LIST} was not written, so the status has all the sentinels that it lacks: {error}")

    def _request_deadline(self, parent: Deadline) -> Deadline:
        """A short deadline for one request, so that a hung request does not hold up those after it."""
        return Deadline(max(2 * self._config.heartbeat, 3), parent)

    def _log_pause(self) -> float:
        """Seconds between log chunks.

        The pause is short at first, when someone is likely watching, and then grows, so that a long run makes few
        objects.
        """
        return min(self._config.heartbeat, max(1, (time.time() - (self.workload_started_at or time.time())) / 60))

    def _push_logs(self) -> None:
        """All of the setup's output goes before any of the workload's, so that a reader can join the two.

        A service that setup started may write for ever. What it writes later is only saved at the end.
        """
        setup = self._setup_log
        if self.workload_started_at is None:
            setup.push(self._request_deadline(self.streaming))
            return
        if self._setup_bytes is None:
            self._setup_bytes = self._config.setup_log.stat().st_size if self._config.setup_log.is_file() else 0
        while setup.pushed < self._setup_bytes and setup.push(self._request_deadline(self.streaming)):
            pass
        self.log.push(self._request_deadline(self.streaming))

    def _sample_gpus(self) -> None:
        self.gpus.sample()
        if self.gpus.utilization:
            self.metrics.note_gpu_use(self.gpus.utilization)

    def _sentinel_pause(self) -> float:
        return SCAN_PAUSE + SCAN_PAUSE_EACH * len(self.sentinels)

    def _push_sentinels(self) -> None:
        items = self.sentinels.scan()
        if items != self._pushed and self._uploader.upload_all(items, self._request_deadline(self.streaming)):
            self._pushed = items

    def _beat(self) -> None:
        status = self.status()
        urgent = [value for key, value in status.items() if key in URGENT_KEYS]
        has_just_started = time.time() - (self.workload_started_at or 0) < 2 * self._config.heartbeat
        urgent.append(status["logTail"] if has_just_started else None)
        urgent.append(list(writes["series"]) if (writes := status["checkpointWrites"]) else None)
        urgent += [each["state"] == "downloading" and time.time() // PROGRESS_SPACING for each in status["inputs"]]
        if urgent == self._last_urgent and time.monotonic() < self._next_beat:
            return
        self._last_urgent, self._next_beat = urgent, time.monotonic() + self._config.heartbeat
        try:
            self._uploader.store.put(
                self._config.record + Objects.STATUS, document(status), self._request_deadline(self._alive)
            )
        except (NetError, OutOfTime):
            self.attributes.set("detail", json.dumps(Detail(heartbeatAt=time.time())))
            raise
