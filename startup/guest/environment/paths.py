"""Where a path that the user gave for the workload, as --checkpoint or --output, is on this machine."""

import os
import re
from pathlib import Path

from guest.config import Config
from guest.environment import container, container_files

VARIABLE = re.compile(r"^~(?=/|$)|\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}")

# From each path as the user gave it to the same path with its variables expanded. The journal keeps this for a later
# boot.
expansions: dict[str, str] = {}


def expand_paths(config: Config, variables: dict[str, str]) -> None:
    """Replaces `~` and the workload's variables. One that is not set stays as it is written."""
    variables = container.variables(config, variables)

    def value(match: re.Match[str]) -> str:
        default = match[0] if match[3] is None else match[3]
        return variables.get(match[1] or match[2] or "HOME") or default

    for given in filter(None, [config.checkpoint_dir, *config.outputs]):
        expansions[given] = VARIABLE.sub(value, given)


def on_machine(config: Config, path: Path) -> Path:
    """Where the supervisor finds what the workload calls `path`, which is absolute and may be a glob."""
    if not config.container:
        return path
    container_files.attach(config)
    direct = container_files.outside(path)
    return behind_link(config, direct) or direct


def behind_link(config: Config, path: Path) -> Path | None:
    """Where `path` really is, if a link in it leads elsewhere in the container than on the machine. Otherwise None."""
    if not config.container:
        return None
    real = container_files.outside(container_files.real_path(container_files.inside(path)))
    return None if os.path.realpath(path) == os.path.realpath(real) else real


def unreachable(config: Config) -> str | None:
    """Why the workload's files outside its root cannot be read, if so."""
    return container_files.attach(config) if config.container else None


def in_workload(config: Config, path: Path) -> Path:
    """The inverse of `on_machine`."""
    return container_files.inside(path) if config.container else path


def locate(config: Config, given: str) -> Path:
    """Where a path that the user gave is on this machine, once its variables are expanded."""
    return on_machine(config, Path(os.path.normpath(config.root / expansions.get(given, given))))
