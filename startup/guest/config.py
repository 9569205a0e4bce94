"""The guest's input, and the paths and endpoints that it takes from its surroundings."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guest.contract.constants import COMPLETION_SENTINEL, Objects
from guest.contract.input import Code, GuestInput, PinnedInput

Json = dict[str, Any]

MACHINE_ROOT = Path(os.environ.get("LANES_GUEST_ROOT") or "/")
RUN_DIR = MACHINE_ROOT / "run/lanes"
# The entry script makes two named pipes. What is written to them goes into the workload's log and the setup's log.
PIPE_DIR = RUN_DIR / "pipes"
LOG_PIPE = PIPE_DIR / "workload"
SETUP_PIPE = PIPE_DIR / "setup"
WORKSPACE = MACHINE_ROOT / "workspace"
LOG_DIR = WORKSPACE / "logs"
CACHE_DIR = WORKSPACE / ".cache"
HUB_CACHE = CACHE_DIR / "huggingface"
INPUTS_DIR = WORKSPACE / "inputs"
STATE_DIR = WORKSPACE / ".lanes"

METADATA_URL = f"http://{os.environ.get('GCE_METADATA_HOST') or 'metadata.google.internal'}/computeMetadata/v1"
COMPUTE_URL = os.environ.get("LANES_COMPUTE_ENDPOINT") or "https://compute.googleapis.com/compute/v1"
STORAGE_URL = os.environ.get("LANES_STORAGE_ENDPOINT") or "https://storage.googleapis.com"
SECRETS_URL = os.environ.get("LANES_SECRETS_ENDPOINT") or "https://secretmanager.googleapis.com/v1"
CLOUD_RUN_URL = os.environ.get("LANES_CLOUD_RUN_ENDPOINT") or "https://run.googleapis.com/v2"
HUB_URL = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"


def node_record(lane: str, attempt_id: str, node: int) -> str:
    """The prefix of a node's objects in the bucket. That of node 0 is also the attempt's."""
    return f"{lane}/{attempt_id}/" + (f"{Objects.NODES}{node}/" if node else "")


@dataclass(frozen=True)
class Config:
    """The guest's input under Python's names, and the paths that follow from it. Durations are in seconds."""

    tool_version: str
    issue: int
    lane: str
    attempt_id: str
    project: str
    bucket: str
    code: Code
    command: str
    setup_command: str | None
    requirements: str | None
    gpus: int
    node_names: list[str]
    node_rank: int
    done_when: str
    env: dict[str, str]
    secrets: dict[str, str]
    outputs: list[str]
    excludes: list[str]
    checkpoint_dir: str | None
    hub_repo: str | None
    proxy: str | None
    container: str | None
    inputs: dict[str, str]
    pinned_inputs: dict[str, PinnedInput]
    resume_from: list[str]
    allow_partial: bool
    notify: str | None
    runner_job: str | None
    rescue: bool
    idle_gpu_strict: bool
    max_run: float
    save_after_failure: float
    save_after_success: float
    setup: float
    linger: float
    heartbeat: float
    checkpoint_interval: float
    idle_gpu: float

    @staticmethod
    def load() -> "Config":
        return Config.of(json.loads((RUN_DIR / "input.json").read_bytes()))

    @staticmethod
    def of(guest_input: GuestInput) -> "Config":
        """Each key becomes the field of the same name in snake case, and so does each key of `seconds`."""
        values: Json = {**guest_input, **guest_input["seconds"]}
        del values["seconds"]
        return Config(**{"".join(f"_{c.lower()}" if c.isupper() else c for c in key): values[key] for key in values})

    @property
    def record(self) -> str:
        """The prefix of this node's objects in the bucket."""
        return node_record(self.lane, self.attempt_id, self.node_rank)

    @property
    def attempt_record(self) -> str:
        """The prefix of the objects that all nodes share."""
        return node_record(self.lane, self.attempt_id, 0)

    @property
    def nodes(self) -> int:
        return len(self.node_names) or 1

    @property
    def root(self) -> Path:
        """The folder that holds the code, and in which setup and the workload run."""
        return WORKSPACE / f"eps-issue-{self.issue}"

    @property
    def state_dir(self) -> Path:
        """The supervisor's own files on the disk: the journal and the logs."""
        return STATE_DIR / self.attempt_id

    @property
    def log(self) -> Path:
        return self.state_dir / "workload.log"

    @property
    def log_copy(self) -> Path:
        """The workload's `$EPS_LOG_PATH`."""
        return LOG_DIR / f"issue-{self.issue}.log"

    @property
    def setup_log(self) -> Path:
        return self.state_dir / "setup.log"

    @property
    def metrics_file(self) -> Path:
        """The workload's `$EPS_METRICS_PATH`. A launch may name another file."""
        return self.root / self.env.get("EPS_METRICS_PATH", LOG_DIR / f"issue-{self.issue}-metrics.jsonl")

    @property
    def keepalive(self) -> Path:
        """While this file exists, the workload is not stopped for being idle."""
        return LOG_DIR / f"issue-{self.issue}-keepalive"

    @property
    def results_dir(self) -> Path:
        return self.root / "eval_results" / f"issue_{self.issue}"

    @property
    def completion_sentinel(self) -> Path:
        return self.results_dir / self.attempt_id / COMPLETION_SENTINEL

    @property
    def deliverables_ok(self) -> Path:
        """The workload creates this file to say that its results are complete, even if it fails afterwards."""
        return self.results_dir / self.attempt_id / "deliverables_ok.json"

    @property
    def unpushed_bundle(self) -> Path:
        return self.state_dir / "unpushed.bundle"
