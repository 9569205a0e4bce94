"""Where a path that the user gave for the workload, as --checkpoint or --output, is on this machine."""

import os
import re
from pathlib import Path

from .config import Config

VARIABLE = re.compile(r"^~(?=/|$)|\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}")

# Each path as it was given, and as the workload means it. The journal keeps this for a later boot.
expansions: dict[str, str] = {}


def expand_paths(config: Config, variables: dict[str, str]) -> None:
    """Replaces `~` and the workload's variables. One that is not set stays as it is written."""

    def value(match: re.Match[str]) -> str:
        default = match[0] if match[3] is None else match[3]
        return variables.get(match[1] or match[2] or "HOME") or default

    for given in filter(None, [config.checkpoint_dir, *config.outputs]):
        expansions[given] = VARIABLE.sub(value, given)


def on_machine(config: Config, path: Path) -> Path:
    """Where the supervisor finds what the workload calls `path`, which is absolute and may be a glob."""
    return path


def in_workload(config: Config, path: Path) -> Path:
    """The inverse of `on_machine`."""
    return path


def locate(config: Config, given: str) -> Path:
    return on_machine(config, Path(os.path.normpath(config.root / expansions.get(given, given))))
