"""Reads metrics from JSON objects, and follows the file at $EPS_METRICS_PATH, which has one on each line."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from guest.contract.reports import MetricValue
from guest.reporting.series import Series
from guest.util.content import opened
from guest.util.timing import Deadline
from guest.util.warnings import warn

MOST_KEYS = 200
MOST_CHARACTERS = 200
BLOCK_BYTES = 1 << 20
# This much of what was read last must still be in its place, or the file has been written anew.
CHECKED_BYTES = 256
STEP_KEYS = ("step", "global_step")
# JSON has no spelling for NaN, so these are what Python's f-strings and NumPy print.
BARE_NOT_FINITE = re.compile(r"(?<=[:\s-])(nan|inf)(?=\s*[,}])")
# Every number becomes a float, so that one of a thousand digits is no error.
_decode = json.JSONDecoder(parse_int=float).decode


def _parse(text: str) -> object:
    try:
        return _decode(text)
    except ValueError:
        return _decode(BARE_NOT_FINITE.sub(lambda match: "NaN" if match[0] == "nan" else "Infinity", text))


def _flattened(entry: dict[str, object], prefix: str = "") -> Iterator[tuple[str, MetricValue]]:
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, float | str | bool | None):
            yield (prefix + key)[:MOST_CHARACTERS], value


def _as_json(value: MetricValue) -> MetricValue:
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    return value[:MOST_CHARACTERS] if isinstance(value, str) else value


class MetricTable:
    """The latest value of each key, and a series for each that has numbers."""

    def __init__(self) -> None:
        self._latest: dict[str, MetricValue] = {}
        self.series: dict[str, Series] = {}
        self._step: float | None = None
        self._entries = 0

    def add(self, text: str) -> bool:
        """False if the text is no JSON object. One without a step has the last step, or else its own number."""
        try:
            entry = _parse(text)
            if not isinstance(entry, dict):
                return False
            values = list(_flattened(entry))
        except (ValueError, RecursionError):
            return False
        self._entries += 1
        for key in STEP_KEYS:
            if isinstance(step := entry.get(key), float) and math.isfinite(step):
                self._step = step
        step = self._entries if self._step is None else self._step
        for key, value in values:
            if len(self._latest) >= MOST_KEYS and key not in self._latest:
                warn("metrics_too_many", f"Only the first {MOST_KEYS} metrics are shown. The file has them all.")
                continue
            self._latest[key] = value
            if isinstance(value, float) and key not in STEP_KEYS:
                if key not in self.series:
                    self.series[key] = Series()
                self.series[key].add((step, value))
        return True

    def latest(self) -> dict[str, MetricValue]:
        """Another thread may call this. A number that is not finite becomes text, such as "NaN"."""
        return {key: _as_json(value) for key, value in self._latest.copy().items()}


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._start_over()

    def _start_over(self) -> None:
        self.table = MetricTable()
        self._offset = 0
        self._last_read = b""

    def read(self, deadline: Deadline, is_complete: bool) -> None:
        """Reads the new lines. Only once the file `is_complete` is a last line without a line end taken."""
        if not self._path.is_file():
            return
        with opened(self._path) as content:
            checked = len(self._last_read)
            if content.size < self._offset or content.read(self._offset - checked, checked) != self._last_read:
                self._start_over()
            while self._offset < content.size and (is_complete or not deadline.passed()):
                is_skipping = is_complete and deadline.passed() and content.size - self._offset > BLOCK_BYTES
                if is_skipping:
                    warn("metrics_skipped", "There was no time to read all metrics, so some lines were skipped.")
                    self._offset = content.size - BLOCK_BYTES
                block = content.read(self._offset, BLOCK_BYTES)
                is_last = self._offset + len(block) == content.size
                length = len(block) if is_last and is_complete else block.rfind(b"\n") + 1
                if not length and is_last:
                    return
                # A line that is longer than a block counts as damaged.
                block = block[:length] or block
                self._add_lines(block.partition(b"\n")[2] if is_skipping else block)
                self._offset += len(block)
                self._last_read = block[-CHECKED_BYTES:]

    def _add_lines(self, block: bytes) -> None:
        lines = block.decode("utf-8-sig", "replace").split("\n")
        if sum(not self.table.add(line) for line in lines if line.strip()):
            warn("metrics_damaged", "$EPS_METRICS_PATH has lines that are not JSON objects. They are skipped.")
