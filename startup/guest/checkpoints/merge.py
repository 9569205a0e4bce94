"""Puts together what the nodes of an attempt saved, as if they had shared a disk. docs/nodes.md states these rules."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from guest.checkpoints.names import LINKS, UNNUMBERED, Group, group_of_entry
from guest.checkpoints.snapshot import VERSIONS
from guest.checkpoints.writes import LAG_SECONDS, writers_of
from guest.cloud.store import Store
from guest.config import Json, node_record
from guest.contract.constants import Objects
from guest.contract.reports import TreeEntry
from guest.machine.spool import Keys
from guest.record.earlier_attempts import SavedAttempt, read_document, read_saved, with_record
from guest.record.tree import Entries
from guest.util.timing import Deadline
from guest.util.warnings import warn

Save = list[TreeEntry]
NEVER = float("inf")


@dataclass
class Node:
    record: str
    saved: SavedAttempt
    # What `snapshot.VERSIONS` holds.
    versions: Json

    def wrote(self, entry: TreeEntry) -> bool:
        """False for what a resume gave it. A rescue stores that anew, but with its old time."""
        is_own = entry["record"] == self.record if "object" in entry else "target" in entry
        return is_own and int(entry.get("modifiedNs", 0)) / 1e9 >= (self.saved.status.get("workloadStartedAt") or 0) - 1

    def write_times(self, save: Save) -> list[float]:
        return [int(entry["modifiedNs"]) / 1e9 for entry in save if self.wrote(entry)]

    def saves_of(self, group: Group) -> list[tuple[float, Save]]:
        """The versions that it wrote of an overwritten group, each with its time, newest first."""
        stored: list[Save] = self.versions.get(group.name, [])
        saves = [[with_record(entry, self.record) for entry in save] for save in stored]
        return [(max(times), save) for save in saves if (times := self.write_times(save))]


class Merge:
    def __init__(self, nodes: list[Node], rank: int) -> None:
        self._nodes = nodes
        # Where several nodes wrote the same path, each gets its own file back.
        self._order = sorted(range(len(nodes)), key=lambda node: node != rank)
        self._reports = [node.saved.status.get("checkpointWrites") for node in nodes]
        self._chosen: list[Save] = [[] for _ in nodes]

    def _union(self, of_each: list[Iterable[TreeEntry]]) -> Entries:
        paths = Keys()
        return Entries(
            entry
            for is_written in (True, False)
            for node in self._order
            for entry in of_each[node]
            if self._nodes[node].wrote(entry) == is_written and paths.add(entry["path"])
        )

    def _choose_numbered(self, groups: list[dict[Group, Save]]) -> float:
        """Takes those that every writer has. Returns when the first save after them was begun."""
        newest: dict[str, int] = {}
        left_out: dict[Group, float] = {}
        for group in {group for each in groups for group in each if group.step is not None}:
            times = [
                at
                for node, each in zip(self._nodes, groups, strict=True)
                for at in node.write_times(each.get(group, []))
            ]
            # One that was only restored is whole on every node, until one of them deletes it.
            needed = (
                writers_of(group.series, self._reports) if times else [node for node, each in enumerate(groups) if each]
            )
            if all(group in groups[node] for node in needed):
                newest[group.series] = max(group.step or 0, newest.get(group.series, 0))
                for chosen, each in zip(self._chosen, groups, strict=True):
                    chosen += each.get(group, [])
            elif times:
                left_out[group] = min(times)
        later = {group: at for group, at in left_out.items() if (group.step or 0) > newest.get(group.series, -1)}
        if later:
            name = min(later, key=later.__getitem__).name
            warn("checkpoint_not_on_all_nodes", f"Not every node had finished {name}, so it was not restored.")
        return min(later.values(), default=NEVER)

    def _has_stood_still(self, node: int, group: Group, since: float, until: float) -> bool:
        report = self._reports[node]
        if not report or group.series not in report["series"]:
            return False
        return bool(report["series"][group.series]["lastAt"] <= since and (report["watchedUntil"] or NEVER) >= until)

    def _same_save(self, group: Group, saves: dict[int, list[tuple[float, Save]]]) -> dict[int, Save]:
        """The parts of the newest save that every writer has. Without a number, only their times tell."""
        if not all(saves.values()):
            return {}
        slowest = min(saves, key=lambda node: saves[node][0][0])
        target, older = saves[slowest][0][0], max(each[-1][0] for each in saves.values())
        nearest = {node: min(each, key=lambda pair: abs(pair[0] - target)) for node, each in saves.items()}
        # A node may have skipped the copy of a save, and another's part of that lies midway between its two.
        if all(
            len(each) < 2 or abs(nearest[node][0] - target) < (each[0][0] - each[1][0]) / 3
            for node, each in saves.items()
        ):
            return {node: save for node, (_, save) in nearest.items()}
        # If the others saved twice while it wrote nothing, the nodes do not save together, and each has its own newest.
        is_independent = self._has_stood_still(slowest, group, target, older + LAG_SECONDS)
        return {node: each[0][1] for node, each in saves.items()} if is_independent else {}

    def _choose_overwritten(self, group: Group, groups: list[dict[Group, Save]], before: float) -> None:
        """What was written from `before` on may point to a checkpoint that is left out."""
        every = [node.saves_of(group) for node in self._nodes]
        if any(every):
            saves = {
                node: [each for each in every[node] if each[0] < before]
                for node in writers_of(group.series, self._reports)
            }
            parts = self._same_save(group, saves)
            if not parts and before == NEVER:
                warn("checkpoint_not_on_all_nodes", "No save was finished on every node, so none of them was restored.")
            for rank, part in parts.items():
                self._chosen[rank] += part
        # The rest is logs, and what was only restored. That stands in for the files of a save that is left out.
        for node, chosen, each, saves_of_node in zip(self._nodes, self._chosen, groups, every, strict=True):
            paths = {entry["path"] for _, save in saves_of_node for entry in save if node.wrote(entry)}
            chosen += (entry for entry in each.get(group, []) if entry["path"] not in paths)

    def result(self) -> SavedAttempt:
        saved = [node.saved for node in self._nodes]
        entries = self._union([each.entries or () for each in saved])
        folder = next((each.folder for each in saved if each.folder), None)
        if not folder or all(each.has_succeeded for each in saved):
            return SavedAttempt(entries, is_partial=any(each.is_partial for each in saved))
        groups: list[dict[Group, Save]] = [defaultdict(list) for _ in saved]
        for of_node, each in zip(groups, saved, strict=True):
            for entry in each.snapshot:
                of_node[group_of_entry(entry, folder)].append(entry)
        before = self._choose_numbered(groups)
        for group in (UNNUMBERED, LINKS):
            self._choose_overwritten(group, groups, before)
        is_partial = any(each.is_partial for each in saved)
        return SavedAttempt(entries, self._union(list(self._chosen)), folder, is_partial, had_snapshot=any(groups))


def read_attempt(store: Store, lane: str, attempt_id: str, deadline: Deadline, rank: int = 0) -> SavedAttempt:
    """What node `rank` gets from an earlier attempt, however many nodes that had."""
    known: dict[str, SavedAttempt] = {}

    def read(attempt: str) -> SavedAttempt:
        if attempt not in known:
            spec = read_document(store, node_record(lane, attempt, 0) + Objects.SPEC, deadline)
            records = [
                node_record(lane, attempt, node) for node, _ in enumerate(spec.get("guest", {}).get("nodeNames", []))
            ]
            nodes = [
                Node(
                    record,
                    read_saved(store, lane, attempt, deadline, node, read),
                    read_document(store, record + VERSIONS, deadline),
                )
                for node, record in enumerate(records)
            ]
            known[attempt] = (
                Merge(nodes, rank).result() if nodes else read_saved(store, lane, attempt, deadline, None, read)
            )
        return known[attempt]

    return read(attempt_id)
