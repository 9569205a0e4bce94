"""Tells the other nodes how this one has ended, and decides which of them speaks for the attempt."""

import threading
import time

from guest.cloud import compute
from guest.cloud.store import Store
from guest.config import Config, Json, node_record
from guest.contract.constants import SUCCESSFUL_PHASES, Objects
from guest.contract.reports import EndingReport
from guest.machine.journal import Ending
from guest.peers.marks import STOP, Marks
from guest.util.console import say
from guest.util.net import retry
from guest.util.timing import Deadline, start

# An ending that may only follow from another node's waits this long, so that the cause is the one in stop.json.
CAUSE_FIRST_SECONDS = 3


class Announcement:
    def __init__(self, config: Config, store: Store, marks: Marks) -> None:
        self._config = config
        self._store = store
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
            self._marks.put(f"{rank}.done", {})
            return
        if ending.lost_peer or (ending.reason == "parked" and not gate):
            Deadline(CAUSE_FIRST_SECONDS).wait_until(lambda: bool(self._marks.read(STOP)), step=0.5)
        own = {"node": rank, "reason": ending.reason, "succeeded": has_succeeded, "gate": gate, "at": time.time()}
        self._stop = self._marks.put_first(STOP, own)
        late = ending.blamed_node
        # It never became ready, so its disk holds nothing, and nothing on it will end its bill.
        if late not in (None, rank) and f"{late}.alive" not in self._marks.generations():
            say(f"deleting node {late}, which has never reported")
            compute.delete(config.project, config.node_names[int(late or 0)], Deadline(10))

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
        if self._stop:
            note = own["note"] if own["blamedNode"] is not None else f"Node {rank}: {own['note']}"
            return {**own, "note": note} if self._stop["node"] == rank else None

        def read(node: int) -> Json:
            name = node_record(config.lane, config.attempt_id, node) + Objects.RESULT
            return retry(lambda: self._store.read_json(name, deadline), deadline) or {}

        endings = [own if node == rank else read(node).get("ending") for node in range(config.nodes)]
        saved = [ending for ending in endings if ending]
        if len(saved) < config.nodes or self._marks.read(STOP):
            return None
        if self._marks.put_first("notified", {"node": rank})["node"] != rank:
            return None
        persist = next((each["persist"] for each in saved if each["persist"] != "ok"), "ok")
        for glob in own["unmatchedOutputs"]:
            if all(glob in each["unmatchedOutputs"] for each in saved):
                note = f"Nothing on any node matches --output {glob}."
                return {**own, "persist": persist, "phase": "failed", "reason": "missing_outputs", "note": note}
        return {**own, "persist": persist}
