"""Decides which files are evidence, and names those that are left out."""

import fnmatch
import glob
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .config import CACHE_DIR, INPUTS_DIR, LOG_DIR, STATE_DIR, WORKSPACE, Config
from .uploader import Item

CACHES = {".git", ".cache", ".venv", "node_modules", "__pycache__", ".ipynb_checkpoints"}
CACHES |= {".mypy_cache", ".pytest_cache", ".ruff_cache"}
CREDENTIALS = {".env", ".netrc", ".git-credentials", ".npmrc", ".pypirc", ".ssh", ".aws", "id_rsa", "id_ed25519"}
CREDENTIALS |= {"application_default_credentials.json"}
LARGE_FILE = 1 << 20

# By path under the root: size, modification time and change time.
Baseline = dict[str, list[int]]
Entry = tuple[Path, os.stat_result]


def credential_rule(path: Path) -> str | None:
    return "a credential file" if path.name in CREDENTIALS or path.name.startswith(".env.") else None


def default_rule(path: Path, is_folder: bool) -> str | None:
    if is_folder and (
        path.name in CACHES or any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    ):
        return "a cache or an environment"
    return credential_rule(path)


def matches(parts: tuple[str, ...], pattern: list[str]) -> bool:
    """`*` stays within one name, and `**` spans any number of folders."""
    if not pattern:
        return not parts
    if pattern[0] == "**":
        return any(matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


def walk(top: Path, descend: Callable[[Path], bool], failed: Callable[[Path, OSError], None]) -> Iterator[Entry]:
    """Every entry but the folders that it enters. Links are not followed."""
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            failed(folder, error)
            continue
        for path in (folder / name for name in names):
            try:
                found = path.lstat()
            except OSError as error:
                failed(path, error)
                continue
            if stat.S_ISDIR(found.st_mode) and descend(path):
                folders.append(path)
            else:
                yield path, found


def _version(found: os.stat_result) -> list[int]:
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def take_baseline(root: Path) -> Baseline:
    # What cannot be read now is absent from the baseline, so the final walk meets it again and reports it.
    entries = walk(root, lambda folder: not default_rule(folder, True), lambda _path, _error: None)
    return {str(path.relative_to(root)): _version(found) for path, found in entries}


@dataclass
class Evidence:
    worker_logs: list[Item] = field(default_factory=list)
    declared: list[Item] = field(default_factory=list)
    outputs: list[Item] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)


def expand(pattern: str, root: Path) -> list[Path]:
    """A name that exists is taken as it is, even if it holds a character that globs use."""
    names = [pattern] if os.path.lexists(root / pattern) else glob.glob(pattern, root_dir=root, recursive=True)
    return [path for name in sorted(names) if os.path.exists(path := Path(os.path.normpath(root / name)))]


class Collector:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._taken: set[Path] = set()
        self.evidence = Evidence()

    def record_path(self, path: Path) -> str:
        root = self._config.root
        return f"outputs/{path.relative_to(root)}" if path.is_relative_to(root) else f"external{path}"

    def _failed(self, path: Path, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.evidence.unreadable[self.record_path(path)] = error.strerror or str(error)

    def _rule(self, path: Path, is_folder: bool) -> str | None:
        inside = path.is_relative_to(self._config.root)
        parts = path.relative_to(self._config.root).parts if inside else path.parts
        for pattern in self._config.excludes:
            segments = [part for part in pattern.split("/") if part not in ("", ".")]
            # As in .gitignore, a pattern without a slash matches at any depth.
            anchored = segments if "/" in pattern.rstrip("/") else ["**", *segments]
            if matches(path.parts[1:], segments) if pattern.startswith("/") else matches(parts, anchored):
                return f"--exclude {pattern}"
        return default_rule(path, is_folder)

    def _take(self, into: list[Item], entry: Entry, rule: str | None, name: str | None = None) -> None:
        path, found = entry
        if path in self._taken:
            return
        self._taken.add(path)
        name = name or self.record_path(path)
        if rule:
            self.evidence.skipped[name] = rule
        elif stat.S_ISREG(found.st_mode):
            into.append(Item(name, path, found.st_size, found.st_mtime_ns))
        elif stat.S_ISLNK(found.st_mode):
            self.evidence.skipped[name] = f"a symbolic link to {os.readlink(path)}"
        else:
            self.evidence.skipped[name] = "a FIFO, a socket or a device"

    def _walk(self, top: Path) -> Iterator[Entry]:
        return walk(top, lambda folder: not self._rule(folder, True), self._failed)

    def take_tree(self, into: list[Item], top: Path) -> None:
        for path, found in self._walk(top):
            self._take(into, (path, found), self._rule(path, stat.S_ISDIR(found.st_mode)))

    def collect(self, baseline: Baseline | None, sentinels: list[Item], since: float) -> Evidence:
        """Without a baseline the workload never began, so nothing under the root is its output."""
        config, evidence = self._config, self.evidence
        self._taken = {item.source for item in sentinels if isinstance(item.source, Path)}
        for path in [match for pattern in config.outputs for match in expand(pattern, config.root)]:
            if path.is_dir():
                self.take_tree(evidence.declared, path)
            else:
                self._take(evidence.declared, (path, path.stat()), credential_rule(path))
        self._taken.add(config.log_copy)
        for path, found in self._walk(LOG_DIR):
            rule = self._rule(path, stat.S_ISDIR(found.st_mode))
            self._take(evidence.worker_logs, (path, found), rule, f"worker_logs/{path.relative_to(LOG_DIR)}")
        if baseline is not None:
            self._collect_changes(baseline)
            if config.checkpoint_dir and not (config.root / config.checkpoint_dir).is_relative_to(config.root):
                self.take_tree(evidence.outputs, config.root / config.checkpoint_dir)
            self._name_strays(since)
        evidence.worker_logs.sort(key=lambda item: -item.modified_ns)
        return evidence

    def _collect_changes(self, baseline: Baseline) -> None:
        root = self._config.root
        for path, found in self._walk(root):
            relative = path.relative_to(root)
            before = baseline.get(str(relative))
            if before is None or before != _version(found)[: len(before)]:
                into = self.evidence.worker_logs if relative.parts[0] == "logs" else self.evidence.outputs
                self._take(into, (path, found), self._rule(path, stat.S_ISDIR(found.st_mode)))

    def _name_strays(self, since: float) -> None:
        covered = (self._config.root, LOG_DIR, STATE_DIR, CACHE_DIR, INPUTS_DIR)
        for entry in walk(WORKSPACE, lambda folder: folder not in covered, lambda _path, _error: None):
            found = entry[1]
            if stat.S_ISREG(found.st_mode) and found.st_size >= LARGE_FILE and found.st_ctime >= since:
                self._take([], entry, f"{found.st_size} bytes outside the workload's root; save it with --output")
