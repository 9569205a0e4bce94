"""Decides which files, links and folders are evidence, and names those that are left out."""

import glob
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from guest.config import CACHE_DIR, INPUTS_DIR, LOG_DIR, STATE_DIR, WORKSPACE, Config
from guest.contract.constants import Objects
from guest.environment import paths
from guest.evidence.baseline import Baseline, Entry, walk
from guest.evidence.exclusions import CACHE_RULE, credential_rule, default_rule, exclude_rule
from guest.record.item import Item
from guest.util.timing import boot_time

LARGE_FILE = 1 << 20
SYSTEM_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))

Wanted = Callable[[Path, os.stat_result], bool]


@dataclass
class Evidence:
    """What to save, in three lists by priority, and what is left out, by path and with the reason."""

    worker_logs: list[Item] = field(default_factory=list)
    declared: list[Item] = field(default_factory=list)
    outputs: list[Item] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)


def expand(config: Config, pattern: str) -> list[Path]:
    """The paths that match an --output. A name that exists is taken literally, even if it looks like a glob."""
    for path in (
        paths.on_machine(config, Path(os.path.normpath(config.root / pattern))),
        paths.locate(config, pattern),
    ):
        if path.exists():
            return [path]
    matches = map(Path, sorted(glob.glob(str(path), recursive=True)))
    return [found for match in matches if os.path.exists(found := paths.behind_link(config, match) or match)]


def unmatched_outputs(config: Config) -> list[str]:
    return [pattern for pattern in config.outputs if not expand(config, pattern)]


def record_path(config: Config, path: Path) -> str:
    if path.is_relative_to(config.root):
        return "/".join([Objects.OUTPUTS.rstrip("/"), *path.relative_to(config.root).parts])
    return Objects.EXTERNAL.rstrip("/") + str(paths.in_workload(config, path))


def without_inner_links(config: Config, path: Path) -> Path:
    """Resolves the links in `path` if it leads into the root, so that a file is saved once, under its real name."""
    real, real_root = Path(os.path.realpath(path)), os.path.realpath(config.root)
    return config.root / real.relative_to(real_root) if real.is_relative_to(real_root) else path


