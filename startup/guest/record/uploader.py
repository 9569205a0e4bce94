"""Uploads files to the record, several at a time, and remembers exactly which ones arrived."""

import hashlib
import io
import os
import tarfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, MutableMapping
from typing import TypedDict

from guest.cloud.store import Store, Stored
from guest.contract.constants import Objects
from guest.contract.reports import TreeEntry
from guest.record.item import Item, object_name
from guest.util.content import Content, FileContent, Unreadable
from guest.util.timing import Deadline, start

WORKERS = 6
# Each object costs a round trip, so when there are many small files they are put in tar packs. When there are few, each
# stays an object of its own, which is easier to browse.
SMALL_FILE = 128 << 10
PACK_FROM_COUNT = 200
PACK_BYTES = 2 << 20


class StoredFile(TypedDict):
    """The version of a file that is in the bucket, and its entry for the manifest."""

    version: list[int]
    entry: TreeEntry


class Uploader:
    def __init__(self, store: Store, record: str, known: MutableMapping[str, StoredFile], parts: str = "") -> None:
        self.store = store
        self.record = record
        # The start of the names of the folders that large files' parts go in.
        self._parts = parts or record + Objects.PARTS
        # The files that are confirmed stored, by path.
        self.known = known
        self.errors: dict[str, Exception] = {}
        # The objects that this boot has written under a prefix, by their names in the record, with their files' paths.
        self.objects: dict[str, list[str]] = {}
        self.on_stored: Callable[[Item], None] = lambda _item: None
        self._lock = threading.Lock()
        # Uploads in progress, by path, with the file's version and the upload's deadline. A checkpoint's files are
        # outputs too, and this keeps them from being uploaded twice.
        self._under_way: dict[str, tuple[list[int], Deadline]] = {}

    def entry(self, item: Item) -> TreeEntry | None:
        """Its manifest entry, once it is stored. Links and folders have no bytes to store."""
        if not item.is_file:
            return item.describe()
        known = self.known.get(item.path)
        # A version from an earlier boot's journal lacks the change time, so only the rest is compared.
        return known["entry"] if known and known["version"] == item.version[: len(known["version"])] else None

    def is_under_way(self, item: Item) -> bool:
        version, deadline = self._under_way.get(item.path, (None, None))
        return version == item.version and deadline is not None and not deadline.passed()

    @property
    def backlog(self) -> int:
        """The number of files that are being uploaded, or waiting for their turn."""
        return len(self._under_way)

    def forget(self, name: str) -> None:
        """Call this before an object of `objects` is deleted."""
        for path in self.objects[name]:
            if (known := self.known.get(path)) and known["entry"]["object"] == name:
                del self.known[path]

    def upload(
        self, items: list[Item], deadline: Deadline, prefix: str = "", on_known: Callable[[Item], None] | None = None
    ) -> None:
        """Starts uploading the items in the background, in the order given. `on_known` gets those that are stored."""
        waiting = []
        with self._lock:
            for item in items:
                if self.is_under_way(item):
                    continue
                if not self.entry(item):
                    waiting.append(item)
                    self._under_way[item.path] = item.version, deadline
                elif on_known:
                    on_known(item)
        pack = sum(item.size <= SMALL_FILE for item in waiting) >= PACK_FROM_COUNT
        jobs = deque(_in_packs(waiting) if pack else [[item] for item in waiting])

        def work() -> None:
            while True:
                try:
                    job = jobs.popleft()
                except IndexError:
                    return
                try:
                    if deadline.passed():
                        continue
                    if len(job) == 1:
                        self._put_file(job[0], prefix, deadline)
                    else:
                        self._put_pack(job, prefix, deadline)
                except Exception as error:
                    # Whatever the cause, it is reported with these files, and this thread goes on with the others.
                    self.errors.update({item.path: error for item in job})
                finally:
                    self._release(job, deadline)

        for _ in range(min(WORKERS, len(jobs))):
            start("an upload", work)

    def _release(self, job: list[Item], deadline: Deadline) -> None:
        with self._lock:
            for item in job:
                if self._under_way.get(item.path) == (item.version, deadline):
                    del self._under_way[item.path]

    def wait(self, items: list[Item], deadline: Deadline) -> None:
        """Waits until each item's upload has succeeded or failed, or until the deadline."""
        for item in items:
            if not deadline.wait_until(lambda: not self.is_under_way(item), step=0.005):  # noqa: B023
                return

    def upload_all(self, items: list[Item], deadline: Deadline, prefix: str = "") -> bool:
        self.upload(items, deadline, prefix)
        self.wait(items, deadline)
        return all(self.entry(item) for item in items)

    def _put_file(self, item: Item, prefix: str, deadline: Deadline) -> None:
        name = prefix + object_name(item)
        with item.open() as content:
            if prefix:
                self.objects[name] = [item.path]
            # By the file's path and not the object's name, so that the final save finds a checkpoint sync's parts.
            parts = f"{self._parts}{hashlib.sha256(os.fsencode(item.path)).hexdigest()[:32]}/"
            digest = self.store.put(self.record + name, content, deadline, parts=parts)
            self._remember(item, {**_describe(item, content), "sha256": digest.sha256}, name, digest)

    def _put_pack(self, items: list[Item], prefix: str, deadline: Deadline) -> None:
        buffer = io.BytesIO()
        packed: list[tuple[Item, TreeEntry]] = []
        for item in items:
            deadline.check()
            try:
                with item.open() as content:
                    data = content.read(0, content.size)
                    entry = _describe(item, content)
            except Unreadable as error:
                self.errors[item.path] = error
                continue
            # `TarFile.addfile` would take twice as long.
            member = tarfile.TarInfo(object_name(item))
            member.size = len(data)
            buffer.write(member.tobuf(tarfile.GNU_FORMAT))
            entry.update({"sha256": hashlib.sha256(data).hexdigest(), "offset": buffer.tell()})
            buffer.write(data + bytes(-len(data) % tarfile.BLOCKSIZE))
            packed.append((item, entry))
        buffer.write(bytes(2 * tarfile.BLOCKSIZE))
        name = f"{prefix}{Objects.PACKS}{uuid.uuid4().hex}.tar"
        if prefix:
            self.objects[name] = [item.path for item in items]
        digest = self.store.put(self.record + name, Content(buffer.getvalue()), deadline)
        for item, entry in packed:
            self._remember(item, entry, name, digest)

    def _remember(self, item: Item, entry: TreeEntry, name: str, stored: Stored) -> None:
        self.known[item.path] = {
            "version": item.version,
            "entry": {**entry, "object": name, **stored.object_checksum()},
        }
        self.on_stored(item)


def _describe(item: Item, content: Content) -> TreeEntry:
    entry: TreeEntry = {**item.describe(), "size": content.size}
    notes = []
    if content.secret:
        entry["secret"] = content.secret
        notes.append("a secret's value is masked" if content.secret == "masked" else "it holds a secret's value")
    if isinstance(content, FileContent) and not item.exact and content.changed():
        notes.append("it was still changing; this is its start, up to the size that it had when opened")
    return {**entry, "note": "; ".join(notes)} if notes else entry


def _in_packs(items: list[Item]) -> list[list[Item]]:
    jobs: list[list[Item]] = []
    pack: list[Item] = []
    room = 0
    for item in items:
        if item.size > SMALL_FILE:
            jobs.append([item])
            continue
        needed = item.size + 2 * tarfile.BLOCKSIZE
        if room < needed:
            pack, room = [], PACK_BYTES
            jobs.append(pack)
        pack.append(item)
        room -= needed
    return jobs
