"""Uses the file formats of common checkpoints to detect a save that stopped half-way."""

import json
import zipfile
from functools import lru_cache
from pathlib import Path

from guest.record.item import Item
from guest.util.content import Unreadable

MAX_JSON_BYTES = 32 << 20
# Pairs of file name endings. If a save has a file with the first, it is finished only once it has one with the second.
# The pairs are for Transformers' Trainer and for torch.distributed.checkpoint.
WRITTEN_LAST = (("training_args.bin", "trainer_state.json"), (".distcp", ".metadata"))


def absent_last_file(names: list[str]) -> str | None:
    """Only node 0 writes the last files, so this says nothing about another node's part of a save."""
    for early, last in WRITTEN_LAST:
        if any(name.endswith(early) for name in names) and not any(name.endswith(last) for name in names):
            return last
    return None


def is_json(item: Item) -> bool:
    return item.path.endswith(".json") and item.size <= MAX_JSON_BYTES


@lru_cache(maxsize=4096)
def is_truncated(item: Item) -> bool:
    """Whether a file is incomplete. Only JSON, safetensors and zip files (torch.save, NumPy) can be checked."""
    if not (item.is_file and isinstance(item.source, Path)):
        return False
    try:
        with item.source.open("rb") as file:
            if is_json(item):
                # Only the first value, because some programs write JSON lines under this name.
                json.JSONDecoder().raw_decode(file.read().decode("utf-8-sig", errors="replace").lstrip())
                return False
            head = file.read(9)
            if head.startswith(b"PK\x03\x04"):
                return not zipfile.is_zipfile(file)
            length = int.from_bytes(head[:8], "little")
            if not (item.path.endswith(".safetensors") and head.endswith(b"{") and length <= MAX_JSON_BYTES):
                return False
            tensors = json.loads(b"{" + file.read(length - 1))
            tensors.pop("__metadata__", None)
            end: int = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
            return item.size < 8 + length + end
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        # It has gone since it was listed, or it does not parse.
        return True


def is_text(item: Item) -> bool:
    try:
        with item.open() as content:
            return b"\0" not in content.read(0, 4096)
    except Unreadable:
        return False
