"""Makes a .git for sent code, from the data that `lanes/request/git-data.ts` describes."""

import base64
import gzip
import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from guest.config import Json
from guest.util.timing import Deadline
from guest.util.warnings import warn

SHA256_DIGITS = 64
SUBMODULE_MODE = "160000"
PATHS_AT_ONCE = 200
WITHHELD = b"Lanes did not send the committed version of this file.\n"


def _with_nul(entries: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(entry) + b"\0" for entry in entries)


class Repository:
    def __init__(self, root: Path, data: Json, deadline: Deadline) -> None:
        self.folder: Path = root / data["folder"]
        self._data = data
        self._deadline = deadline

    def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        # The image's settings, such as a filter whose program is absent, must not stand in the way.
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_LITERAL_PATHSPECS": "1"}
        argv, limit = ["git", *arguments], max(self._deadline.left(), 1)
        done = subprocess.run(
            argv, cwd=self.folder, env=env, input=stdin, capture_output=True, timeout=limit, check=True
        )
        return os.fsdecode(done.stdout).removesuffix("\n")

    def _store_objects(self) -> None:
        data = self._data
        self._git("init", "-q", *(["--object-format=sha256"] if len(data["head"]) == SHA256_DIGITS else []))
        if data["shallow"]:
            (self.folder / ".git/shallow").write_text("".join(f"{commit}\n" for commit in data["shallow"]))
        self._git("index-pack", "--stdin", "--promisor", stdin=base64.b64decode(data["pack"]))
        for start in range(0, len(data["unchanged"]), PATHS_AT_ONCE):
            paths = data["unchanged"][start : start + PATHS_AT_ONCE]
            self._git("-c", "core.compression=0", "hash-object", "-w", "--no-filters", "--", *paths)

    def _set_refs(self) -> None:
        data = self._data
        refs = dict(data["refs"])
        if data["withheld"]:
            notice = self._git("hash-object", "-w", "--stdin", stdin=WITHHELD)
            refs.update({f"refs/replace/{blob}": notice for blob in data["withheld"]})
        if data["branch"]:
            self._git("symbolic-ref", "HEAD", f"refs/heads/{data['branch']}")
        self._git("update-ref", *([] if data["branch"] else ["--no-deref"]), "HEAD", data["head"])
        commands = (word for name, target in refs.items() for word in (f"create {name}", target))
        self._git("update-ref", "-z", "--stdin", stdin=_with_nul(commands))

    def _fill_index(self) -> None:
        data = self._data
        for entry in data["index"]:
            # An archive of files has no empty folder for a submodule that is not checked out.
            if entry.startswith(SUBMODULE_MODE) and not os.path.lexists(path := self.folder / entry.split("\t", 1)[1]):
                path.mkdir(parents=True)
        self._git("update-index", "-z", "--index-info", stdin=_with_nul(data["index"]))
        self._git("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
        differing = set(self._git("diff-files", "--name-only", "-z", "--ignore-submodules").split("\0"))
        # Some files differ here but not in the user's checkout: LFS files, whose filter is missing, and lanes.yaml,
        # which is never sent. Git is told to take them as unchanged.
        unchanged_in_checkout = differing - {"", *data["changed"]}
        self._git("update-index", "--skip-worktree", "-z", "--stdin", stdin=_with_nul(unchanged_in_checkout))
        if data["intended"]:
            from_input = ["--pathspec-from-file=-", "--pathspec-file-nul"]
            self._git("add", "--intent-to-add", "--force", *from_input, stdin=_with_nul(data["intended"]))

    def make(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._store_objects()
        self._set_refs()
        for key, value in self._data["settings"]:
            self._git("config", key, value)
        self._fill_index()
        # Earlier commits have no files here, which `git gc` would take for damage.
        self._git("config", "gc.auto", "0")
        # Only a partial clone lets a workload commit beside a file that was not sent. But there `git diff` would try to
        # fetch a withheld blob, instead of reading its replacement.
        if not self._data["withheld"]:
            self._git("config", "extensions.partialClone", "history-not-sent")


def make_repositories(root: Path, file: Path, deadline: Deadline) -> None:
    """Makes a .git for the code and for each submodule. The code runs without them, so a failure is only a warning."""
    for data in json.loads(gzip.decompress(file.read_bytes())):
        repository = Repository(root, data, deadline)
        try:
            repository.make()
        except (OSError, subprocess.SubprocessError) as error:
            stderr = (
                error.stderr.decode(errors="replace").strip()
                if isinstance(error, subprocess.CalledProcessError)
                else ""
            )
            warn("git_data_missing", f"{repository.folder} has no .git, because making it failed: {stderr or error}")
            if (repository.folder / ".git").exists():
                shutil.rmtree(repository.folder / ".git")
