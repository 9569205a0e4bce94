"""What the guest publishes. These mirror the schemas in startup/contract/reports.ts, which explain the fields.

Python 3.10 has no `NotRequired`, so a type with optional keys inherits them from a class with `total=False`.
"""

from typing import Literal, TypedDict

TerminalPhase = Literal["done", "gate", "failed", "finalize_failed_artifacts_ok", "wedged"]
MetricValue = float | str | bool | None
InputState = Literal["downloading", "done", "failed", "stopped"]

# Every reason that the guest can give for an ending. Each needs a row in lanes/reasons.ts, which a test checks.
Reason = Literal[
    # The workload succeeded.
    "completed",
    "detached_driver",
    "leftovers_stopped",
    "lingered",
    "failed_after_deliverables",
    "blocking_gate",
    "parked",
    "leader_done",
    # The workload or its setup failed.
    "workload_failed",
    "killed_by_signal",
    "detached_driver_failed",
    "oom_killed",
    "disk_full",
    "missing_outputs",
    "unpushed_commits",
    "setup_failed",
    "nodes_unreachable",
    "peer_failed",
    "idle_gpu",
    "run_limit",
    # The cloud ended the attempt.
    "preempted",
    "host_maintenance",
    "gpu_unavailable",
    "rebooted",
    "network_lost",
    "node_not_ready",
    "node_silent",
    # A person or a tool ended the attempt.
    "cancelled",
    "superseded",
    "deleted_outside",
    "shut_down",
    # The guest itself failed.
    "supervisor_killed",
    "supervisor_frozen",
    "supervisor_error",
]


class WarningReport(TypedDict):
    code: str
    note: str


class SentinelFields(TypedDict):
    """What is read from a sentinel's file."""

    name: str
    sentinel_fp: str
    kind: str
    gate: str | None
    blocks_pipeline: bool
    note: object
    note_truncated: bool
    version: object
    task_id: object
    by: object
    ts: object


class Sentinel(SentinelFields):
    stored: bool


class ReportedSentinel(Sentinel):
    sequence: int


class SentinelList(TypedDict):
    format: int
    sentinels: list[ReportedSentinel]


class SentinelError(TypedDict):
    name: str
    problem: str


class InputStatus(TypedDict):
    name: str
    state: InputState
    bytes: int
    bytesDone: int
    files: int
    filesDone: int
    sizeOnlyFiles: int


class SeriesWrites(TypedDict):
    othersDueAt: float | None
    lastAt: float
    stored: list[int]


class CheckpointWrites(TypedDict):
    series: dict[str, SeriesWrites]
    watchedUntil: float | None


class Status(TypedDict):
    format: int
    phase: str
    heartbeatAt: float
    bootedAt: float
    workloadStartedAt: float | None
    endedAt: float | None
    resumedFrom: str | None
    workloadAlive: bool
    progress: str | None
    logModifiedAt: float | None
    logTail: str
    lastLogChunk: int
    gpuUtil: list[int] | None
    gpuIdleSeconds: float | None
    checkpointAt: float | None
    checkpointHeldBy: str | None
    checkpointWrites: CheckpointWrites | None
    sentinels: list[ReportedSentinel]
    sentinelsLeftOut: int
    sentinelErrors: list[SentinelError]
    warnings: list[WarningReport]
    inputs: list[InputStatus]
    metrics: dict[str, MetricValue]


class Curves(TypedDict):
    format: int
    metrics: dict[str, list[list[float | None]]]
    gpuUtil: list[list[float]]


class _OptionalInMissing(TypedDict, total=False):
    count: int
    uncounted: bool


class Missing(_OptionalInMissing):
    path: str
    reason: str


class EndingReport(TypedDict):
    phase: TerminalPhase
    reason: Reason
    note: str
    exitCode: int | None
    gate: str | None
    workloadStarted: bool
    endedAt: float
    persist: str
    missingCount: int | None
    missing: list[Missing]
    unmatchedOutputs: list[str]
    hub: str | None
    blamedNode: int | None
    lostPeer: bool


class Result(TypedDict):
    format: int
    ending: EndingReport
    status: Status


class _OptionalInDetail(TypedDict, total=False):
    ending: EndingReport


class Detail(_OptionalInDetail):
    heartbeatAt: float


class _OptionalInTreeEntry(TypedDict, total=False):
    rawPath: str
    mode: int
    modifiedNs: str
    # For files.
    size: int
    sha256: str
    object: str
    record: str
    objectMd5: str
    objectCrc32c: str
    offset: int
    executable: bool
    inode: str
    secret: Literal["masked", "intact"]
    note: str
    # For links.
    target: str
    rawTarget: str
    # For folders.
    viaLink: bool


class TreeEntry(_OptionalInTreeEntry):
    """A stored file has `object`, a link has `target`, and a folder has neither."""

    path: str


class Tree(TypedDict):
    files: list[TreeEntry]
    links: list[TreeEntry]
    folders: list[TreeEntry]


class HubSummary(TypedDict):
    repo: str | None
    folder: str
    outcome: str
    missing: list[Missing]


class _OptionalInManifest(TypedDict, total=False):
    checkpointFolder: str


class ManifestFields(_OptionalInManifest):
    format: int
    missing: list[Missing]
    skipped: list[Missing]
    # This is for people who read the file. The client's schema leaves it out.
    hub: HubSummary | None


class Manifest(Tree, ManifestFields):
    pass


class CheckpointFields(TypedDict):
    format: int
    takenAt: float
    folder: str


class CheckpointManifest(Tree, CheckpointFields):
    pass


class Checksum(TypedDict):
    size: int
    sha256: str


class HubFile(Checksum):
    path: str
    hubPath: str


class HubManifest(TypedDict):
    format: int
    files: list[HubFile]
    missing: list[Missing]
