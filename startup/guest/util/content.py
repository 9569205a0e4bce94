"""Bytes to upload: read in any order, in blocks, with secrets masked in text."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal

from guest.util import masking
from guest.util.net import BLOCK
from guest.util.timing import Deadline


class Unreadable(Exception):
    """Not an OSError, so that it is not mistaken for a network fault when it happens in mid-request."""


class Content:
    """Bytes that are sent as they are."""

    def __init__(self, data: bytes = b"") -> None:
        self._data = data
        self.size = len(data)
        # Whether a secret was found in the bytes read so far, and if so, whether it was masked or left intact.
        self.secret: Literal["masked", "intact"] | None = None

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]

    def blocks(self, start: int, end: int, deadline: Deadline) -> Iterator[bytes]:
        for offset in range(start, end, BLOCK):
            deadline.check()
            yield self.read(offset, min(BLOCK, end - offset))


class FileContent(Content):
    """A file as long as it was when opened, or its last `tail` bytes."""

    def __init__(self, descriptor: int, tail: int | None, keep_binary: bool, expected: tuple[int, int] | None) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._keep_binary = keep_binary
        self._is_exact = expected is not None
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode):
            raise Unreadable("it is not a regular file")
        self._version = expected or (found.st_size, found.st_mtime_ns)
        self.size = found.st_size if tail is None else min(tail, found.st_size)
        self._start = found.st_size - self.size
        self._check_unchanged()

    def _read_raw(self, offset: int, length: int) -> bytes:
        try:
            return os.pread(self._descriptor, length, offset)
        except OSError as error:
            raise Unreadable(str(error)) from error

    @cached_property
    def _is_binary(self) -> bool:
        return any(b"\0" in self._read_raw(offset, BLOCK) for offset in range(0, self._start + self.size, BLOCK))

    def _check_unchanged(self) -> None:
        if self._is_exact and self.changed():
            raise Unreadable("it changed while it was being copied")

    def read(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        before = min(masking.overlap_bytes(), self._start + offset)
        data = self._read_raw(self._start + offset - before, before + length + masking.overlap_bytes())
        self._check_unchanged()
        if len(data) < before + length:
            raise Unreadable("it shrank while it was being read")
        if self.secret != "intact" and (hidden := masking.mask(data)) != data:
            # Asterisks would break a binary file's structure or its checksums.
            self.secret = "intact" if self._keep_binary and self._is_binary else "masked"
            data = hidden if self.secret == "masked" else data
        return data[before : before + length]

    def changed(self) -> bool:
        now = os.fstat(self._descriptor)
        return (now.st_size, now.st_mtime_ns) != self._version


@contextmanager
def opened(
    source: Path | bytes, tail: int | None = None, *, keep_binary: bool = False, expected: tuple[int, int] | None = None
) -> Iterator[Content]:
    """Opens a file, or wraps bytes, for uploading.

    With `keep_binary`, secrets are not masked in a file that has NUL bytes. With `expected`, a read fails once the
    file's size and modification time differ from that pair.
    """
    if isinstance(source, bytes):
        yield Content(masking.mask(source))
        return
    try:
        # Without O_NONBLOCK, a FIFO in a file's place would block for ever.
        descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from error
    try:
        yield FileContent(descriptor, tail, keep_binary, expected)
    finally:
        os.close(descriptor)


def masked(value: object) -> object:
    """A JSON value with secrets masked. Each string is masked by itself, so that no mask can break the syntax."""
    if isinstance(value, str):
        return masking.mask_text(value.encode(errors="replace").decode())
    if isinstance(value, dict):
        return {masked(key): masked(item) for key, item in value.items()}
    return [masked(item) for item in value] if isinstance(value, list) else value


def json_bytes(value: object) -> bytes:
    return json.dumps(masked(value), indent=1).encode() + b"\n"


def document(value: object) -> Content:
    return Content(masking.mask(json_bytes(value)))
