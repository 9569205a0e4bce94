"""Watches the checkpoint folder while the workload runs, and brings each finished checkpoint into the snapshot."""

import threading
import time

from guest.checkpoints.held_files import HeldFiles
from guest.checkpoints.layout import Files
from guest.checkpoints.names import DIAGNOSTIC, LINKS, LOG, TEMPORARY, UNNUMBERED, Group
from guest.checkpoints.rules import CheckpointTracker, Scan, Writers
from guest.checkpoints.snapshot import Snapshot
from guest.checkpoints.writes import Writes
from guest.config import Config
from guest.contract.constants import Objects
from guest.evidence.baseline import WITHOUT_CHANGE_TIME, Baseline
from guest.evidence.collect import Collector, checkpoint_path, record_path
from guest.evidence.evidence import Evidence, TooManyFiles
from guest.machine.journal import Journal
from guest.machine.processes import OpenFiles, ProcessTree
from guest.record.item import Item, ancestors, display_name
from guest.record.tree import StoredTree
from guest.record.uploader import Uploader
from guest.reporting.reporter import Reporter
from guest.util.console import say
from guest.util.net import retry
from guest.util.timing import Deadline, FractionalDeadline, repeat
from guest.util.warnings import clear_warning, warn

FOREVER = float("inf")
# During a stop there is little time, so a save counts as finished after this many seconds without a write.
SETTLE_AT_STOP = 3
# After this many checkpoint intervals, the user is warned of a checkpoint that is missing or stays unfinished.
WARN_AFTER = 2
PEER_SECONDS = 10
# The details of every file are in memory.
MAX_FILES = 250_000
# A stop lists the folder several times within Spot's 30 s.
MAX_FILES_AT_STOP = 30_000


