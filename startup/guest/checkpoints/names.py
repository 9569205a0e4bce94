"""What the names in a checkpoint folder say: which files belong together, and which are no part of a checkpoint."""

import re
from dataclasses import dataclass
from functools import lru_cache

from guest.contract.reports import TreeEntry
from guest.record.item import exact_name

# Patterns for a checkpoint's number. The first is tried first, because a run's own folder may match the second, as
# `lr3-epoch2` does.
NUMBERED = (
    re.compile(r"(?<![a-z])(?:checkpoint|ckpt|chkpt)[-_=.]?(\d+)", re.IGNORECASE),
    re.compile(
        r"(?:(?<![a-z])(?:step|iter|iteration|epoch|update|save|snapshot)[-_=.]?|^(?=\d+$))(\d+)", re.IGNORECASE
    ),
)
LOG = re.compile(
    r"tfevents|\.(log|out|err|csv|tsv|jsonl|wandb)$|(^|/)(wandb|mlruns)/"
    r"|(?<![a-z])(logs?|metrics?|events|loss(es)?|history|stdout|stderr)(?![a-z])[^/.]*(\.txt|\.json)?$",
    re.IGNORECASE,
)
TEMPORARY = re.compile(r"(^|[-_./])tmp([-_./]|$)|\.(temp|part|partial|incomplete)(/|$)")
TRAINING_STATE = re.compile(r"(model|weight|optim|state|ckpt|checkpoint)[^/]*$|\.(pth?|bin|safetensors|pkl|npz)$")
# Logs that no workload resumes from.
DIAGNOSTIC = re.compile(r"tfevents|\.(log|out|err)$")


@dataclass(frozen=True)
class Group:
    """Files that are finished, or not, together. A numbered checkpoint is one group, such as `run/checkpoint-20`."""

    name: str
    step: int | None = None

    @property
    def series(self) -> str:
        """Its name without the numbers, which it shares with the earlier and later checkpoints of the same run."""
        folder, slash, last = self.name.rpartition("/")
        return folder + slash + re.sub(r"\d+", "#", last)


# All files that are in no numbered checkpoint. A trainer saves these by writing over them.
UNNUMBERED = Group("")
# Links outside any numbered checkpoint, such as `latest`. They are a group apart because a link is made atomically.
LINKS = Group("/")


@lru_cache(maxsize=1 << 16)
def group_of(name: str, is_folder: bool) -> Group:
    """The group of a file or folder. `name` is relative to the checkpoint folder."""
    parts = name.split("/")
    folders = parts if is_folder else parts[:-1]
    for pattern in NUMBERED:
        for depth, part in enumerate(folders):
            if (match := pattern.search(part)) and not TEMPORARY.search("/".join(parts[: depth + 1])):
                return Group("/".join(parts[: depth + 1]), int(match[1]))
    # Files such as `model-step20.pt` and `optimizer-step20.pt` are one checkpoint.
    for pattern in () if is_folder or LOG.search(name) else NUMBERED:
        if matches := list(pattern.finditer(parts[-1])):
            return Group("/".join([*folders, "-".join(match[0] for match in matches)]), int(matches[0][1]))
    return UNNUMBERED


def group_of_entry(entry: TreeEntry, folder: str) -> Group:
    """The group of a snapshot's entry. `folder` is the checkpoint folder's path in the record."""
    name = exact_name(entry).removeprefix(folder).lstrip("/")
    group = group_of(name, "object" not in entry and "target" not in entry)
    return LINKS if group == UNNUMBERED and "target" in entry else group


def kind_of(name: str) -> str:
    """The name without numbers and hashes, which a file shares with its counterparts in other checkpoints and ranks."""
    return re.sub(r"[0-9a-f]{16,}|\d+(\.\d+)?", "#", name)
