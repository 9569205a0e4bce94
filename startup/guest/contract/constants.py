"""The values in startup/contract/constants.json, which the client reads too. constants.ts explains each of them."""

import json
from pathlib import Path

from guest.contract.reports import Reason

# The archive that a VM unpacks has the same layout as the folder `startup`.
_shared = json.loads((Path(__file__).parents[2] / "contract/constants.json").read_bytes())
_formats: dict[str, int] = _shared["formats"]
_names: dict[str, str] = _shared["objectNames"]

STOP_KEY: str = _shared["metadataKeys"]["stop"]
STOP_REQUESTS: dict[str, Reason] = _shared["stopRequests"]
ATTRIBUTE_NAMESPACE: str = _shared["attributeNamespace"]
STATUS_OF_PHASE: dict[str, str] = _shared["terminalPhases"]
SUCCESSFUL_PHASES = [phase for phase, status in STATUS_OF_PHASE.items() if status != "dead"]
LOG_OFFSET_DIGITS: int = _shared["logOffsetDigits"]
SENTINELS_IN_STATUS: int = _shared["sentinelsInStatus"]
COMPLETION_SENTINEL: str = _shared["completionSentinel"]
RESERVED_VARIABLES: list[str] = _shared["reservedVariables"]


class Formats:
    """The `format` of each JSON file that the guest writes."""

    STATUS = _formats["status"]
    RESULT = _formats["result"]
    MANIFEST = _formats["manifest"]
    CHECKPOINT = _formats["checkpoint"]
    REPORT = _formats["report"]
    SENTINEL_LIST = _formats["sentinelList"]
    CURVES = _formats["curves"]
    HUB_MANIFEST = _formats["hubManifest"]


class Objects:
    """The names of the objects that the guest writes or reads. A folder's name ends in a slash."""

    LEASE = _names["lease"]
    SPEC = _names["spec"]
    ACK = _names["ack"]
    STATUS = _names["status"]
    RESULT = _names["result"]
    MANIFEST = _names["manifest"]
    CHECKPOINT = _names["checkpoint"]
    SENTINEL_LIST = _names["sentinelList"]
    CURVES = _names["curves"]
    HUB_MANIFEST = _names["hubManifest"]
    DONE_REPORT = _names["doneReport"]
    CRASH_REPORT = _names["crashReport"]
    WORKLOAD_LOG = _names["workloadLog"]
    WORKLOAD_TAIL = _names["workloadTail"]
    SETUP_LOG = _names["setupLog"]
    TRANSCRIPT = _names["transcript"]
    HUB_CRASH_TRANSCRIPT = _names["hubCrashTranscript"]
    UNPUSHED_BUNDLE = _names["unpushedBundle"]
    LOG_CHUNKS = _names["logChunks"]
    SETUP_CHUNKS = _names["setupChunks"]
    PACKS = _names["packs"]
    PARTS = _names["parts"]
    NODES = _names["nodes"]
    PEERS = _names["peers"]
    CHECKPOINT_FILES = _names["checkpointFiles"]
    SENTINELS = _names["sentinels"]
    OUTPUTS = _names["outputs"]
    EXTERNAL = _names["external"]
    WORKER_LOGS = _names["workerLogs"]
    RENAMED = _names["renamed"]
