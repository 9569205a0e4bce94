"""Keeps a finished checkpoint's files within reach until they are uploaded, whatever the trainer does to them."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from guest.machine.disk import free_bytes
from guest.record.item import Item
from guest.util.net import BLOCK
from guest.util.timing import Deadline

MAX_FILES = 4000
# A copy is made only if this many would fit, so that it never takes the room for the trainer's next save.
ROOM_FOR_COPIES = 3


class HeldFiles:
    """Files that are kept open, so that they can be read after deletion, or copied, if they will be overwritten."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Item, BinaryIO] = {}

    def hold(self, items: list[Item], *, copy: bool, deadline: Deadline) -> None:
        """Raises OSError if a file cannot be held. It is then uploaded from its own place, if it is still there."""
        fresh = [item for item in items if item.is_file and item not in self._files]
        has_room = free_bytes(self._folder) >= (ROOM_FOR_COPIES if copy else 1) * sum(item.size for item in fresh)
        if not has_room or len(self._files) + len(fresh) > MAX_FILES:
            return
        # All are opened first, since the trainer may replace one while another is being copied.
        opened = {item: open(item.source, "rb") for item in fresh}  # noqa: SIM115
        self._files.update(opened)
        for item, file in opened.items() if copy else ():
            if made := self._copy(item, file, deadline):
                self._files[item] = made

    def _copy(self, item: Item, file: BinaryIO, deadline: Deadline) -> BinaryIO | None:
        made = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        while os.sendfile(made.fileno(), file.fileno(), None, 16 * BLOCK):
            if deadline.passed():
                return None
        found = os.fstat(file.fileno())
        if (found.st_size, found.st_mtime_ns) != (item.size, item.modified_ns):
            return None
        os.utime(made.fileno(), ns=(item.modified_ns, item.modified_ns))
        return made

    def keep_only(self, items: set[Item]) -> None:
        """Releases all other files. One that an upload has borrowed stays open until that upload drops it."""
        self._files = {item: file for item, file in list(self._files.items()) if item in items}

    def borrow(self, items: list[Item]) -> tuple[list[Item], list[BinaryIO]]:
        """Returns the items with their held files as sources, and those files.

        The caller must keep a reference to the files until it has read them, or they may be closed.
        """
        files = {item: file for item in items if (file := self._files.get(item))}
        sources = {item: Path(f"/proc/self/fd/{file.fileno()}") for item, file in files.items()}
        return [replace(item, source=sources.get(item, item.source)) for item in items], list(files.values())
