"""What a user should know though nothing failed. Poll, wait and fetch show it as `warnings`."""

from guest.contract.reports import WarningReport
from guest.util.console import say

_notes: dict[str, str] = {}


def warn(code: str, note: str) -> None:
    """A later warning with the same code replaces this one."""
    if _notes.get(code) != note:
        _notes[code] = note
        say(f"WARNING: {note}")


def clear_warning(code: str) -> None:
    _notes.pop(code, None)


def listed() -> list[WarningReport]:
    return [{"code": code, "note": note} for code, note in list(_notes.items())]
