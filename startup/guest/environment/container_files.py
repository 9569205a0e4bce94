"""Shows the container's whole file system in a folder of this machine, so that any path in it can be saved or restored.

Mounting a folder into the container for each output would change what the workload sees: it would hide the image's
files there, and could be neither renamed nor removed. This view changes nothing, and it needs no Docker once it is
recorded, so a later boot has it too, even on a machine without the GPUs that the container asks for.
"""

import os
import threading
from pathlib import Path

from guest.config import RUN_DIR, WORKSPACE, Config, Json
from guest.environment.variables import SCRATCH
from guest.machine import mounts, system
from guest.machine.journal import Journal

VIEW = RUN_DIR / "container"
# The container has these at the same paths as the machine.
SHARED = (WORKSPACE, SCRATCH)
SHARED_MEMORY = Path("/dev/shm")
# Mounts below these hold nothing of the workload's.
NOT_FILES = (Path("/proc"), Path("/sys"), Path("/dev"), RUN_DIR)
# The most links that are followed in one path. The kernel has the same limit.
MAX_LINKS = 40

_lock = threading.Lock()
_is_attached = False
_problem: str | None = None


class Unreachable(Exception):
    pass


def record(config: Config, pid: int) -> None:
    """Writes to the journal where the container's files are, and mounts the view. `pid` is its first process."""
    global _is_attached
    ours = mounts.of_process(os.getpid())
    theirs = {mount.point: mount for mount in mounts.of_process(pid)}
    top = theirs.pop(Path("/"), None)
    if not top or not (root := mounts.find(top, ours)):
        raise Unreachable("Docker keeps its files where Lanes cannot save them from")
    volumes = {
        str(point): str(source)
        for point, mount in sorted(theirs.items())
        if not any(map(point.is_relative_to, NOT_FILES)) and (source := mounts.find(mount, ours)) and source.is_dir()
    }
    layers = mounts.layers(top, root) if top.kind == "overlay" else []
    layout = {"root": str(root), "layers": [str(layer) for layer in layers], "volumes": volumes}
    Journal(config).write("container", layout)
    with _lock:
        _bind(root, VIEW)
        _bind_volumes(layout)
        _is_attached = True


def _bind(source: Path, point: Path) -> None:
    """Makes a private bind mount, which outlasts the container's own mounts and does not propagate to Docker's."""
    point.mkdir(exist_ok=True)
    system.run("mount", "--no-mtab", "--rbind", "--make-rprivate", source, point)


def _bind_volumes(layout: Json) -> None:
    for point, source in layout["volumes"].items():
        # A boot clears the scratch folder.
        if Path(source) != SCRATCH or SCRATCH.exists():
            _bind(Path(source), VIEW / point.lstrip("/"))


def _attach_stopped(layout: Json) -> None:
    if layout["layers"]:
        # Short names, because a mount's options must fit in 4,096 bytes.
        links = RUN_DIR / "layers"
        links.mkdir(exist_ok=True)
        names = [str(index) for index in range(len(layout["layers"]))]
        for name, layer in zip(names, layout["layers"], strict=True):
            (links / name).unlink(missing_ok=True)
            (links / name).symlink_to(layer)
        VIEW.mkdir(exist_ok=True)
        options = f"ro,index=off,lowerdir={':'.join(names)}"
        system.run("mount", "--no-mtab", "--types", "overlay", "--options", options, "overlay", VIEW, folder=links)
    elif any(Path(layout["root"]).iterdir()):
        _bind(Path(layout["root"]), VIEW)
    else:
        raise Unreachable(f"only Docker can mount {layout['root']}")
    _bind_volumes(layout)


def attach(config: Config) -> str | None:
    """Attaches the view if an earlier boot recorded one. Returns the reason if that failed."""
    global _is_attached, _problem
    with _lock:
        if not _is_attached and not _problem and (layout := Journal(config).read("container")):
            try:
                if not os.path.ismount(VIEW):
                    _attach_stopped(layout)
                _is_attached = True
            except (OSError, Unreachable, system.CommandFailed) as error:
                _problem = f"the container's files could not be mounted: {error}"
        return _problem


def outside(path: Path) -> Path:
    """The machine's name for a path of the container's."""
    is_shared = any(map(path.is_relative_to, (*SHARED, SHARED_MEMORY)))
    return path if is_shared else VIEW / path.relative_to("/")


def inside(path: Path) -> Path:
    return "/" / path.relative_to(VIEW) if path.is_relative_to(VIEW) else path


def real_path(path: Path) -> Path:
    """Resolves links as the container does. `os.path.realpath` would follow an absolute link to the machine's files."""
    real, ahead, links = Path("/"), list(path.parts), 0
    while ahead:
        step = Path(os.path.normpath(real / ahead.pop(0)))
        if links < MAX_LINKS and os.path.islink(outside(step)):
            links += 1
            ahead = [*Path(os.readlink(outside(step))).parts, *ahead]
        else:
            real = step
    return real
