"""Reads the kernel's tables of mounts, to find on this machine what a process in a container has mounted."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Mount:
    device: str
    # The folder of the file system that shows at `point`.
    folder: Path
    point: Path
    kind: str
    options: list[str]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def parse(mountinfo: str) -> list[Mount]:
    def mount(line: str) -> Mount:
        _, _, device, folder, point, *_ = line.split(" ")
        kind, _, options = line.partition(" - ")[2].split(" ")
        return Mount(
            device, Path(_unescape(folder)), Path(_unescape(point)), kind, [*map(_unescape, options.split(","))]
        )

    return [mount(line) for line in mountinfo.splitlines()]


def of_process(pid: int) -> list[Mount]:
    return parse(os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()))


def find(wanted: Mount, among: list[Mount]) -> Path | None:
    """The path at which the folder that `wanted` mounts can be reached through the mounts in `among`."""
    holders = [each for each in among if each.device == wanted.device and wanted.folder.is_relative_to(each.folder)]
    if not holders:
        return None
    closest = max(holders, key=lambda each: len(each.folder.parts))
    return closest.point / wanted.folder.relative_to(closest.folder)


def layers(overlay: Mount, mounted_at: Path) -> list[Path]:
    """The folders that an overlay is made of, with the writable one first."""
    options = [option.partition("=")[::2] for option in overlay.options]
    upper = Path(dict(options)["upperdir"])
    lower = [path for name, value in options if name in ("lowerdir", "lowerdir+") for path in value.split(":")]
    # For an image of many layers, Docker and containerd give paths that are relative to their folder of layers.
    store = (upper if upper.is_absolute() else mounted_at).parent.parent
    return [store / path for path in (str(upper), *lower)]
