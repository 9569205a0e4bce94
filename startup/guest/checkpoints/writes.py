"""Which of several nodes write which checkpoints. A save is whole only once each of them has stored its part."""

import re
import threading

from guest.checkpoints.layout import Files
from guest.checkpoints.names import Group
from guest.cloud.store import Store
from guest.config import Config, node_record
from guest.contract.constants import Objects
from guest.contract.reports import CheckpointWrites, SeriesWrites
from guest.util.console import say
from guest.util.net import NetError
from guest.util.timing import Deadline, OutOfTime

# A node that has written nothing this long after another finished its part of the first save has no part in it.
LAG_SECONDS = 2
STEPS_REPORTED = 20


def writers_of(series: str, reports: list[CheckpointWrites | None]) -> list[int]:
    """The nodes that write to a series. One that was not watched for long enough to tell is among them."""
    times = [each["series"][series]["othersDueAt"] for each in reports if each and series in each["series"]]
    certain_from = min((at for at in times if at is not None), default=float("inf"))

    def may_write(report: CheckpointWrites | None) -> bool:
        if not report or series in report["series"]:
            return True
        return report["watchedUntil"] is not None and report["watchedUntil"] < certain_from

    return [node for node, report in enumerate(reports) if may_write(report)]


def _may_be_shards(group: Group, files: Files) -> bool:
    """A shard has its rank in its name, so it has a number beside that of the step."""
    return any(len(re.findall(r"\d+", name)) > (group.step is not None) for name in files)


class Writes:
    """What this node has written, as opposed to what a resume has restored."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._lock = threading.Lock()
        self.restored: Files = {}
        self.report: CheckpointWrites = {"series": {}, "watchedUntil": 0}

    def _last_write(self, files: Files) -> float | None:
        own = (item.modified_ns / 1e9 for name, item in files.items() if self.restored.get(name) != item)
        return max(own, default=None)

    def see(self, groups: dict[Group, Files], unfinished: set[Group], watched_until: float | None) -> None:
        """The report is replaced and never changed, since another thread publishes it."""
        with self._lock:
            series = dict(self.report["series"])
            for group, files in sorted(groups.items(), key=lambda pair: pair[0].step or 0):
                if at := self._last_write(files):
                    known = series.get(group.series) or SeriesWrites(othersDueAt=None, lastAt=at, stored=[])
                    due = known["othersDueAt"]
                    if due is None and group not in unfinished:
                        due = at + LAG_SECONDS if _may_be_shards(group, files) else 0
                    series[group.series] = {**known, "othersDueAt": due, "lastAt": max(at, known["lastAt"])}
            self.report = {"series": series, "watchedUntil": watched_until}

    def note_stored(self, groups: list[Group]) -> None:
        with self._lock:
            series = dict(self.report["series"])
            for name, known in series.items():
                steps = sorted(group.step for group in groups if group.series == name and group.step is not None)
                series[name] = {**known, "stored": steps[-STEPS_REPORTED:]}
            self.report = {**self.report, "series": series}

    def newest_whole(self, deadline: Deadline) -> dict[str, int]:
        """By series, the newest step that all its writers have stored. Nothing if their reports cannot be read."""
        config = self._config

        def read(node: int) -> CheckpointWrites | None:
            status = self._store.read_json(node_record(config.lane, config.attempt_id, node) + Objects.STATUS, deadline)
            return status["checkpointWrites"] if status else None

        try:
            reports = [self.report if node == config.node_rank else read(node) for node in range(config.nodes)]
        except (NetError, OutOfTime) as error:
            say(f"older checkpoints stay in the snapshot, since the other nodes' are not known: {error}")
            return {}
        newest = {}
        for name, own in self.report["series"].items():
            others = [
                report and report["series"].get(name) for report in map(reports.__getitem__, writers_of(name, reports))
            ]
            if whole := [step for step in own["stored"] if all(each and step in each["stored"] for each in others)]:
                newest[name] = max(whole)
        return newest
