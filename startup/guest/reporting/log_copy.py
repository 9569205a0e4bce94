"""The file at $EPS_LOG_PATH: a copy of the log that the workload may read, add to, truncate or delete."""

import fcntl
import os
import stat
from collections.abc import Callable
from pathlib import Path

from guest.util.console import say
from guest.util.net import BLOCK

# The last bytes that were read are remembered. If they are no longer in their place, the file was truncated, even if it
# has grown back since.
MARK_BYTES = 64
QUEUE_BYTES = 4 << 20


class LogCopy:
    """Keeps the file in step with the log, in both directions.

    It holds a read lease (see fcntl(2)) on the file. A program that opens the file for writing therefore blocks until
    all earlier output is in the log, which keeps the lines in order.
    """

    def __init__(self, path: Path, *, already_logged: bool) -> None:
        self._path = path
        self._file: int | None = None
        self._position = 0
        self._mark = b""
        self._queued = bytearray()
        self._writer_is_waiting = False
        self._has_gap = False
        self._follow_path()
        if already_logged and self._file is not None:
            self._advance(self._file, os.fstat(self._file).st_size)

    def _advance(self, file: int, position: int) -> None:
        length = min(MARK_BYTES, position)
        self._position, self._mark = position, os.pread(file, length, position - length)

    def _is_at_path(self) -> bool:
        try:
            return self._file is not None and os.path.samestat(os.fstat(self._file), self._path.lstat())
        except FileNotFoundError:
            return False

    def _follow_path(self) -> bool:
        """Opens the file at the path if the workload has replaced it. Returns whether it had."""
        if self._is_at_path() or not (self._path.exists() and stat.S_ISREG(self._path.lstat().st_mode)):
            return False
        earlier, self._file = self._file, os.open(self._path, os.O_RDONLY)
        if earlier is not None:
            os.close(earlier)
        self._advance(self._file, 0)
        return True

    def take_additions(self, write: Callable[[bytes], int]) -> None:
        """Passes on what the workload has written straight to the file."""
        if (file := self._file) is not None:
            self._writer_is_waiting = fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_UNLCK
            if os.pread(file, len(self._mark), self._position - len(self._mark)) != self._mark:
                self._advance(file, 0)
            size = os.fstat(file).st_size
            while self._position < size and (data := os.pread(file, BLOCK, self._position)):
                self._advance(file, self._position + write(data))
        if self._follow_path():
            self.take_additions(write)

    def queue(self, data: bytes) -> None:
        self._queued += data
        del self._queued[:-QUEUE_BYTES]

    def write_queued(self, write: Callable[[bytes], int]) -> None:
        """Appends the queued output to the file, unless the workload has it open for writing."""
        if (file := self._file) is None:
            return
        if self._writer_is_waiting:
            _lease(file, fcntl.F_UNLCK)
        is_free = _lease(file, fcntl.F_RDLCK) and os.fstat(file).st_size == self._position
        if not (self._queued and is_free and self._is_at_path()):
            return
        data, self._queued = self._queued, bytearray()
        _lease(file, fcntl.F_UNLCK)
        try:
            with open(f"/proc/self/fd/{file}", "ab", buffering=0) as output:
                written, end = output.write(data), output.tell()
        except OSError as error:
            if not self._has_gap:
                say(f"{self._path} lacks part of the log, which the record still has: {error}")
            self._has_gap = True
            return
        # The workload may have written, or truncated, in the moment without a lease.
        start = self._position if self._position <= end - written else 0
        if start < end - written:
            write(os.pread(file, end - written - start, start))
        self._position, self._mark = end, bytes(data[max(0, written - MARK_BYTES) : written])
        _lease(file, fcntl.F_RDLCK)


def _lease(file: int, kind: int) -> bool:
    """Sets or releases the lease. Returns False while another program has the file open for writing.

    On a file system without leases that cannot be known, and the result is True.
    """
    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, kind)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
