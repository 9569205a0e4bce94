"""The documented rules that leave a file out of the record."""

import fnmatch
import os
from pathlib import Path

CACHES = {".git", ".cache", ".venv", "node_modules", "__pycache__", ".ipynb_checkpoints"}
CACHES |= {".mypy_cache", ".pytest_cache", ".ruff_cache"}
CREDENTIALS = {".env", ".netrc", ".git-credentials", ".npmrc", ".pypirc", ".ssh", ".aws", "id_rsa", "id_ed25519"}
CREDENTIALS |= {"application_default_credentials.json"}
CACHE_RULE = "a cache or an environment"


def credential_rule(path: Path) -> str | None:
    return "a credential file" if path.name in CREDENTIALS or path.name.startswith(".env.") else None


def default_rule(path: Path, is_folder: bool) -> str | None:
    if is_folder and (
        path.name in CACHES or any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    ):
        return CACHE_RULE
    return credential_rule(path)


def matches(parts: tuple[str, ...], pattern: list[str]) -> bool:
    """`*` stays within one name, and `**` spans any number of folders."""
    if not pattern:
        return not parts
    if pattern[0] == "**":
        return any(matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


def exclude_rule(path: Path, root: Path, excludes: list[str]) -> str | None:
    for pattern in excludes:
        parts = path.relative_to(root).parts if path.is_relative_to(root) else path.parts
        segments = [part for part in pattern.split("/") if part not in ("", ".")]
        # As in .gitignore, a pattern without a slash matches at any depth.
        anchored = segments if "/" in pattern.rstrip("/") else ["**", *segments]
        if matches(path.parts[1:], segments) if pattern.startswith("/") else matches(parts, anchored):
            return f"--exclude {pattern}"
    return None
