"""Brings back what earlier attempts saved: this lane's own to resume from, and other lanes' as inputs."""

from pathlib import Path

from guest.checkpoints.merge import read_attempt
from guest.cloud.store import Store
from guest.config import Config
from guest.contract.constants import Objects
from guest.contract.reports import TreeEntry
from guest.download.downloader import Downloader
from guest.environment import paths
from guest.record.item import Item, display_name, exact_name
from guest.record.tree_batches import write_in_batches
from guest.record.tree_writer import BadRecord, TreeWriter
from guest.record.uploader import Uploader
from guest.util.console import say
from guest.util.warnings import warn


def fetch_outputs(config: Config, source: str, folder: Path, downloader: Downloader) -> None:
    """Puts the outputs of `source`, which is `LANE/ATTEMPT`, in the folder."""
    lane, attempt_id = source.split("/")
    entries = read_attempt(Store(config.bucket), lane, attempt_id, downloader.deadline).outputs(for_resume=False)
    write_in_batches(TreeWriter(config.bucket, downloader), entries, lambda entry: folder / _relative(entry))


class Restore:
    def __init__(self, config: Config, uploader: Uploader, downloader: Downloader) -> None:
        self._config = config
        self._uploader = uploader
        self._deadline = downloader.deadline
        self._writer = TreeWriter(config.bucket, downloader)
        self.resumed_from: str | None = None

    def _place(self, entry: TreeEntry) -> Path:
        if entry["path"].startswith(Objects.OUTPUTS):
            return self._config.root / _relative(entry)
        path = Path("/", _relative(entry))
        # Only the parent is resolved, so that a link at this path is replaced and not followed.
        return paths.on_machine(self._config, path.parent) / path.name

    def resume(self) -> None:
        config = self._config
        for attempt_id in config.resume_from:
            saved = read_attempt(self._uploader.store, config.lane, attempt_id, self._deadline, config.node_rank)
            # The launch checks this too, but that attempt may still have been saving then.
            if saved.is_partial and not (saved.snapshot or saved.had_snapshot or config.allow_partial):
                advice = "Run `lanes rescue` for it, or pass --allow-partial"
                raise BadRecord(f"{attempt_id} has unsaved files and no complete checkpoint. {advice}")
            if not (entries := saved.outputs(for_resume=True)):
                continue
            say(f"resuming from {attempt_id}: {len(entries)} files, links and folders")
            if saved.is_partial:
                warn("partial_resume", f"{attempt_id} has unsaved files, and this attempt resumed without them.")
            write_in_batches(self._writer, entries, self._place)
            # They are this attempt's outputs too. Unless they change, its manifest points to the objects that exist.
            for entry in entries:
                if "object" in entry:
                    item = Item.of(exact_name(entry), self._place(entry))
                    self._uploader.known[item.path] = {"version": item.version, "entry": {**entry, **item.describe()}}
            self.resumed_from = attempt_id
            return
        if config.resume_from:
            warn(
                "nothing_to_resume", "No earlier attempt saved anything to resume from, so the workload starts afresh."
            )


def _relative(entry: TreeEntry) -> str:
    return checked_name(exact_name(entry).partition("/")[2])


def checked_name(name: str) -> str:
    if {"", ".", ".."} & set(name.split("/")):
        raise BadRecord(f"the name {display_name(name)} would lead outside its folder")
    return name
