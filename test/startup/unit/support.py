"""Stand-ins that several tests share. Nothing here touches the network or the guest's real folders."""

import gzip
import hashlib
import json
import tempfile
from pathlib import Path
from unittest import mock

from guest.cloud.store import Stored
from guest.config import Config
from guest.util import masking

SECONDS = {
    "maxRun": 3600,
    "saveAfterFailure": 300,
    "saveAfterSuccess": 1800,
    "setup": 900,
    "linger": 60,
    "heartbeat": 30,
    "checkpointInterval": 120,
    "idleGpu": 0,
}
INPUT = {
    "toolVersion": "0.0.0",
    "issue": 7,
    "lane": "issue-7",
    "attemptId": "att-1",
    "project": "project",
    "bucket": "bucket",
    "code": {"kind": "empty"},
    "command": "true",
    "setupCommand": None,
    "requirements": None,
    "gpus": 0,
    "nodeNames": [],
    "nodeRank": 0,
    "doneWhen": "all",
    "env": {},
    "secrets": {},
    "outputs": [],
    "excludes": [],
    "checkpointDir": None,
    "hubRepo": None,
    "proxy": None,
    "container": None,
    "inputs": {},
    "pinnedInputs": {},
    "resumeFrom": [],
    "allowPartial": False,
    "notify": None,
    "runnerJob": None,
    "rescue": False,
    "seconds": SECONDS,
    "idleGpuStrict": False,
}


def config(**changes):
    return Config.of({**INPUT, **changes})


def patch(test, patcher):
    """Applies a patch until the test ends."""
    test.addCleanup(patcher.stop)
    return patcher.start()


def temporary_folder(test):
    folder = tempfile.TemporaryDirectory()
    test.addCleanup(folder.cleanup)
    return Path(folder.name).resolve()


def hide(test, secret):
    """Masks a secret until the test ends."""
    patch(test, mock.patch.object(masking, "_spellings", []))
    masking.hide(secret)


class Clock:
    """Replaces the monotonic clock with one that moves only when it is told to, or when the code sleeps."""

    def __init__(self, test):
        self.now = 1000.0
        patch(test, mock.patch("time.monotonic", lambda: self.now))
        patch(test, mock.patch("time.sleep", self.advance))

    def advance(self, seconds):
        self.now += seconds


class MemoryStore:
    """A bucket in memory. `documents` holds what `read_json` finds, and `objects` the bytes that were put."""

    def __init__(self, documents=None):
        self.documents = documents or {}
        self.objects = {}
        self.gzipped = set()

    def read_json(self, name, _deadline):
        return self.documents.get(name)

    def read_into(self, name, sink, _deadline):
        data = json.dumps(self.documents[name]).encode() if name in self.documents else self.objects.get(name, b"")
        sink(gzip.decompress(data) if name in self.gzipped else data)

    def put(self, name, content, _deadline, gzipped=False, **_options):
        (self.gzipped.add if gzipped else self.gzipped.discard)(name)
        data = self.objects[name] = content.read(0, content.size)
        return Stored(hashlib.sha256(data).hexdigest(), md5="md5")
