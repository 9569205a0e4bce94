"""Tells a checkpoint that the trainer has finished from one that it has not. docs/resuming.md states these rules."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from guest.checkpoints.formats import absent_last_file, is_text
from guest.checkpoints.layout import TICK, Files, Layout, compare, latest_save
from guest.checkpoints.names import LINKS, LOG, TEMPORARY, TRAINING_STATE, UNNUMBERED, Group, group_of
from guest.machine.processes import OpenFiles
from guest.record.item import Item

# A save that looks incomplete beside earlier ones may simply be different. It counts as finished once it has not
# changed for this many seconds.
LONG_QUIET = 300


class Writers(Enum):
    """The state of the processes that write the checkpoints."""

    RUNNING = auto()
    # They exited successfully after SIGTERM.
    STOPPED = auto()
    # They crashed or were killed.
    FAILED = auto()
    # The workload succeeded, so all that it left is as it meant it.
    SUCCEEDED = auto()


@dataclass(frozen=True)
class Scan:
    """What is known about the writers when the folder is listed. Times are in epoch seconds."""

    # The present, or the time at which the writers ended.
    now: float
    # A save counts as finished after this many seconds without a write, unless earlier saves show what it must hold.
    settle: float
    writers: Writers = Writers.RUNNING
    # What is open for writing, or was when its writers were killed.
    open_files: OpenFiles = field(default_factory=dict)
    alive: frozenset[int] = frozenset()
    signalled_at: float = float("inf")


@dataclass(frozen=True)
class Unfinished:
    reason: str
    # When it last changed.
    changed_at: float
    # The file that is open or changing, if that is the reason.
    busy: Item | None = None


def _change_times(files: Files) -> list[float]:
    return sorted(item.changed_ns / 1e9 for item in files.values())


def _without_temporary(files: Files) -> Files:
    return {name: item for name, item in files.items() if not TEMPORARY.search(name)}


class CheckpointTracker:
    """Decides which checkpoints are finished, from successive listings of the checkpoint folder."""

    def __init__(self, *, is_first_node: bool = True) -> None:
        self._is_first_node = is_first_node
        # The last finished state of each group, which stays until the trainer has finished something in its place.
        self.finished: dict[Group, Files] = {}
        self.unfinished: dict[Group, Unfinished] = {}
        # Logs, metrics and the folders that hold them. They are copied as they are, and hold no checkpoint back.
        self.logs: Files = {}
        self._groups: dict[Group, Files] = {}
        self._layouts: dict[str, dict[object, Layout]] = defaultdict(dict)
        # The unnumbered files as they were in the longest pause since the last finished save, and that pause.
        self._between_saves: tuple[Files, float] = {}, 0
        self._open_by: dict[Item, set[int]] = {}
        self._abandoned: set[Item] = set()
        self._open_since: dict[str, float] = {}
        self._other_logs: set[str] = set()

    def update(self, files: Files, scan: Scan) -> None:
        """Takes a new listing, and updates `finished`, `unfinished` and `logs`."""
        self._follow_writers(files, scan)
        self._group_files(files)
        self.unfinished = {}
        # Numbered checkpoints are decided first and links last, because a file or link such as `latest` is finished
        # only if the checkpoint that it points to is.
        for group in sorted(self._groups, key=lambda each: (each.step is None, each.step or 0, each.name)):
            members, before = self._groups[group], self.finished.get(group, {})
            written = {name: item for name, item in self._state_files(members).items() if before.get(name) != item}
            if scan.writers is Writers.SUCCEEDED:
                self._accept(group, members, written, scan)
            elif written and (problem := self._problem(group, written, scan)):
                self.unfinished[group] = problem
            elif written:
                self._accept(group, _without_temporary(members), written, scan)
            elif not before:
                self.unfinished[group] = Unfinished("it is empty", _change_times(members)[-1])
            # A trainer may delete its last save before it writes the next, so a deletion alone changes nothing.
            elif self._state_files(before).keys() <= members.keys():
                self.finished[group] = _without_temporary(members)
        self._forget_replaced(scan)

    def forget_layouts(self) -> None:
        self._layouts.clear()

    def state_files(self) -> dict[Group, Files]:
        """The files of each group in the last listing, whether it is finished or not."""
        return {group: self._state_files(files) for group, files in self._groups.items()}

    def _follow_writers(self, files: Files, scan: Scan) -> None:
        """Notes which files are open, which were left open by a process that has ended, and which are logs."""
        ended = {item for item, pids in self._open_by.items() if pids.isdisjoint(scan.alive)}
        self._abandoned = set() if scan.writers is Writers.STOPPED else (self._abandoned | ended) & {*files.values()}
        self._open_by = {item: pids for item in files.values() if (pids := scan.open_files.get(item.inode))}
        # A text file that stays open and has never been part of a save is a log, whatever its name.
        saved = self.finished.get(UNNUMBERED, {})
        opened = [name for name, item in files.items() if item in self._open_by and name not in saved]
        self._open_since = {name: self._open_since.get(name, scan.now) for name in opened}
        for name, since in self._open_since.items():
            may_be_state = group_of(name, False) != UNNUMBERED or TRAINING_STATE.search(name) or TEMPORARY.search(name)
            if not may_be_state and scan.now - since >= scan.settle and is_text(files[name]):
                self._other_logs.add(name)

    def _is_log(self, name: str, item: Item) -> bool:
        return not item.is_folder and (name in self._other_logs or bool(LOG.search(name)))

    def _state_files(self, files: Files) -> Files:
        """The files that hold training state: all but folders and logs."""
        return {name: item for name, item in files.items() if not item.is_folder and not self._is_log(name, item)}

    def _group_files(self, files: Files) -> None:
        groups: dict[Group, Files] = defaultdict(dict)
        self.logs = {}
        for name, item in files.items():
            group = group_of(name, item.is_folder)
            if group == UNNUMBERED and self._is_log(name, item):
                self.logs[name] = item
            else:
                groups[LINKS if item.is_link and group == UNNUMBERED else group][name] = item
        if not self._state_files(groups[UNNUMBERED]):
            self.logs.update(_without_temporary(groups.pop(UNNUMBERED)))
        self._groups = groups

    def _accept(self, group: Group, members: Files, written: Files, scan: Scan) -> None:
        """Marks a group as finished, and remembers its layout for comparison with later saves."""
        self.finished[group] = members
        known = self._layouts[group.series]
        if group == UNNUMBERED:
            self._between_saves = {}, 0
            if save := latest_save(_without_temporary(written), scan.settle):
                layout = Layout.of(save)
                known[frozenset(layout.counts)] = layout
        elif group != LINKS and (save := self._state_files(members)):
            known[group] = Layout.of(save)
            # The last two are kept, since one checkpoint may have a file more than the others.
            for old in list(known)[:-2]:
                del known[old]

    def _learn_from_overwriting(self, written: Files, scan: Scan) -> None:
        """Learns the layout of a whole save from a trainer that saves too often for any pause to mark a save's end.

        Once it begins to overwrite its files, what the folder held in the longest pause before that was a whole save.
        """
        save = latest_save(_without_temporary(written), scan.settle)
        if not save:
            return
        earlier, earlier_pause = self._between_saves
        again = [(item, save[name]) for name, item in earlier.items() if save.get(name, item) != item]
        # A file that has only grown may be getting its next part.
        if any(new.size <= old.size or new.inode != old.inode for old, new in again):
            if save.keys() <= earlier.keys():
                layout = Layout.of(earlier)
                self._layouts[UNNUMBERED.series][frozenset(layout.counts)] = layout
            earlier, earlier_pause = self._between_saves = {}, 0
        pause = scan.now - _change_times(save)[-1]
        is_at_rest = self._open_by.keys().isdisjoint(written.values()) and pause >= Layout.of(save).seconds + TICK
        if is_at_rest and (pause > earlier_pause or save.keys() > earlier.keys()):
            self._between_saves = save, pause

    def _problem(self, group: Group, written: Files, scan: Scan) -> Unfinished | None:
        """Why a group that has changed is not finished, or None if it is."""
        if group == UNNUMBERED:
            self._learn_from_overwriting(written, scan)
        newest = max(written, key=lambda name: written[name].changed_ns)
        changed_at = written[newest].changed_ns / 1e9
        if name := next((name for name, item in written.items() if item in self._open_by), None):
            return Unfinished(f"{name} is open for writing", changed_at, written[name])
        if group.step is None and (other := self._unfinished_target(group, written, scan)):
            return Unfinished(f"{newest} may point to {other.name or 'a save'}, which is not finished", changed_at)
        if group == LINKS:
            return None
        if not (complete := _without_temporary(written)):
            return Unfinished("it has only temporary files", changed_at)

        is_new = group != UNNUMBERED and group not in self.finished
        found = compare(complete, list(self._layouts[group.series].values()), is_new_checkpoint=is_new)
        damage = found.damage or self._abandoned_file(written)
        absent = (is_new and self._is_first_node and absent_last_file(list(complete))) or found.absent
        # A save on SIGTERM need not write over every file that a periodic one does.
        if scan.writers is Writers.STOPPED and not is_new and _change_times(written)[0] >= scan.signalled_at - TICK:
            absent = None
        # A trainer that has crashed in its last save may hang instead of exiting, so its silence proves nothing.
        if found.smaller and scan.writers is not Writers.STOPPED and changed_at >= scan.signalled_at - TICK:
            return Unfinished(f"{found.smaller} is smaller than in the save before", changed_at)
        quiet, has_later = scan.now - changed_at, self._has_begun_later_checkpoint(group, changed_at)
        if damage or absent:
            timeout = LONG_QUIET if is_new else min(LONG_QUIET, 30 * scan.settle)
            if quiet >= (scan.settle if has_later and not damage else timeout):
                return None
            return Unfinished(damage or f"it lacks {absent}", changed_at)
        if has_later or quiet >= scan.settle or scan.writers is Writers.STOPPED:
            return None
        if scan.writers is Writers.FAILED:
            reason = "the workload ended just after writing to it, and no earlier save shows that it is whole"
            return None if found.is_like_earlier else Unfinished(reason, changed_at)
        if found.is_like_earlier and quiet >= found.seconds + TICK:
            return None
        return Unfinished(f"{newest} keeps changing", changed_at, written[newest])

    def _abandoned_file(self, written: Files) -> str | None:
        names = (name for name, item in written.items() if item in self._abandoned)
        return next((f"{name} was open when its writer ended" for name in names), None)

    def _has_begun_later_checkpoint(self, group: Group, changed_at: float) -> bool:
        """Whether the trainer has begun a later checkpoint since then."""
        return any(
            _change_times(self._state_files(files) or files)[0] >= changed_at + (TICK if group == UNNUMBERED else 0)
            for other, files in self._groups.items()
            if other.step is not None
            and (group.step is None or (other.series == group.series and other.step > group.step))
        )

    def _unfinished_target(self, group: Group, written: Files, scan: Scan) -> Group | None:
        """The unfinished checkpoint that this group may point to, if any.

        A link's target is known. A plain file such as `latest` may name any checkpoint that was begun before it was
        written.
        """
        if group == UNNUMBERED:
            changed_at = _change_times(written)[-1]
            recent = [other for other, state in self.unfinished.items() if changed_at - state.changed_at < scan.settle]
            return next((other for other in recent if _change_times(self._groups[other])[0] < changed_at), None)
        for name, link in written.items():
            target = os.path.normpath(os.path.join(os.path.dirname(name), str(link.target)))
            for other in self.unfinished:
                if target in self._groups[other] or (other.name and f"/{other.name}/" in f"/{target}/"):
                    return other
        return None

    def _forget_replaced(self, scan: Scan) -> None:
        """Forgets a checkpoint that the trainer deleted, once a later one of its series is finished."""
        for group in self.finished.keys() - self._groups.keys():
            changed_at = _change_times(self.finished[group])[-1]
            same_series = [
                self.finished[other] for other in self._groups.keys() & self.finished if other.series == group.series
            ]
            if scan.writers is Writers.SUCCEEDED or any(
                _change_times(files)[-1] >= changed_at for files in same_series
            ):
                del self.finished[group]
