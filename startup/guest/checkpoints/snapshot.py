"""`checkpoint.json` and its objects: the finished checkpoints that the bucket has. It is only ever replaced whole."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from guest.checkpoints.held_files import HeldFiles
from guest.checkpoints.layout import Files
from guest.checkpoints.names import Group, group_of_entry
from guest.contract.constants import Formats, Objects
from guest.contract.reports import CheckpointFields, TreeEntry
from guest.record.item import Item, display_name
from guest.record.tree import StoredTree, TreeBuilder
from guest.record.uploader import Uploader
from guest.util.content import document
from guest.util.timing import Deadline

SMALL_REQUEST_SECONDS = 20
# One of several nodes also keeps the last two versions of what is saved by overwriting, since another node may be a
# save behind.
VERSIONS = f"{Objects.CHECKPOINT_FILES}versions.json"


class Snapshot:
    def __init__(self, uploader: Uploader, held: HeldFiles, *, keeps_versions: bool = False) -> None:
        self._keeps_versions = keeps_versions
        # By the group's name, newest first.
        self._versions: dict[str, list[list[TreeEntry]]] = {}
        self._uploader = uploader
        self._held = held
        self._entries: dict[Group, list[TreeEntry]] = {}
        self._logs: dict[str, TreeEntry] = {}
        self._written: list[TreeEntry] | None = None
        # The objects of this snapshot, and of the one before, which stays for a reader who is in the middle of it.
        self._in_use: tuple[set[str], set[str]] = (set(), set())
        self._stored: dict[Group, Files] = {}

    def load(self, snapshot: StoredTree, deadline: Deadline) -> None:
        """Loads the checkpoint.json that an earlier boot wrote."""
        if self._keeps_versions:
            self._versions = self._uploader.store.read_json(self._uploader.record + VERSIONS, deadline) or {}
        for entry in snapshot.entries():
            self._entries.setdefault(group_of_entry(entry, snapshot.fields["folder"]), []).append(entry)

    def has(self, group: Group, files: Files) -> bool:
        return self._stored.get(group) == files

    def lacks_files(self, group: Group, files: Files) -> bool:
        """Whether the group has files that are not in the snapshot.

        Folders are ignored, as their times keep changing.
        """
        stored = self._stored.get(group, {})
        return any(not item.is_folder and stored.get(name) != item for name, item in files.items())

    def _upload(self, items: list[Item], deadline: Deadline, exact: bool) -> None:
        readable, _borrowed = self._held.borrow(items)
        # New names, so that the good snapshot's objects are never overwritten.
        self._uploader.upload_all(
            [replace(item, exact=exact) for item in readable], deadline, f"{Objects.CHECKPOINT_FILES}{time.time_ns()}/"
        )

    def add(self, group: Group, files: Files, deadline: Deadline) -> str | None:
        """Uploads a finished group. If not all of it arrives, its earlier state stands, and the cause is returned."""
        self._upload(list(files.values()), deadline, exact=True)
        entries = {item: self._uploader.entry(item) for item in files.values()}
        if absent := next((item for item, entry in entries.items() if not entry), None):
            return (
                f"{absent.display_name} was not stored: {self._uploader.errors.get(absent.path, 'the deadline passed')}"
            )
        stored = list(filter(None, entries.values()))
        earlier = self._versions.get(group.name, [])
        if self._keeps_versions and group.step is None and not (earlier and _saved(earlier[0]) == _saved(stored)):
            self._versions[group.name] = [stored, *earlier[:1]]
        self._entries[group], self._stored[group] = stored, files
        return None

    def add_logs(self, logs: Files, deadline: Deadline) -> None:
        self._upload(list(logs.values()), deadline, exact=False)
        newest = {
            item.display_name: self._uploader.entry(item) or self._logs.get(item.display_name) for item in logs.values()
        }
        self._logs = {path: entry for path, entry in newest.items() if entry}

    def groups(self) -> list[Group]:
        return list(self._entries)

    def drop_replaced(self, finished: dict[Group, Files], is_needed: Callable[[Group], bool] = lambda _: False) -> None:
        """A checkpoint that the trainer deleted leaves the snapshot once a later one is in it."""
        for group in self._entries.keys() - finished.keys():
            same_series = [other for other in finished if other.series == group.series]
            newest = max(same_series, key=lambda other: other.step or 0, default=None)
            if newest and self.has(newest, finished[newest]) and not is_needed(group):
                del self._entries[group]
                self._stored.pop(group, None)

    def write(self, folder: str, deadline: Deadline) -> bool:
        """Replaces checkpoint.json. Returns False if there was nothing new to write."""
        by_path = {entry["path"]: entry for entries in self._entries.values() for entry in entries} | self._logs
        entries = [by_path[path] for path in sorted(by_path)]
        if not entries or entries == self._written:
            return False
        fields: CheckpointFields = {
            "format": Formats.CHECKPOINT,
            "takenAt": time.time(),
            "folder": display_name(folder),
        }
        limit = Deadline(SMALL_REQUEST_SECONDS, deadline)
        if self._versions:
            self._uploader.store.put(self._uploader.record + VERSIONS, document(self._versions), limit)
        TreeBuilder(entries).put(self._uploader.store, self._uploader.record + Objects.CHECKPOINT, fields, limit)
        self._written, self._in_use = entries, (_objects(entries) | self._versioned(), self._in_use[0])
        return True

    def _versioned(self) -> set[str]:
        return _objects(entry for versions in self._versions.values() for entries in versions for entry in entries)

    def prune(self, current: list[Item], deadline: Deadline) -> None:
        """Deletes the objects of old snapshots and of failed tries, unless one holds a file of `current`."""
        uploader = self._uploader
        wanted = _objects(filter(None, map(uploader.entry, current)))
        wanted |= _objects(entry for entries in self._entries.values() for entry in entries).union(*self._in_use)
        for name in uploader.objects.keys() - wanted - self._versioned():
            uploader.forget(name)
            uploader.store.delete(uploader.record + name, Deadline(SMALL_REQUEST_SECONDS, deadline))
            del uploader.objects[name]


def _saved(entries: list[TreeEntry]) -> set[tuple[str, str]]:
    """What tells one save from another. Folders do not, as their times keep changing."""
    return {(each["path"], each["modifiedNs"]) for each in entries if "object" in each or "target" in each}


def _objects(entries: Iterable[TreeEntry]) -> set[str]:
    """The objects that these entries use in this attempt's own record."""
    return {entry["object"] for entry in entries if "object" in entry and "record" not in entry}
