"""What the guest is told. These mirror the schemas in startup/contract/input.ts, which explain the fields."""

from typing import Literal, TypedDict


class EmptyCode(TypedDict):
    kind: Literal["empty"]


class GitCode(TypedDict):
    kind: Literal["git"]
    repo: str
    branch: str
    commit: str


class _OptionalInArchiveCode(TypedDict, total=False):
    gitObject: str
    changedFiles: list[str]
    changedFileCount: int


class ArchiveCode(_OptionalInArchiveCode):
    kind: Literal["archive"]
    digest: str
    object: str
    branch: str | None
    commit: str | None
    localChanges: bool


Code = EmptyCode | GitCode | ArchiveCode


class PinnedInput(TypedDict):
    kind: Literal["bucket", "hub", "local", "lane"]
    source: str
    location: str
    commit: str | None
    listing: str | None
    files: int
    bytes: int
    crc32cOnly: int


class Seconds(TypedDict):
    maxRun: float
    saveAfterFailure: float
    saveAfterSuccess: float
    setup: float
    linger: float
    heartbeat: float
    checkpointInterval: float
    idleGpu: float


class GuestInput(TypedDict):
    toolVersion: str
    issue: int
    lane: str
    attemptId: str
    project: str
    bucket: str
    code: Code
    command: str
    setupCommand: str | None
    requirements: str | None
    gpus: int
    nodeNames: list[str]
    nodeRank: int
    doneWhen: Literal["all", "leader"]
    env: dict[str, str]
    secrets: dict[str, str]
    outputs: list[str]
    excludes: list[str]
    checkpointDir: str | None
    hubRepo: str | None
    proxy: str | None
    container: str | None
    inputs: dict[str, str]
    pinnedInputs: dict[str, PinnedInput]
    resumeFrom: list[str]
    allowPartial: bool
    notify: str | None
    runnerJob: str | None
    rescue: bool
    seconds: Seconds
    idleGpuStrict: bool