class Collector:
    """Walks the disk for evidence. If `baseline` is None the workload never began, so the root holds no outputs."""

    def __init__(self, config: Config, baseline: Baseline | None) -> None:
        self._config = config
        self._baseline = baseline
        self._taken: set[Path] = set()
        self.evidence = Evidence()

    def _name(self, path: Path) -> str:
        if path.is_relative_to(LOG_DIR):
            return f"{Objects.WORKER_LOGS}{path.relative_to(LOG_DIR)}"
        return record_path(self._config, path)

    def _failed(self, path: Path, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.evidence.unreadable[self._name(path)] = error.strerror or str(error)

    def _rule(self, path: Path, is_folder: bool) -> str | None:
        config = self._config
        excluded = config.excludes and exclude_rule(paths.in_workload(config, path), config.root, config.excludes)
        return excluded or default_rule(path, is_folder)

    def _take(self, into: list[Item], entry: Entry, rule: str | None = None) -> None:
        path, found = entry
        if path in self._taken:
            return
        self._taken.add(path)
        if not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            rule = rule or "a FIFO, a socket or a device"
        if rule:
            self.evidence.skipped[self._name(path)] = rule
            return
        try:
            target = os.readlink(path) if stat.S_ISDIR(found.st_mode) and path.is_symlink() else None
            into.append(Item.found(self._name(path), path, found, target))
        except OSError as error:
            self._failed(path, error)

    def _take_below(
        self, into: list[Item], top: Path, wanted: Wanted, since_ns: int, through: tuple[Path, ...] = ()
    ) -> None:
        """Adds what `wanted` accepts below `top`.

        Behind a link, only what has changed since `since_ns` is added. `through` lists the targets of the links that
        were followed to get here.
        """

        def rule_for(path: Path, is_folder: bool) -> str | None:
            is_mount = bool(through) and is_folder and os.path.ismount(path)
            return "another file system, behind a link" if is_mount else self._rule(path, is_folder)

        for path, found in walk(top, lambda folder: not rule_for(folder, True), self._failed):
            is_link = stat.S_ISLNK(found.st_mode)
            rule = rule_for(path, stat.S_ISDIR(found.st_mode) or (is_link and os.path.isdir(path)))
            is_followed = is_link and not rule and self._follow(into, path, since_ns, through)
            if not is_followed and wanted(path, found):
                self._take(into, (path, found), rule)

    def _follow(self, into: list[Item], link: Path, since_ns: int, through: tuple[Path, ...]) -> bool:
        """Adds what the workload wrote behind a link, if it would not be saved otherwise.

        Returns whether there was any.
        """
        # A link into a container's own files stays a link, and what is behind it is saved under its own name.
        top = paths.behind_link(self._config, link) or link
        real = Path(os.path.realpath(top))
        if top in self._taken or not os.path.exists(real) or not self._may_follow(link, real, through):
            return False
        found, count = real.stat(), len(into)
        if stat.S_ISDIR(found.st_mode):
            self._take_below(into, top, lambda _, inner: inner.st_ctime_ns >= since_ns, since_ns, (*through, real))
        if len(into) > count or (stat.S_ISREG(found.st_mode) and found.st_ctime_ns >= since_ns):
            self._take(into, (top, found))
        return link in self._taken

    def _may_follow(self, link: Path, real: Path, through: tuple[Path, ...]) -> bool:
        root, logs, inputs = (Path(os.path.realpath(path)) for path in (self._config.root, LOG_DIR, INPUTS_DIR))
        leads_back = any(place.is_relative_to(real) for place in (root, Path(os.path.realpath(link.parent)), *through))
        if leads_back or any(real.is_relative_to(place) for place in (logs, inputs, *through, *SYSTEM_FOLDERS)):
            return False
        is_inside = real.is_relative_to(root)
        folders = [folder for folder in (real, *real.parents) if not root.is_relative_to(folder) and folder.is_dir()]
        if any(map(credential_rule, [real, *folders])):
            return False
        if any(default_rule(folder, True) == CACHE_RULE for folder in folders):
            # A link to one file in a cache is followed, such as to a model in the Hub's cache. A link to a whole folder
            # of a cache is not.
            return real.is_file()
        return not is_inside

    def _take_declared(self, path: Path) -> None:
        config, into = self._config, self.evidence.declared
        path = without_inner_links(config, path.parent) / path.name
        real = without_inner_links(config, path)
        if real != path and path.is_symlink() and not os.path.isabs(os.readlink(path)):
            self._take(into, (path, path.lstat()))
            path = real
        if path.is_dir():
            self._take_below(into, path, lambda _path, _found: True, int(boot_time() * 1e9))
        self._take(into, (path, path.stat()), credential_rule(path))

    def take_checkpoints(self, into: list[Item]) -> None:
        """Adds what the workload has put at the --checkpoint path, which may be a folder or a single file."""
        top, baseline = checkpoint_path(self._config), self._baseline
        if baseline is None or not top.exists():
            return
        count = len(into)
        if top.is_dir():
            self._take_below(into, top, baseline.is_changed, baseline.taken_ns)
        if top != self._config.root and (len(into) > count or baseline.is_changed(top, top.stat())):
            self._take(into, (top, top.stat()))

    def collect(self, sentinels: list[Item]) -> Evidence:
        config, evidence, baseline = self._config, self.evidence, self._baseline
        self._taken = {
            config.root,
            config.log_copy,
            *(item.source for item in sentinels if isinstance(item.source, Path)),
        }
        if problem := paths.unreachable(config):
            evidence.unreadable[Objects.EXTERNAL] = problem
        for path in [match for pattern in config.outputs for match in expand(config, pattern)]:
            self._take_declared(path)
        since_ns = baseline.taken_ns if baseline else int(boot_time() * 1e9)
        self._take_below(evidence.worker_logs, LOG_DIR, lambda _path, _found: True, since_ns)
        if baseline is not None:
            changes: list[Item] = []
            if config.checkpoint_dir:
                self.take_checkpoints(changes)
            self._take_below(changes, config.root, baseline.is_changed, since_ns)
            for item in changes:
                is_log = item.path.startswith(f"{Objects.OUTPUTS}logs/")
                (evidence.worker_logs if is_log else evidence.outputs).append(item)
            self._report_unsaved_large_files(since_ns)
        self._take_parents()
        evidence.worker_logs.sort(key=lambda item: -item.modified_ns)
        return evidence

    def _saved(self) -> list[Item]:
        return self.evidence.declared + self.evidence.worker_logs + self.evidence.outputs

    def _take_parents(self) -> None:
        """Adds the folders above what is saved, so that their modes and times are restored too."""
        folders = {item.source.parent for item in self._saved() if isinstance(item.source, Path)}
        for folder in {parent for each in folders for parent in (each, *each.parents)} - self._taken:
            if folder.is_relative_to(self._config.root) and folder.is_dir():
                self._take(self.evidence.outputs, (folder, folder.stat()))

    def _report_unsaved_large_files(self, since_ns: int) -> None:
        """Lists as skipped the large new files in /workspace that are not saved, so that the user learns of them."""
        covered = (self._config.root, LOG_DIR, STATE_DIR, CACHE_DIR, INPUTS_DIR)
        saved = {item.inode for item in self._saved()}
        for path, found in walk(WORKSPACE, lambda folder: folder not in covered, lambda _path, _error: None):
            is_new = stat.S_ISREG(found.st_mode) and found.st_ctime_ns >= since_ns
            if is_new and found.st_size >= LARGE_FILE and (found.st_dev, found.st_ino) not in saved:
                self._take(
                    [], (path, found), f"{found.st_size} bytes outside the workload's root; save it with --output"
                )


def checkpoint_path(config: Config) -> Path:
    return without_inner_links(config, paths.locate(config, str(config.checkpoint_dir)))
