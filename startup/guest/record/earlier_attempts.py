"""Reads what an earlier attempt saved, from its manifest and its snapshot. lanes/request/resume.ts does too."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from guest.cloud.store import Store
from guest.config import Json, node_record
from guest.contract.constants import COMPLETION_SENTINEL, SUCCESSFUL_PHASES, Objects
from guest.contract.reports import TreeEntry
from guest.record.tree import Entries, StoredTree
from guest.util.net import retry
from guest.util.timing import Deadline

TRIES = 6
# Lanes itself makes these paths in every attempt, so they are not restored.
MADE_BY_LANES = re.compile(
    rf"{Objects.OUTPUTS}eval_results(/issue_\d+(/att-[^/]+(/{re.escape(COMPLETION_SENTINEL)})?)?)?"
)


@dataclass
class SavedAttempt:
    """What an attempt left in its record."""

    # None when the attempt left no manifest.
    entries: Entries | None = None
    snapshot: Entries = field(default_factory=Entries)
    # The checkpoint folder's path in the record. It is set only if the attempt failed or has unsaved files, since the
    # files of that folder in `entries` may then be half-written.
    folder: str | None = None
    is_partial: bool = False
    # These two are for one of several nodes.
    has_succeeded: bool = False
    status: Json = field(default_factory=dict)
    # For several nodes together: whether any had a snapshot, even if no save in it was finished on all.
    had_snapshot: bool = False

    def outputs(self, *, for_resume: bool) -> Entries:
        """The entries to restore. The checkpoint folder comes from the snapshot, which has only finished checkpoints.

        If there is no snapshot, an input gets whatever the failed attempt left in that folder, and a resume gets none
        of it.
        """
        entries: Iterable[TreeEntry] = self.entries or ()
        if self.folder and (self.snapshot or for_resume):
            entries = (entry for entry in entries if not f"{entry['path']}/".startswith(f"{self.folder}/"))
        return Entries(
            entry
            for entry in itertools.chain(entries, self.snapshot)
            if is_output(entry["path"]) and not MADE_BY_LANES.fullmatch(entry["path"])
        )


def is_output(path: str) -> bool:
    return path.startswith((Objects.OUTPUTS, Objects.EXTERNAL))


def with_record(entry: TreeEntry, record: str) -> TreeEntry:
    """A file's entry names its record only if that is another than the one it was read from."""
    return {"record": record, **entry} if "object" in entry else entry


def read_document(store: Store, name: str, deadline: Deadline) -> Json:
    return retry(lambda: store.read_json(name, deadline), deadline, TRIES) or {}


def read_saved(
    store: Store,
    lane: str,
    attempt_id: str,
    deadline: Deadline,
    node: int | None = None,
    read_earlier: Callable[[str], SavedAttempt] | None = None,
) -> SavedAttempt:
    """Reads the record of an attempt's only VM, or of one `node`.

    If it lacks a manifest or a snapshot, that of the attempt it resumed is used, which `read_earlier` gives.
    """
    record = node_record(lane, attempt_id, node or 0)

    def read(name: str, folder: str = record) -> Json:
        return read_document(store, folder + name, deadline)

    def read_tree(name: str) -> tuple[Json, Entries]:
        tree = retry(lambda: StoredTree.read(store, record + name, deadline), deadline, TRIES)
        return tree.fields, Entries(with_record(each, record) for each in tree.entries())

    result = read(Objects.RESULT)
    manifest, entries = read_tree(Objects.MANIFEST)
    snapshot, snapshot_entries = read_tree(Objects.CHECKPOINT)
    status, ending = result.get("status") or read(Objects.STATUS), result.get("ending", {})
    if result and not ending["workloadStarted"]:
        return SavedAttempt()
    is_partial = any(is_output(entry["path"]) for entry in manifest.get("missing", []))
    has_succeeded = bool(manifest) and ending.get("phase") in SUCCESSFUL_PHASES and not is_partial
    # A node's success does not show that the others finished their parts of its last save.
    if has_succeeded and node is None:
        return SavedAttempt(entries)
    folder = snapshot.get("folder") or manifest.get("checkpointFolder")
    saved = SavedAttempt(entries if manifest else None, snapshot_entries, folder, is_partial, has_succeeded, status)
    # A launch that was killed leaves no spec.
    lacks_snapshot = (
        not snapshot
        and read(Objects.SPEC, node_record(lane, attempt_id, 0)).get("guest", {}).get("checkpointDir") is not None
    )
    if status.get("resumedFrom") and (lacks_snapshot or not manifest):
        before = status["resumedFrom"]
        earlier = read_earlier(before) if read_earlier else read_saved(store, lane, before, deadline)
        if not manifest:
            saved.entries, saved.is_partial = earlier.entries, earlier.is_partial
        if lacks_snapshot:
            saved.folder = saved.folder or earlier.folder
            inherited = earlier.outputs(for_resume=True)
            saved.snapshot = Entries(entry for entry in inherited if entry["path"].startswith(f"{saved.folder}/"))
    return saved