class CheckpointSync:
    """Runs two threads: one lists the folder and decides what is finished, and the other uploads that."""

    def __init__(
        self,
        config: Config,
        uploader: Uploader,
        reporter: Reporter,
        processes: ProcessTree,
        journal: Journal,
        baseline: Baseline,
    ) -> None:
        self._config = config
        self._uploader = uploader
        self._reporter = reporter
        self._processes = processes
        self._journal = journal
        self._baseline = baseline
        self._tracker = CheckpointTracker(is_first_node=config.node_rank == 0)
        self._held = HeldFiles(config.state_dir)
        self._snapshot = Snapshot(uploader, self._held, keeps_versions=config.nodes > 1)
        self._writes = Writes(config, uploader.store) if config.nodes > 1 else None
        self._settle = min(config.checkpoint_interval / 2, 10)
        self._scanning = threading.Lock()
        self._syncing = threading.Lock()
        self._watching = Deadline(FOREVER)
        self._uploading = Deadline(FOREVER)
        self._started_at = self._synced_at = time.monotonic()
        self._due = 0.0
        self._journal_due = Deadline(0)
        self._scan_seconds = 0.0
        self._has_unpublished_save = self._is_later_boot = self._is_too_large = self._is_stopping = False
        self._files: Files = {}
        # The tracker's findings as of the last listing, for the thread that uploads.
        self._finished: dict[Group, Files] = {}
        self._logs: Files = {}
        self._sending: dict[Group, Files] = {}
        self._unfinished_since: dict[Group, float] = {}
        # Whether the last sync brought all that is finished into the snapshot.
        self.is_saved = False

    def _folder(self) -> str:
        return record_path(self._config, checkpoint_path(self._config))

    def _warn_of_size(self, limit: int) -> None:
        note = f"--checkpoint {self._config.checkpoint_dir} holds over {limit:,} files and folders, so its snapshot"
        effect = "lacks any save that was made during the stop" if self._is_stopping else "is not updated"
        advice = "They are saved as outputs, but a resume after a failure gets only the last snapshot, if any"
        warn("checkpoint_too_large", f"{note} {effect}. {advice}.")

    def _list(self, deadline: Deadline | None = None) -> Files | None:
        """None if the folder is too large to follow. What was known to be finished then stands."""
        items: list[Item] = []
        limit = MAX_FILES_AT_STOP if self._is_stopping else MAX_FILES
        evidence = Evidence(items.append, limit)
        evidence.listing = deadline or evidence.listing
        try:
            Collector(self._config, self._baseline, evidence).take_checkpoints()
        except TooManyFiles:
            self._warn_of_size(limit)
            return None
        clear_warning("checkpoint_too_large")
        start = len(self._folder()) + 1

        def key(item: Item) -> str:
            # Where the path is one file, that file's name is all there is to go by.
            return item.path[start:] or ("" if item.is_folder else "checkpoint")

        while batch := evidence.outputs.peek():
            evidence.listing.check()
            evidence.outputs.remove(batch, [])
            # The earlier listing's items are used again, so that the two do not both take memory.
            items += (old if (old := self._files.get(key(item))) == item else item for item in batch.items)
        files = {key(item): item for item in sorted(items, key=key)}
        if self._config.node_rank == 0:
            return files
        # Often every rank makes a checkpoint's folder, and only rank 0 fills it. That is no unfinished save.
        filled = {folder for name, item in files.items() if not item.is_folder for folder in ancestors(name)}
        return {name: item for name, item in files.items() if not item.is_folder or name in filled}

    def start(self) -> None:
        """Call this before the workload starts.

        What a resume has restored counts as finished, and shows a save's layout.
        """
        self._update(Scan(time.time(), self._settle, Writers.SUCCEEDED), self._list())
        if self._writes:
            # The restored saves have the files of all nodes, and this one will write only its own.
            self._tracker.forget_layouts()
            self._writes.restored = self._files
            self._report_writes(time.time())
        for group, files in self._finished.items():
            if all(map(self._uploader.entry, files.values())):
                self._snapshot.add(group, files, self._uploading)
        repeat("watching the checkpoint folder", self._watch, self._pause, self._watching)
        repeat("copying the checkpoint", self._sync_if_due, lambda: 0.2, self._watching)

    def _pause(self) -> float:
        """A folder with very many files is listed less often, so that it costs the workload little."""
        return max(min(self._settle / 4, 0.5), 20 * self._scan_seconds)

    def _update(self, scan: Scan, files: Files | None) -> None:
        self._is_too_large = files is None
        if files is None:
            return
        self._tracker.update(files, scan)
        self._files, self._logs = files, self._tracker.logs
        if self._tracker.finished != self._finished:
            self._finished = dict(self._tracker.finished)
            # So that a rescue knows which checkpoints to trust.
            self._journal.write("checkpoints", {group.name: _versions(each) for group, each in self._finished.items()})

    def _report_writes(self, watched_until: float | None) -> None:
        if self._writes and not self._is_too_large:
            self._writes.see(self._tracker.state_files(), set(self._tracker.unfinished), watched_until)
            earlier, report = self._reporter.checkpoint_writes, self._writes.report
            self._reporter.checkpoint_writes = report
            is_new = not earlier or earlier["series"].keys() != report["series"].keys() or watched_until is None
            if is_new or self._journal_due.passed():
                # A later boot reports it again.
                self._journal.write("writes", report)
                self._journal_due = Deadline(PEER_SECONDS)

    def _scan_while_running(self, settle: float, signalled_at: float, deadline: Deadline | None = None) -> None:
        now, files = time.time(), self._list(deadline)
        # Open files are read after the listing. A file that was listed half-written is then either still open, or has
        # changed by the next listing.
        open_files = self._processes.files_being_written()
        alive = frozenset(process.pid for process in self._processes.alive())
        self._update(Scan(now, settle, Writers.RUNNING, open_files, alive, signalled_at), files)
        self._report_writes(min(now, signalled_at))

    def _watch(self) -> None:
        with self._scanning:
            if self._watching.passed():
                return
            began = time.thread_time()
            # A stop cuts this listing short, since it takes seconds in a large folder.
            self._scan_while_running(self._settle, FOREVER, self._watching)
            self._scan_seconds = time.thread_time() - began
            self._warn_of_delays()
        self._hold(self._watching)

    def _waiting(self) -> dict[Group, Files]:
        return {group: files for group, files in self._finished.items() if not self._snapshot.has(group, files)}

    def _hold(self, deadline: Deadline) -> None:
        waiting = {
            group: [item for item in files.values() if not self._uploader.entry(item)]
            for group, files in self._waiting().items()
        }
        self._held.keep_only({item for items in waiting.values() for item in items})
        for group, items in waiting.items():
            if group not in self._tracker.unfinished:
                self._held.hold(items, copy=group == UNNUMBERED, deadline=deadline)

    def _warn_of_delays(self) -> None:
        now, limit, unfinished = (
            time.monotonic(),
            WARN_AFTER * self._config.checkpoint_interval,
            self._tracker.unfinished,
        )
        self._unfinished_since = {group: self._unfinished_since.get(group, now) for group in unfinished}
        late = next(
            (group for group, since in self._unfinished_since.items() if now - since > limit + self._settle), None
        )
        busy = unfinished[late].busy if late else None
        self._reporter.checkpoint_held_by = busy.display_name if busy else None
        if late:
            advice = " If that file is no part of the checkpoint, move it, or --exclude it." if busy else ""
            warn(
                "checkpoint_held_back",
                f"{self._describe(late)} is not being copied: {display_name(unfinished[late].reason)}.{advice}",
            )
        else:
            clear_warning("checkpoint_held_back")
        if now - self._started_at > limit + self._settle:
            self._warn_if_absent()

    def _describe(self, group: Group) -> str:
        return (
            f"The checkpoint {display_name(group.name)}"
            if group.step is not None
            else f"The latest save in {self._config.checkpoint_dir}"
        )

    def _warn_if_absent(self) -> None:
        if (
            self._finished
            or self._is_too_large
            or self._config.node_rank
            or any(not item.is_folder for item in self._files.values())
        ):
            clear_warning("checkpoint_missing")
            return
        note = f"The workload has written nothing to --checkpoint {self._config.checkpoint_dir}, so it cannot resume."
        warn("checkpoint_missing", f"{note} Check that the trainer saves there.")

    def _is_worth_saving(self) -> bool:
        """Whether there is anything to resume from. A file of appended results, such as JSON lines, may be enough."""
        return bool(self._finished) or any(
            item.is_file and not DIAGNOSTIC.search(name) for name, item in self._logs.items()
        )

    def _sync_if_due(self) -> None:
        now = time.monotonic()
        has_saves = now >= self._due and any(self._snapshot.lacks_files(*each) for each in self._finished.items())
        are_logs_due = now - self._synced_at >= self._config.checkpoint_interval
        if (
            has_saves
            or self._has_unpublished_save
            or (are_logs_due and not all(map(self._uploader.entry, self._logs.values())))
        ):
            with self._syncing:
                if not self._watching.passed():
                    self._sync(self._uploading)

    def _sync(self, deadline: Deadline, is_last: bool = False) -> None:
        finished, waiting, snapshot = self._finished, self._waiting(), self._snapshot
        self._synced_at, self._sending = time.monotonic(), waiting
        if not self._is_worth_saving():
            self.is_saved = is_last
            return
        newest = {group.series: group for group in sorted(waiting, key=lambda group: group.step or 0)}
        # What a resume needs is committed first, before older checkpoints use up the time.
        first = sorted(newest.values(), key=lambda group: (group.step is None, group == LINKS))
        problem = None
        for batch in (first, [group for group in waiting if group not in first]):
            is_newer = False
            for group in batch:
                # After a failed upload, unnumbered files and links are held back, since they may point to the
                # checkpoint that did not arrive.
                if group.step is not None or problem is None:
                    has_files = snapshot.lacks_files(group, waiting[group])
                    failure = snapshot.add(group, waiting[group], deadline)
                    problem, is_newer = problem or failure, is_newer or (has_files and not failure)
            if batch is first:
                snapshot.add_logs(
                    self._logs, FractionalDeadline(deadline, 1 / 4, self._config.checkpoint_interval + 10)
                )
            self._drop_replaced(finished, deadline, is_last)
            self._has_unpublished_save |= is_newer or not finished
            if snapshot.write(self._folder(), deadline) and self._has_unpublished_save:
                self._reporter.checkpoint_at = time.time()
                # Nodes that each waited for their own interval might never copy the same save.
                has_interval = finished and not self._writes
                self._due = time.monotonic() + (self._config.checkpoint_interval if has_interval else 0)
            self._has_unpublished_save = False
            if self._writes:
                self._writes.note_stored(snapshot.groups())
        self.is_saved = is_last and problem is None
        if problem:
            self._due = max(self._due, time.monotonic() + self._settle)
            warn("checkpoint_not_copied", f"A finished checkpoint is not in the snapshot, because {problem}.")
        else:
            clear_warning("checkpoint_not_copied")
        snapshot.prune(
            [*self._files.values(), *(item for files in self._finished.values() for item in files.values())], deadline
        )

    def _drop_replaced(self, finished: dict[Group, Files], deadline: Deadline, is_last: bool) -> None:
        """Of several nodes, each keeps the newest checkpoint that all have, though its trainer has deleted that."""
        if not (writes := self._writes):
            self._snapshot.drop_replaced(finished)
            return
        if not is_last and set(self._snapshot.groups()) - finished.keys():
            whole = writes.newest_whole(Deadline(PEER_SECONDS, deadline))
            self._snapshot.drop_replaced(finished, lambda group: (group.step or 0) >= whole.get(group.series, 0))

    def prepare_for_stop(self) -> None:
        """Ends the periodic listing, and holds the finished files. From here on, the caller must call `scan` itself."""
        self._is_stopping = True
        self._watching.shorten(0)
        self.scan()
        try:
            self._hold(Deadline(0.5))
        except OSError as error:
            say(f"could not set the last checkpoint aside: {error}")

    def scan(self, signalled_at: float = FOREVER) -> float:
        """Lists the folder now. Returns the seconds since an unfinished save last changed."""
        with self._scanning:
            settle = min(self._settle, SETTLE_AT_STOP) if signalled_at == FOREVER else self._settle
            self._scan_while_running(settle, signalled_at)
            return time.time() - max((state.changed_at for state in self._tracker.unfinished.values()), default=0)

    def is_being_written(self) -> bool:
        open_files = self._processes.files_being_written()
        files = self._list() or {}
        return any(item.inode in open_files for name, item in files.items() if name not in self._logs)

    def final_scan(self, writers: Writers, ended_at: float, signalled_at: float, cut_off: OpenFiles) -> None:
        """Lists the folder for the last time. `cut_off` is the files that were open when their writers were ended."""
        self._watching.shorten(0)
        with self._scanning:
            self._update(Scan(ended_at, self._settle, writers, cut_off, signalled_at=signalled_at), self._list())
            self._report_writes(min(ended_at, signalled_at) if writers is Writers.FAILED else None)
            self._reporter.checkpoint_held_by = None
            clear_warning("checkpoint_held_back")
            self._warn_if_absent()
            for group, state in list(self._tracker.unfinished.items())[:1]:
                note = f"{self._describe(group)} is not finished: {display_name(state.reason)}."
                warn("checkpoint_unfinished", f"{note} It is saved as an output, and a resume does not use it.")

    def load_journal(self) -> None:
        """On a later boot, trusts the checkpoints that the journal lists as finished, if they have not changed."""
        versions = self._journal.read("checkpoints") or {}
        self._tracker.update(self._list() or {}, Scan(time.time(), self._settle, Writers.SUCCEEDED))
        self._logs, self._is_later_boot = self._tracker.logs, True
        self._finished = {
            group: files
            for group, files in self._tracker.finished.items()
            if versions.get(group.name) == _versions(files)
        }

    def finish(self, deadline: Deadline) -> None:
        """Brings the snapshot up to date for the last time.

        An upload that is under way may be nearly done, so it gets a sixth of the time even if a newer save is waiting.
        """
        if self._is_later_boot:
            store, name = self._uploader.store, self._uploader.record + Objects.CHECKPOINT
            retry(lambda: self._snapshot.load(StoredTree.read(store, name, deadline), deadline), deadline)
        self._uploading.set_parent(deadline)
        FractionalDeadline(deadline, 1 / 6).wait_until(lambda: not self._syncing.locked())
        if any(
            self._sending.get(group) != files and self._snapshot.lacks_files(group, files)
            for group, files in self._finished.items()
        ):
            self._uploading.shorten(0)
        with self._syncing:
            self._sync(deadline, is_last=True)


def _versions(files: Files) -> dict[str, list[int]]:
    names = [name for name, item in files.items() if not (item.is_folder or LOG.search(name) or TEMPORARY.search(name))]
    return {name: files[name].version[:WITHOUT_CHANGE_TIME] for name in names}
