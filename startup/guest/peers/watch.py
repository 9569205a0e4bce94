"""Waits for the other nodes before the workload, and ends this one when another fails or falls silent."""

import socket
import time

from guest.cloud import metadata
from guest.config import Config, Json
from guest.contract.constants import STOP_REQUESTS, SUCCESSFUL_PHASES
from guest.contract.reports import Reason
from guest.machine.journal import Ending
from guest.machine.stop_monitor import Interrupted, StopMonitor
from guest.peers.marks import REQUEST_SECONDS, STOP, Marks
from guest.util.console import say
from guest.util.timing import Deadline, repeat

# In heartbeats.
SILENT_AFTER = 10
# How long a node may take to boot, once this one has.
BOOT_SECONDS = 600
# Cloud Storage takes one write a second for each name.
MARK_SPACING = 1.1
# When one node has ended at a gate, the others are often about to end by themselves.
GATE_SECONDS = 5
# Nothing listens there, so a machine that can be reached refuses the connection at once.
PROBE_PORT = 9
PROBE_SECONDS, PROBE_TRIES = 5, 3


def ending_after(stop: Json) -> Ending:
    """How this node ends, once another has written `stop`. The supervisor stops the workload, and then settles it."""
    node, reason = stop["node"], stop["reason"]
    if stop["gate"]:
        return Ending("failed", "parked", f"Node {node} is at the blocking gate {stop['gate']}.")
    if stop["succeeded"]:
        return Ending("failed", "leader_done", "Node 0 has finished, so this node was stopped.")
    if reason in STOP_REQUESTS.values():
        return Ending("failed", reason, "Stopped on request.")
    return Ending("failed", "peer_failed", f"Node {node} ended as {reason}, so this node was stopped.")


def can_reach(address: str) -> bool:
    try:
        socket.create_connection((address, PROBE_PORT), PROBE_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return True


class Watch:
    def __init__(self, config: Config, marks: Marks, monitor: StopMonitor) -> None:
        self._config = config
        self._marks = marks
        self._monitor = monitor
        self._others = [node for node in range(config.nodes) if node != config.node_rank]
        self._booting = Deadline(min(BOOT_SECONDS, config.setup))
        # For each node, the generation of its heartbeat, and how many of ours have been stored since that changed.
        self._heard: dict[int, tuple[str | None, int]] = {}
        self._listed: dict[str, str] = {}
        self._addresses: dict[int, str] = {}
        self._is_ready = self._is_waiting = False
        self.until = Deadline(float("inf"), monitor.lifetime)

    def start(self) -> None:
        pause = max(self._config.heartbeat, MARK_SPACING)
        repeat(
            "the heartbeat for the other nodes", self._beat, lambda: pause if self._heard else 1, self._monitor.lifetime
        )
        repeat("watching the other nodes", self._look, lambda: 1, self.until)

    def _end(self, ending: Ending) -> None:
        self._monitor.failure = self._monitor.failure or ending

    def _blame(self, node: int, reason: Reason, problem: str) -> None:
        self._end(Ending("failed", reason, f"Node {node} {problem}", blamed_node=node))

    def _beat(self) -> None:
        """Silence is counted only in heartbeats of our own that were stored, so an outage of the bucket is none."""
        address = metadata.read("instance/network-interfaces/0/ip", Deadline(10))
        self._marks.put(f"{self._config.node_rank}.alive", {"address": address, "at": time.time()})
        listed = self._listed = self._marks.generations()
        for node in self._others.copy():
            generation, (earlier, missed) = listed.get(f"{node}.alive"), self._heard.get(node, (None, 0))
            missed = missed + 1 if generation == earlier else 0
            self._heard[node] = generation, missed
            if generation and missed >= SILENT_AFTER and STOP not in listed:
                self._judge_silence(node)
            elif not generation and self._booting.passed():
                self._blame(node, "node_not_ready", "did not boot in time. The workload never began.")

    def _judge_silence(self, node: int) -> None:
        ending = self._marks.ending_of(node, Deadline(REQUEST_SECONDS))
        if ending and ending["phase"] in SUCCESSFUL_PHASES:
            self._others.remove(node)
        else:
            self._blame(node, "node_silent", f"has missed {SILENT_AFTER} heartbeats, so the others were stopped.")

    def _look(self) -> None:
        if stop := self._marks.read(STOP):
            self.until.sleep(GATE_SECONDS if stop["gate"] and stop["reason"] != "parked" else 0)
            self._end(ending_after(stop))
        elif self._is_waiting:
            self._listed = self._marks.generations()
            self._become_ready()

    def _lacking(self, mark: str) -> list[int]:
        return [node for node in range(self._config.nodes) if f"{node}.{mark}" not in self._listed]

    def _become_ready(self) -> None:
        """The network is tried before this node is ready, since until then no other can have finished and gone."""
        if self._is_ready or self._lacking("alive"):
            return
        rank, nodes = self._config.node_rank, self._config.nodes
        self._addresses = {node: self._marks.read(f"{node}.alive")["address"] for node in range(nodes)}
        following = (rank + 1) % nodes
        if any(can_reach(self._addresses[following]) for _ in range(PROBE_TRIES)):
            self._marks.put(f"{rank}.ready", {})
            self._is_ready = True
            self._listed = self._marks.generations()
            return
        # A node that has failed meanwhile does not answer either.
        if not self._marks.read(STOP):
            problem = f"Node {rank} cannot reach node {following} at {self._addresses[following]}"
            advice = "Run `lanes init`, which adds the firewall rule that they need."
            self._end(Ending("failed", "nodes_unreachable", f"{problem}. {advice} The workload never began."))

    def await_all(self) -> list[str]:
        """Returns the nodes' addresses once all of them are ready. Raises Interrupted if they are not in time."""
        say("waiting for the other nodes")
        self._is_waiting, deadline = True, Deadline(self._config.setup)
        while late := self._lacking("ready") or ([] if self._is_ready else [self._config.node_rank]):
            if deadline.passed():
                node = (self._lacking("alive") or [each for each in late if each in self._others] or late)[0]
                note = f"Node {node} was not ready within --setup-timeout. The workload never began."
                raise Interrupted(Ending("failed", "node_not_ready", note, blamed_node=node))
            self._monitor.pause(0.05)
        self._is_waiting = False
        return list(self._addresses.values())
