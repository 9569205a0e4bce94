"""The second copy of the evidence, on the Hub: which files go there, under which names, and in which order."""

import fnmatch
import queue
import time
from collections.abc import Iterator

from guest.config import Config, Json
from guest.evidence.collect import Evidence
from guest.machine.journal import Ending
from guest.record.item import Item, object_name
from guest.saving.hub import Hub
from guest.util.console import say, transcript
from guest.util.content import Unreadable, json_bytes
from guest.util.net import NetError
from guest.util.timing import Deadline, OutOfTime, start

DOWNLOAD_FOLDERS = ("hf_dl", "g*_dl", "store")
# The Hub advises commits of under 100 files, but also allows only about 128 commits an hour.
BATCH_FILES = 99
MOST_BATCH_FILES = 1000
TARGET_COMMITS = 30
# Files that are not for LFS travel inside the commit, which is held in memory.
BATCH_BYTES = 16 << 20
HOLDS_SECRET = "it is binary and holds a secret, so only the bucket has it"


def batches(files: dict[str, Item]) -> Iterator[dict[str, Item]]:
    most = min(max(BATCH_FILES, len(files) // TARGET_COMMITS), MOST_BATCH_FILES)
    batch: dict[str, Item] = {}
    size = 0
    for path, item in sorted(files.items(), key=lambda pair: pair[1].size):
        weight = item.size if item.size <= BATCH_BYTES else BATCH_BYTES // 8
        if batch and (len(batch) >= most or size + weight > BATCH_BYTES or item.size > 8 * BATCH_BYTES):
            yield batch
            batch, size = {}, 0
        batch[path] = item
        size += weight
    if batch:
        yield batch


class HubCopy:
    def __init__(self, config: Config, ending: Ending, token: str | None, deadline: Deadline) -> None:
        self._config = config
        self._clean = ending.clean
        self._deadline = deadline
        self._folder = f"issue{config.issue}_{'done' if ending.clean else 'partial'}/{config.attempt_id}"
        self._hub = Hub(str(config.hub_repo), token or "", deadline)
        self._groups: queue.Queue[dict[str, Item] | None] = queue.Queue()
        self._wanted: dict[str, Item] = {}
        self._stored: dict[str, Json] = {}
        self._errors: dict[str, str] = {}
        self._thread = start("the copy to the Hub", self._work) if token else None
        self.outcome = "timeout" if token else "skipped_no_token"
        if not token:
            say("NO HUB CREDENTIALS: HF_TOKEN could not be read, so nothing goes to the Hub")

    def _queue(self, files: dict[str, Item]) -> None:
        fresh = {name: item for name, item in files.items() if item.is_file and name not in self._wanted}
        self._wanted = {**self._wanted, **fresh}
        self._groups.put(fresh)

    def begin(self, report: Item, tail: list[Item], sentinels: list[Item]) -> None:
        name = "workload_tail.log" if self._clean else "workload.log"
        self._queue({report.path: report, **({name: tail[0]} if tail else {})})
        self._queue({f"logs_{object_name(item)}": item for item in sentinels})

    def add(self, logs: list[Item], evidence: Evidence) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        named = {item.path.replace("workload.log", f"workload_{stamp}.log"): item for item in logs}
        for item in evidence.worker_logs:
            name = object_name(item).replace("worker_logs/", "worker_logs/workspace_logs/", 1)
            named[name.replace("outputs/logs/", "worker_logs/", 1)] = item
        self._queue(named)
        self._queue({self._result_name(item) or object_name(item): item for item in evidence.declared})
        self._queue({result: item for item in evidence.outputs if (result := self._result_name(item))})
        self._groups.put(None)

    def _result_name(self, item: Item) -> str | None:
        issue, name = self._config.issue, object_name(item)
        if item.source == self._config.completion_sentinel:
            return "sentinel.json"
        folders = name.split("/")[:-1]
        if any(fnmatch.fnmatchcase(folder, pattern) for folder in folders for pattern in DOWNLOAD_FOLDERS):
            return None
        for folder in (f"eval_results/issue_{issue}/", f"data/issue_{issue}/", f"data/issue{issue}/"):
            if name.startswith(f"outputs/{folder}"):
                return folder.replace("/", "_", 1) + name.removeprefix(f"outputs/{folder}")
        return name.removeprefix("outputs/") if any(f.startswith("analysis_tensors") for f in folders) else None

    def _commit(self, files: dict[str, Item]) -> bool:
        try:
            summary = f"{self._config.lane} {self._config.attempt_id}: {len(files)} files"
            stored = self._hub.commit(summary, {f"{self._folder}/{name}": item for name, item in files.items()})
            self._stored.update({path.removeprefix(f"{self._folder}/"): facts for path, facts in stored.items()})
            for name in files.keys() - self._stored.keys():
                self._errors[name] = (
                    HOLDS_SECRET if f"{self._folder}/{name}" in self._hub.withheld else "the repository ignores it"
                )
            return True
        except (NetError, OutOfTime, Unreadable) as error:
            say(f"NOT ON THE HUB: {len(files)} files: {error}")
            self._errors.update(dict.fromkeys(files, str(error)))
            return False

    def _work(self) -> None:
        first = True
        while (group := self._groups.get()) is not None:
            for batch in [group] if first else batches(group):
                self._commit(batch)
            first = False
        story = "persist_transcript.log" if self._clean else "crash_persist_transcript.log"
        closing = {"hub_manifest.json": json_bytes(self._manifest()), story: transcript()}
        closed = self._commit({name: Item.of(name, data) for name, data in closing.items()})
        if not self._deadline.passed():
            is_whole = all(entry["reason"] == HOLDS_SECRET for entry in self._missing())
            self.outcome = "ok" if closed and is_whole else "failed_uploads"

    def _missing(self) -> list[Json]:
        absent = {name: item for name, item in self._wanted.items() if name not in self._stored}
        return [{"path": item.shown, "reason": self._errors.get(name, self.outcome)} for name, item in absent.items()]

    def _manifest(self) -> Json:
        files = [{"path": self._wanted[name].shown, "hubPath": name, **facts} for name, facts in self._stored.items()]
        return {"format": 1, "files": files, "missing": self._missing()}

    def wait(self) -> None:
        self._deadline.wait_until(lambda: self._thread is None or not self._thread.is_alive())

    def summary(self) -> Json:
        return {
            "repo": self._config.hub_repo,
            "folder": self._folder,
            "outcome": self.outcome,
            "missing": self._missing(),
        }
