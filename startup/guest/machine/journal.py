"""What the supervisor keeps on disk, so that a later boot or a second supervisor can finish its work."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from guest.config import RUN_DIR, Config
from guest.contract.reports import Reason, TerminalPhase
from guest.machine.disk import free_bytes
from guest.util.console import say

# The size of a file that is created at boot and deleted when the workload ends. It leaves the save some room even if
# the workload fills the disk.
RESERVE_BYTES = 16 << 20


@dataclass
class Ending:
    """How the attempt ended. The journal stores these fields under these names."""

    phase: TerminalPhase
    reason: Reason
    note: str
    exit_code: int | None = None
    gate: str | None = None
    at: float = field(default_factory=time.time)
    blamed_node: int | None = None
    lost_peer: bool = False

    @property
    def clean(self) -> bool:
        """Whether the workload succeeded or stopped at a gate."""
        return self.phase in ("done", "gate")


class Journal:
    """Stores named JSON values.

    Each is written to memory, which works when the disk is full, and to the disk, which survives a reboot.
    """

    def __init__(self, config: Config) -> None:
        self._folder = config.state_dir
        self._reserve = self._folder / "reserve"

    def begin(self) -> bool:
        """Marks the attempt as begun, on the disk, before any user's code runs. Returns False if it already was."""
        if self._folder.exists() or (RUN_DIR / "begun").exists():
            return False
        (RUN_DIR / "begun").touch()
        self._folder.mkdir(parents=True)
        with self._reserve.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, min(RESERVE_BYTES, free_bytes(self._folder) // 8) or 1)
        _sync(self._folder.parent)
        return True

    def release_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def write(self, name: str, value: object) -> None:
        for folder in (RUN_DIR, self._folder):
            _replace(folder / f"{name}.json", [json.dumps(value).encode()])

    def write_lines(self, name: str, pages: Callable[[], Iterable[bytes]]) -> None:
        """Stores JSON lines. They may be many, so they go to memory only if the disk refuses them."""
        in_memory = RUN_DIR / f"{name}.jsonl"
        if _replace(self._folder / in_memory.name, pages()):
            in_memory.unlink(missing_ok=True)
        else:
            _replace(in_memory, pages())

    def read_lines(self, name: str) -> Iterator[Any]:
        for path in (RUN_DIR / f"{name}.jsonl", self._folder / f"{name}.jsonl"):
            try:
                if path.exists():
                    with path.open() as file:
                        yield from map(json.loads, file)
                    return
            except (OSError, ValueError) as error:
                say(f"could not read {path}: {error}")

    def read(self, name: str) -> Any:
        for path in (RUN_DIR / f"{name}.json", self._folder / f"{name}.json"):
            try:
                if path.exists():
                    return json.loads(path.read_bytes())
            except (OSError, ValueError) as error:
                say(f"could not read {path}: {error}")
        return None

    def ending(self) -> Ending | None:
        fields = self.read("ending")
        return Ending(**fields) if fields else None

    def end(self, ending: Ending) -> None:
        self.write("ending", asdict(ending))


def _replace(path: Path, pages: Iterable[bytes]) -> bool:
    draft = path.with_suffix(".new")
    try:
        with draft.open("wb") as file:
            file.writelines(pages)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        _sync(path.parent)
    except OSError as error:
        say(f"could not keep {path.stem} in {path.parent}: {error}")
        # Half a draft would take the room that smaller values need.
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def _sync(folder: os.PathLike[str]) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
