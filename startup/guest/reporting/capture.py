"""Collects the output of setup and of the workload, from a named pipe into a file.

Programs reopen their output, as `> /dev/stderr` does, which would truncate a file and does nothing to a pipe. The entry
script holds the pipes open, so what is in them outlasts a supervisor that dies, and no writer ever gets SIGPIPE.
"""

import fcntl
import os
import select
import struct
import termios
import threading
import time
from pathlib import Path

from guest.reporting.log_copy import LogCopy
from guest.util.console import say
from guest.util.timing import Deadline, repeat

PIPE_BYTES = 1 << 20
# How soon a program that opens $EPS_LOG_PATH to write to it is noticed.
IDLE_MILLISECONDS = 20
# Waking for each line would slow a chatty workload down, so lines gather for this long.
BATCH_SECONDS = 0.002


class Capture:
    def __init__(self, pipe: Path, file: Path, copy: LogCopy | None = None) -> None:
        self._pipe = os.open(pipe, os.O_RDWR)
        self._path = file
        self._file: int | None = None
        self._copy = copy
        self._lock = threading.Lock()
        self._readable = select.poll()
        self._readable.register(self._pipe, select.POLLIN)
        try:
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        except PermissionError as error:
            say(f"the pipe for {file.name} stays small, which may slow a workload that logs much: {error}")
        repeat(f"writing {file.name}", self._run, lambda: 0.2, Deadline(float("inf")))

    def _run(self) -> None:
        while True:
            self._readable.poll(IDLE_MILLISECONDS if self._copy else None)
            if 0 < self.flush() < PIPE_BYTES // 2:
                time.sleep(BATCH_SECONDS)

    def open(self) -> int:
        """Creates the file, and returns its descriptor, placed at its end."""
        if self._file is None:
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
            os.lseek(self._file, 0, os.SEEK_END)
        return self._file

    def _write(self, data: bytes) -> int:
        return os.write(self.open(), data)

    def flush(self) -> int:
        """Puts all that has been written so far into the file. Returns how much came from the pipe."""
        with self._lock:
            # The pipe's bytes are counted before the copy is read. Whatever the workload wrote straight to the copy
            # before those bytes is then sure to come before them in the log.
            waiting: int = struct.unpack("i", fcntl.ioctl(self._pipe, termios.FIONREAD, bytes(4)))[0]
            if self._copy:
                self._copy.take_additions(self._write)
            left = waiting
            while left:
                # The kernel moves the bytes, so none is lost if the supervisor is killed or the disk is full.
                moved = os.splice(self._pipe, self.open(), left)
                left -= moved
                if self._copy:
                    self._copy.queue(os.pread(self.open(), moved, os.lseek(self.open(), 0, os.SEEK_CUR) - moved))
            if self._copy:
                self._copy.write_queued(self._write)
            return waiting
