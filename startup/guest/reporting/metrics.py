"""The workload's metrics and its use of the GPUs: the latest values for the status, and curves.json for plots."""

import json
import threading
import time

from guest.config import Config
from guest.contract.constants import Formats, Objects
from guest.contract.reports import Curves, MetricValue
from guest.evidence.baseline import Baseline
from guest.record.uploader import Uploader
from guest.reporting.metric_lines import MetricsFile, MetricTable
from guest.reporting.series import Averages
from guest.reporting.trainer_state import TrainerState
from guest.util.console import say
from guest.util.content import Content, Unreadable, masked
from guest.util.timing import Deadline, FractionalDeadline

# One reading takes no longer than this while the workload runs, so that a backlog delays no upload.
READ_SECONDS = 2


class Metrics:
    def __init__(self, config: Config, uploader: Uploader) -> None:
        self._config = config
        self._uploader = uploader
        self._file = MetricsFile(config.metrics_file)
        self._trainer: TrainerState | None = None
        self._gpu_use = Averages()
        self._pushed = self._curves()
        self._lock = threading.Lock()
        self._is_later_boot = False

    def watch_outputs(self, baseline: Baseline, is_later_boot: bool = False) -> None:
        self._trainer = TrainerState(self._config, baseline)
        self._is_later_boot = is_later_boot

    def note_gpu_use(self, percents: list[int]) -> None:
        self._gpu_use.add([time.time(), *percents])

    def _tables(self) -> list[MetricTable]:
        """The workload's own lines come last, and so outrank the trainer's."""
        return [source.table for source in (self._trainer, self._file) if source]

    def latest(self) -> dict[str, MetricValue]:
        return {key: value for table in self._tables() for key, value in table.latest().items()}

    def _curves(self) -> Curves:
        series = {key: each.points() for table in self._tables() for key, each in table.series.items()}
        return {"format": Formats.CURVES, "metrics": series, "gpuUtil": self._gpu_use.rows()}

    def push(self, deadline: Deadline, is_complete: bool = False) -> None:
        """Reads what is new, and uploads the curves if they have changed."""
        # An upload that is still under way when the save begins must not land on top of the save's.
        with self._lock:
            reading = FractionalDeadline(deadline, 1 / 2, float("inf") if is_complete else READ_SECONDS)
            try:
                if self._trainer:
                    self._trainer.read(reading)
            except Unreadable as error:
                say(f"trainer_state.json could not be read: {error}")
            self._file.read(reading, is_complete)
            curves = self._curves()
            if curves != self._pushed:
                self._upload(curves, deadline)
                self._pushed = curves

    def _upload(self, curves: Curves, deadline: Deadline) -> None:
        store, name = self._uploader.store, self._uploader.record + Objects.CURVES
        if self._is_later_boot and (stored := store.read_json(name, deadline)):
            # The metrics can be read from the disk again, but the use of the GPUs is only in the record.
            curves = {**curves, "gpuUtil": stored["gpuUtil"]}
        store.put(name, Content(json.dumps(masked(curves), separators=(",", ":")).encode()), deadline)
