"""Tells the other nodes how this one has ended, and decides which of them speaks for the attempt."""

import threading
import time

from guest.cloud import compute
from guest.config import Config, Json
from guest.contract.constants import SUCCESSFUL_PHASES
from guest.contract.reports import EndingReport
from guest.machine.journal import Ending
from guest.peers.marks import STOP, Marks
from guest.util.console import say
from guest.util.net import NetError
from guest.util.timing import Deadline, FractionalDeadline, OutOfTime, start

# An ending that may only follow from another node's waits this long, so that the cause is the one in stop.json.
CAUSE_FIRST_SECONDS = 3


def _persist_of(endings: dict[int, EndingReport], nodes: int) -> str:
    failure = next((each["persist"] for each in endings.values() if each["persist"] != "ok"), None)
    return failure or ("ok" if len(endings) == nodes else "attempted")


class Announcement:
    def __init__(self, config: Config, marks: Marks) -> None:
        self._config = config
        self._marks = marks
        self._thread: threading.Thread | None = None
        # The stop.json that stands, once this node has tried to write one.
        self._stop: Json = {}

    def begin(self, ending: Ending, gate: str | None) -> None:
        """It goes on in the background, so that the workload is stopped and saved meanwhile."""
        self._thread = start("telling the other nodes", lambda: self._announce(ending, gate))

    def _announce(self, ending: Ending, gate: str | None) -> None:
        config, rank = self._config, self._config.node_rank
        has_succeeded = ending.phase in SUCCESSFUL_PHASES
        if has_succeeded and not gate and (rank, config.done_when) != (0, "leader"):
            return
        if ending.lost_peer or (ending.reason == "parked" and not gate):
            Deadline(CAUSE_FIRST_SECONDS).wait_until(lambda: bool(self._marks.read(STOP)), step=0.5)
        own = {"node": rank, "reason": ending.reason, "succeeded": has_succeeded, "gate": gate, "at": time.time()}
        self._stop = self._marks.put_first(STOP, own)

    def delete_unbooted(self) -> None:
        """Deletes each node that has never reported. Its disk holds nothing, and it may never end its own bill."""
        config = self._config
        try:
            listed = self._marks.generations()
        except (NetError, OutOfTime) as error:
            say(f"it is not known whether every node has booted: {error}")
            return
        for node, name in enumerate(config.node_names):
            if node != config.node_rank and f"{node}.alive" not in listed:
                try:
                    compute.delete(config.project, name, Deadline(10))
                    say(f"deleting node {node}, which has never reported")
                except (NetError, OutOfTime) as error:
                    say(f"node {node} has never reported, and could not be deleted: {error}")

    def wait(self, deadline: Deadline) -> None:
        if thread := self._thread:
            deadline.wait_until(lambda: not thread.is_alive())

    def gate(self, deadline: Deadline) -> str | None:
        """The gate at which any node has ended the attempt."""
        self.wait(deadline)
        return self._stop.get("gate")

    def of_attempt(self, own: EndingReport, deadline: Deadline) -> EndingReport | None:
        """The ending for the webhook, or None if another node posts it. Call this once the own result is stored.

        That is the node which ended the attempt. If none did, it is the last to have saved.
        """
        config, rank = self._config, self._config.node_rank
        self.wait(deadline)
        if self._stop and self._stop["node"] != rank:
            return None
        endings = {rank: own}

        def have_all_saved() -> bool:
            for node in set(range(config.nodes)) - endings.keys():
                if ending := self._marks.ending_of(node, FractionalDeadline(deadline, 1 / 4)):
                    endings[node] = ending
            return len(endings) == config.nodes

        if self._stop:
            try:
                FractionalDeadline(deadline, 1 / 2).wait_until(have_all_saved, step=0.5)
            except (NetError, OutOfTime) as error:
                say(f"it is not known whether the other nodes have saved: {error}")
            note = own["note"] if own["blamedNode"] is not None else f"Node {rank}: {own['note']}"
            note += " It had lost another node, which poll names." if own["lostPeer"] else ""
            return {**own, "note": note, "persist": _persist_of(endings, config.nodes)}
        if not have_all_saved() or self._marks.read(STOP):
            return None
        if self._marks.put_first("notified", {"node": rank})["node"] != rank:
            return None
        saved, persist = endings.values(), _persist_of(endings, config.nodes)
        for glob in own["unmatchedOutputs"]:
            if all(glob in each["unmatchedOutputs"] for each in saved):
                note = f"Nothing on any node matches --output {glob}."
                return {**own, "persist": persist, "phase": "failed", "reason": "missing_outputs", "note": note}
        return {**own, "persist": persist}
