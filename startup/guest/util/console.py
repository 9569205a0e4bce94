"""Messages for the serial console, and the transcript of them that is saved."""

import os
import select
import time

from guest.util.masking import mask_text

# The script runner closes its pipe at a line of 64 KiB. This is far less, and a pipe takes it in one write.
LINE_LIMIT = 2000

_transcript: list[bytes] = []


def _line(message: str) -> bytes:
    return mask_text(message).replace("\n", " ").encode(errors="replace")[:LINE_LIMIT] + b"\n"


def note(message: str) -> None:
    """Adds a line to the transcript only."""
    _transcript.append(_line(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {message}"))


def say(message: str) -> None:
    """Writes a line to the console and the transcript. It never blocks or fails, even if nobody reads the console."""
    note(message)
    try:
        if select.select([], [1], [], 0)[1]:
            os.write(1, _line(f"lanes: {message}"))
    except OSError as error:
        note(f"the console did not take that line: {error}")


def transcript() -> bytes:
    return b"".join(_transcript)
