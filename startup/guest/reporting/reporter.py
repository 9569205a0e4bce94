"""Pushes heartbeats, sentinels and log chunks while the VM lives, so that nobody has to ask it anything."""

import json
import time

from guest.cloud.attributes import Attributes
from guest.config import Config
from guest.contract.constants import Formats, Objects
from guest.contract.reports import Detail, Status
from guest.machine.activity import Gpus
from guest.record.uploader import Uploader
from guest.reporting.logs import Log, excerpt
from guest.reporting.sentinels import Sentinels
from guest.util import warnings
from guest.util.console import say
from guest.util.content import document
from guest.util.net import NetError
from guest.util.timing import Deadline, OutOfTime, boot_time, repeat

# Cloud Storage takes one write a second for each name.
STATUS_SPACING = 1.1
# A change in one of these is published at once. Any other change waits for the next heartbeat.
URGENT_KEYS = ("phase", "progress", "sentinels", "sentinelErrors", "checkpointAt", "warnings")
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
        self.log = Log(config.log, uploader)
        self.gpus = Gpus(config.gpus)
        self.workload_started_at: float | None = None
        self.ended_at: float | None = None
        self.resumed_from: str | None = None
        self.checkpoint_at: float | None = None
        self.checkpoint_held_by: str | None = None

    def start_heartbeat(self) -> None:
        repeat("the heartbeat", self._beat, lambda: STATUS_SPACING, self._alive)

    def start_streaming(self) -> None:
        repeat("pushing sentinels", self._push_sentinels, lambda: 0.5, self.streaming)
        repeat(
            "pushing the log",
            lambda: self.log.push(self._request_deadline(self.streaming)),
            self._log_pause,
            self.streaming,
        )
        if self.gpus.present:
            repeat("nvidia-smi", self.gpus.sample, lambda: min(self._config.heartbeat, 2), self.streaming)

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
            "gpuUtil": self.gpus.utilization,
            "gpuIdleSeconds": self.gpus.idle_seconds(),
            "checkpointAt": self.checkpoint_at,
            "checkpointHeldBy": self.checkpoint_held_by,
            "sentinels": [] if self._withheld else self.sentinels.valid(),
            "sentinelErrors": self.sentinels.errors(),
            "warnings": warnings.listed(),
        }

    def _request_deadline(self, parent: Deadline) -> Deadline:
        """A short deadline for one request, so that a hung request does not hold up those after it."""
        return Deadline(max(2 * self._config.heartbeat, 3), parent)

    def _log_pause(self) -> float:
        """Seconds between log chunks.

        The pause is short at first, when someone is likely watching, and then grows, so that a long run makes few
        objects.
        """
        return min(self._config.heartbeat, max(1, (time.time() - (self.workload_started_at or time.time())) / 60))

    def _push_sentinels(self) -> None:
        self._uploader.upload_all(self.sentinels.scan(), self._request_deadline(self.streaming))

    def _beat(self) -> None:
        status = self.status()
        urgent = [value for key, value in status.items() if key in URGENT_KEYS]
        has_just_started = time.time() - (self.workload_started_at or 0) < 2 * self._config.heartbeat
        urgent.append(status["logTail"] if has_just_started else None)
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
