"""The second copy of the evidence, on the Hub: which files go there, under which names, and in which order."""

import fnmatch
import queue
import threading
import time
from collections.abc import Callable, Iterator

from guest.config import Config
from guest.contract.constants import Formats, Objects
from guest.contract.reports import HubFile, HubSummary, Missing
from guest.evidence.evidence import Evidence
from guest.evidence.file_queue import FileQueue
from guest.evidence.tally import Tally
from guest.machine.journal import Ending
from guest.machine.spool import Keys, Spool, compact_json
from guest.record.item import Item, object_name
from guest.saving.hub import Hub
from guest.util.console import say, transcript
from guest.util.content import Unreadable, masked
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


def batches(files: dict[str, Item], total: int = 0) -> Iterator[dict[str, Item]]:
    """Splits files into commits, smallest first, within the limits on a commit's files and bytes.

    `total` is the size of the group that they are part of.
    """
    most = min(max(BATCH_FILES, max(len(files), total) // TARGET_COMMITS), MAX_BATCH_FILES)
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


def _worker_log_name(item: Item) -> str:
    name = object_name(item).replace(Objects.WORKER_LOGS, "worker_logs/workspace_logs/", 1)
    return name.replace(f"{Objects.OUTPUTS}logs/", "worker_logs/", 1)


class HubCopy:
    def __init__(
        self, config: Config, ending: Ending, token: str | None, deadline: Deadline, evidence: Evidence
    ) -> None:
        self._config = config
        self._clean = ending.clean
        self._deadline = deadline
        self._evidence = evidence
        self._folder = f"issue{config.issue}_{'done' if ending.clean else 'partial'}/{config.attempt_id}"
        self._folder += f"_node{config.node_rank}" if config.node_rank else ""
        self._hub = Hub(str(config.hub_repo), token or "", deadline)
        self._lock = threading.RLock()
        self._groups: queue.Queue[dict[str, Item] | None] = queue.Queue()
        self._logs: dict[str, Item] = {}
        self._names = Keys()
        # A file for the Hub is in one of these until it is stored, or has failed.
        self._queues: list[FileQueue] | None = None
        self._waiting: dict[str, Item] = {}
        self._stored, self._failed = Spool(), Tally()
        self._is_whole = True
        self.outcome = "timeout" if token else "skipped_no_token"
        self._thread = start("the copy to the Hub", self._work) if token else None
        if not token:
            say("NO HUB CREDENTIALS: HF_TOKEN could not be read, so nothing goes to the Hub")

    def _want(self, files: dict[str, Item]) -> dict[str, Item]:
        with self._lock:
            fresh = {name: item for name, item in files.items() if self._names.add(name)}
            self._waiting.update(fresh)
            return fresh

    def begin(self, report: Item, tail: list[Item], sentinels: list[Item]) -> None:
        """Queues the small files that explain the ending, so that they arrive first."""
        name = Objects.WORKLOAD_TAIL if self._clean else Objects.WORKLOAD_LOG
        self._groups.put(self._want({report.path: report, **({name: tail[0]} if tail else {})}))
        self._groups.put(self._want({f"logs_{object_name(item)}": item for item in sentinels}))

    def add(self, logs: list[Item]) -> None:
        """Queues the logs. The evidence follows them, once it has been listed."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._logs = self._want({log.path.replace(Objects.WORKLOAD_LOG, f"workload_{stamp}.log"): log for log in logs})
        self._groups.put(None)

    def _result_name(self, name: str) -> str | None:
        """The name on the Hub of a path in one of the usual result folders, or None for any other path."""
        issue, folders = self._config.issue, name.split("/")[:-1]
        if any(fnmatch.fnmatchcase(folder, pattern) for folder in folders for pattern in DOWNLOAD_FOLDERS):
            return None
        for folder in (f"eval_results/issue_{issue}/", f"data/issue_{issue}/", f"data/issue{issue}/"):
            if name.startswith(Objects.OUTPUTS + folder):
                return folder.replace("/", "_", 1) + name.removeprefix(Objects.OUTPUTS + folder)
        is_tensor = any(folder.startswith("analysis_tensors") for folder in folders)
        return name.removeprefix(Objects.OUTPUTS) if is_tensor else None

    def _output_name(self, item: Item) -> str | None:
        is_sentinel = item.source == self._config.completion_sentinel
        return "sentinel.json" if is_sentinel else self._result_name(object_name(item))

    def _selected(self) -> list[FileQueue]:
        """The workers' logs, the declared outputs and the results, in queues apart from the bucket's."""
        with self._lock:
            self._queues = self._queues or [
                self._evidence.worker_logs.select(bool),
                self._evidence.declared.select(bool),
                self._evidence.outputs.select(lambda folder: self._result_name(folder) is not None),
            ]
            return self._queues

    def _commit(self, files: dict[str, Item]) -> bool:
        stored, problem = {}, None
        try:
            summary = f"{self._config.lane} {self._config.attempt_id}: {len(files)} files"
            stored = self._hub.commit(summary, {f"{self._folder}/{name}": item for name, item in files.items()})
        except (NetError, OutOfTime, Unreadable) as error:
            say(f"NOT ON THE HUB: {len(files)} files: {error}")
            problem = str(error)
        with self._lock:
            for name in filter(self._waiting.__contains__, files):
                item, path = self._waiting.pop(name), f"{self._folder}/{name}"
                if path in stored:
                    entry: HubFile = {"path": item.display_name, "hubPath": name, **stored[path]}
                    self._stored.append(entry)
                else:
                    reason = problem or (HOLDS_SECRET if path in self._hub.withheld else "the repository ignores it")
                    self._failed.add(item.path, reason)
                    self._is_whole &= reason == HOLDS_SECRET
        return problem is None

    def _commit_queue(self, files: FileQueue, name_of: Callable[[Item], str | None], more: dict[str, Item]) -> None:
        total = sum(len(names) for _, _, names in files.rest())
        while not self._deadline.passed() and ((batch := files.peek()) or more):
            with self._lock:
                if batch:
                    files.remove(batch, [])
                    more |= self._want({name: item for item in batch.items if (name := name_of(item))})
            for commit in batches(more, total):
                self._commit(commit)
            more = {}

    def _work(self) -> None:
        first, evidence = True, self._evidence
        while (group := self._groups.get()) is not None:
            for batch in [group] if first else batches(group):
                self._commit(batch)
            first = False
        self._deadline.wait_until(lambda: evidence.is_complete or evidence.listing.passed())
        worker_logs, declared, results = self._selected()
        self._commit_queue(worker_logs, _worker_log_name, self._logs)
        self._commit_queue(declared, lambda item: self._output_name(item) or object_name(item), {})
        self._commit_queue(results, self._output_name, {})
        transcript_name = Objects.TRANSCRIPT if self._clean else Objects.HUB_CRASH_TRANSCRIPT
        closing = {Objects.HUB_MANIFEST: self._manifest(), transcript_name: transcript()}
        closed = self._commit({name: Item.of(name, data) for name, data in closing.items()})
        if not self._deadline.passed():
            self.outcome = "ok" if closed and self._is_whole and evidence.is_complete else "failed_uploads"

    def _missing(self) -> list[Missing]:
        """Gives up on all that is not stored yet, and lists what the Hub lacks."""
        with self._lock:
            for item in self._waiting.values():
                self._failed.add(item.path, self.outcome)
            for files in self._selected():
                for _, folder, names in files.rest():
                    self._failed.add_all(folder, names, self.outcome)
            self._waiting, self._queues = {}, [FileQueue()] * 3
            self._failed.uncounted = self._evidence.missing.uncounted
            return self._failed.listed()

    def _manifest(self) -> bytes:
        fields = compact_json(masked({"format": Formats.HUB_MANIFEST, "missing": self._missing()})).encode()
        files = b"".join(page.replace(b"\n", b",") for page in self._stored.pages())
        return b'%b,"files":[%b]}\n' % (fields[:-1], files[:-1])

    def wait(self) -> None:
        self._deadline.wait_until(lambda: self._thread is None or not self._thread.is_alive())

    def summary(self) -> HubSummary:
        return {
            "repo": self._config.hub_repo,
            "folder": self._folder,
            "outcome": self.outcome,
            "missing": self._missing(),
        }
