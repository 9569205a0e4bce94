"""The second copy of the evidence, on the Hub: which files go there, under which names, and in which order."""

import fnmatch
import queue
import time
from collections.abc import Iterator

from guest.config import Config
from guest.contract.constants import Formats, Objects
from guest.contract.reports import Checksum, HubFile, HubManifest, HubSummary, Missing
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
MAX_BATCH_FILES = 1000
TARGET_COMMITS = 30
# Files that are not for LFS travel inside the commit, which is held in memory.
BATCH_BYTES = 16 << 20
HOLDS_SECRET = "it is binary and holds a secret, so only the bucket has it"


def batches(files: dict[str, Item]) -> Iterator[dict[str, Item]]:
    """Splits files into commits, smallest first, within the limits on a commit's files and bytes."""
    most = min(max(BATCH_FILES, len(files) // TARGET_COMMITS), MAX_BATCH_FILES)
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
        self._stored: dict[str, Checksum] = {}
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
        """Queues the small files that explain the ending, so that they arrive first."""
        name = Objects.WORKLOAD_TAIL if self._clean else Objects.WORKLOAD_LOG
        self._queue({report.path: report, **({name: tail[0]} if tail else {})})
        self._queue({f"logs_{object_name(item)}": item for item in sentinels})

    def add(self, logs: list[Item], evidence: Evidence) -> None:
        """Queues all the other files. Nothing can be queued after this."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        named = {item.path.replace(Objects.WORKLOAD_LOG, f"workload_{stamp}.log"): item for item in logs}
        for item in evidence.worker_logs:
            name = object_name(item).replace(Objects.WORKER_LOGS, "worker_logs/workspace_logs/", 1)
            named[name.replace(f"{Objects.OUTPUTS}logs/", "worker_logs/", 1)] = item
        self._queue(named)
        self._queue({self._result_name(item) or object_name(item): item for item in evidence.declared})
        self._queue({result: item for item in evidence.outputs if (result := self._result_name(item))})
        self._groups.put(None)

    def _result_name(self, item: Item) -> str | None:
        """The name on the Hub of a file in one of the usual result folders, or None for any other file."""
        issue, name = self._config.issue, object_name(item)
        if item.source == self._config.completion_sentinel:
            return "sentinel.json"
        folders = name.split("/")[:-1]
        if any(fnmatch.fnmatchcase(folder, pattern) for folder in folders for pattern in DOWNLOAD_FOLDERS):
            return None
        for folder in (f"eval_results/issue_{issue}/", f"data/issue_{issue}/", f"data/issue{issue}/"):
            if name.startswith(Objects.OUTPUTS + folder):
                return folder.replace("/", "_", 1) + name.removeprefix(Objects.OUTPUTS + folder)
        is_tensor = any(folder.startswith("analysis_tensors") for folder in folders)
        return name.removeprefix(Objects.OUTPUTS) if is_tensor else None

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
        transcript_name = Objects.TRANSCRIPT if self._clean else Objects.HUB_CRASH_TRANSCRIPT
        closing = {Objects.HUB_MANIFEST: json_bytes(self._manifest()), transcript_name: transcript()}
        closed = self._commit({name: Item.of(name, data) for name, data in closing.items()})
        if not self._deadline.passed():
            is_whole = all(entry["reason"] == HOLDS_SECRET for entry in self._missing())
            self.outcome = "ok" if closed and is_whole else "failed_uploads"

    def _missing(self) -> list[Missing]:
        absent = {name: item for name, item in self._wanted.items() if name not in self._stored}
        return [
            {"path": item.display_name, "reason": self._errors.get(name, self.outcome)} for name, item in absent.items()
        ]

    def _manifest(self) -> HubManifest:
        files: list[HubFile] = [
            {"path": self._wanted[name].display_name, "hubPath": name, **facts} for name, facts in self._stored.items()
        ]
        return {"format": Formats.HUB_MANIFEST, "files": files, "missing": self._missing()}

    def wait(self) -> None:
        self._deadline.wait_until(lambda: self._thread is None or not self._thread.is_alive())

    def summary(self) -> HubSummary:
        return {
            "repo": self._config.hub_repo,
            "folder": self._folder,
            "outcome": self.outcome,
            "missing": self._missing(),
        }
