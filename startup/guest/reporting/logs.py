"""A log while it runs: its phase lines, its tail, and the chunks that are pushed to the record."""

import re
from pathlib import Path

from guest.contract.constants import LOG_OFFSET_DIGITS, Objects
from guest.record.uploader import Uploader
from guest.util import masking
from guest.util.content import Content, opened
from guest.util.timing import Deadline

PHASE_LINE = re.compile(rb"\[phase=([a-z0-9_]+)")
FAILED_STATUS = re.compile(rb"\brc=(?!0+\b)-?\d", re.IGNORECASE)
DENIED = re.compile(rb"\[phase=done\]?\W*(?:not|never|suppressed|skipped)\b", re.IGNORECASE)
# Only the end of a burst is searched for phase lines, so that a chatty workload costs little.
SCAN_BYTES = 4 << 20
LINE_BYTES = 1000
CHUNK_BYTES = 4 << 20
EXCERPT_LINES = 30
EXCERPT_CHARACTERS = 2000
EXCERPT_SOURCE_BYTES = 64 << 10


def last_phase(text: bytes) -> str | None:
    """The name in the last `[phase=name]` line. A `done` line is ignored if it also reports a failure."""
    end = len(text)
    while (start := text.rfind(b"[phase=", 0, end)) >= 0:
        match = PHASE_LINE.match(text, start)
        before = text[max(0, start - LINE_BYTES) : start].rpartition(b"\n")[2]
        rest = text[start : start + LINE_BYTES].partition(b"\n")[0]
        if match and not (match[1] == b"done" and (FAILED_STATUS.search(before + rest) or DENIED.match(rest))):
            return match[1][:100].decode()
        end = start
    return None


def excerpt(path: Path) -> str:
    """The last lines of a log, with secrets masked. Of a progress bar, only the last frame stays."""
    if not path.is_file():
        return ""
    with opened(path, tail=EXCERPT_SOURCE_BYTES + masking.overlap_bytes()) as content:
        data = content.read(0, content.size)
    text = data[: len(data) - masking.partial_secret_length(data)].decode(errors="replace")
    lines = text.rstrip("\n").split("\n")[-EXCERPT_LINES:]
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)[-EXCERPT_CHARACTERS:]


class Log:
    def __init__(self, path: Path, uploader: Uploader, folder: str = Objects.LOG_CHUNKS) -> None:
        self._path = path
        self._folder = folder
        self._uploader = uploader
        self._scanned = 0
        self.pushed = 0
        self._chunk = b""
        self.last_chunk = 0
        self.progress: str | None = None

    def modified_at(self) -> float | None:
        return self._path.stat().st_mtime if self._path.is_file() else None

    def scan(self) -> None:
        size = self._path.stat().st_size if self._path.is_file() else self._scanned
        if size != self._scanned:
            with opened(self._path, tail=min(size - self._scanned + LINE_BYTES, SCAN_BYTES)) as content:
                self.progress = last_phase(content.read(0, content.size)) or self.progress
            self._scanned = size

    def push(self, deadline: Deadline) -> bool:
        """Uploads the next chunk, named by its offset, and says whether there was one.

        A failed upload may have arrived, so it is retried unchanged.
        """
        if not self._chunk and self._path.is_file():
            with opened(self._path) as content:
                data = content.read(self.pushed, CHUNK_BYTES)
                is_end = self.pushed + len(data) + masking.overlap_bytes() >= content.size
            self._chunk = data[: len(data) - masking.partial_secret_length(data)] if is_end else data
        if self._chunk:
            name = f"{self._folder}{self.pushed:0{LOG_OFFSET_DIGITS}d}"
            self._uploader.store.put(self._uploader.record + name, Content(self._chunk), deadline)
            self.last_chunk = self.pushed
            self.pushed, self._chunk = self.pushed + len(self._chunk), b""
            return True
        return False
