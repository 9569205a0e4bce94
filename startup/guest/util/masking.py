"""Hides secret values. A mask is as long as its value, so sizes and offsets stay true."""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote

SHORTEST_PART = 8
SECRET_NAME = re.compile(r"key|secret|token|passw|credential|auth$", re.IGNORECASE)
# Such as `aws_secret_access_key = abc`, `token: abc`, or `password abc` in a .netrc.
ASSIGNMENT = re.compile(r"""([\w.-]+)["']?\s*[=:]\s*["']?([^\s"',]+)|(password)\s+(\S+)""")
# Such as a line of a PEM key, or one token of a list.
RANDOM_LINE = re.compile(r"(?=.*\d|.*[a-z].*[A-Z].*[A-Z])[\w+/.~-]{16,}={0,2}")

_spellings: list[bytes] = []


def _secret_fields(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _secret_fields(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from _secret_fields(inner, name)
    elif isinstance(value, str) and _is_secret(name, value):
        yield value
        yield from secret_parts(value)


def _is_secret(name: str, value: str) -> bool:
    """Whether a field's name suggests a secret. Addresses, such as a key file's `token_uri`, are public."""
    return (
        bool(SECRET_NAME.search(name))
        and not re.search(r"ur[il]$", name, re.IGNORECASE)
        and len(value) >= SHORTEST_PART
    )


def secret_parts(value: str) -> Iterator[str]:
    """The parts of a multi-line secret, such as a key file, that must be masked even when they appear alone.

    Other parts, such as a project's name, also occur in harmless files, so they are not masked.
    """
    if value.lstrip().startswith("{"):
        try:
            yield from _secret_fields(json.loads(value, strict=False))
            return
        except ValueError:
            # It is some other notation, which is read line by line.
            pass
    lines = [line.strip() for line in value.splitlines()]
    for line in lines if len(lines) > 1 else []:
        if RANDOM_LINE.fullmatch(line):
            yield line
        for match in ASSIGNMENT.finditer(line):
            if _is_secret(match[1] or match[3], part := match[2] or match[4]):
                yield part


def hide(value: str) -> None:
    """Masks `value` and its secret parts from now on: as they are, and as JSON and URLs spell them."""
    texts = {value, *(part for part in (value.strip(), *secret_parts(value)) if len(part) >= SHORTEST_PART)}
    forms = {form for text in texts for form in (text, json.dumps(text)[1:-1], quote(text, safe=""))}
    _spellings[:] = sorted({*_spellings, *(form.encode() for form in forms if form)}, key=len, reverse=True)


def overlap_bytes() -> int:
    """How many extra bytes to read on each side of a range, so that a secret across its edge is seen whole."""
    return len(_spellings[0]) - 1 if _spellings else 0


def mask(data: bytes) -> bytes:
    for form in _spellings:
        data = data.replace(form, b"*" * len(form))
    return data


def mask_text(text: str) -> str:
    return mask(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")


def partial_secret_length(data: bytes) -> int:
    """How many bytes at the end of `data` could be the start of a secret. They must not be published yet."""
    return max((n for form in _spellings for n in range(1, len(form)) if data.endswith(form[:n])), default=0)
