"""Replaces a clone's Git LFS pointers by their files: with git-lfs, or without it by the server's batch API."""

import base64
import hashlib
import http.client
import json
import os
import re
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from guest.prepare.git import git, git_or_empty

POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")
POINTER_LIMIT = 1024
MEDIA_TYPE = "application/vnd.git-lfs+json"
BATCH = 100
PARALLEL = 8
IDLE_TIMEOUT = 60
BLOCK = 1 << 20


class NotFetched(Exception):
    pass


@dataclass(frozen=True)
class Pointer:
    path: Path
    oid: str
    size: int


def _setting(folder: Path, key: str) -> str:
    return git_or_empty(folder, "config", key) or git_or_empty(folder, "config", "--file", ".lfsconfig", key)


def _pointers(folder: Path) -> list[Pointer]:
    """The LFS pointers in the checkout, except those that lfs.fetchinclude and lfs.fetchexclude leave out."""

    def matching(*patterns: str) -> set[str]:
        return set(git(folder, "ls-files", "-z", *patterns).split("\0")) - {""}

    def listed_in(key: str) -> set[str] | None:
        patterns = [f"--exclude={each.strip()}" for each in _setting(folder, key).split(",") if each.strip()]
        return matching("--cached", "--ignored", *patterns) if patterns else None

    names = matching(":(attr:filter=lfs)")
    if names:
        included = listed_in("lfs.fetchinclude")
        names = (names if included is None else names & included) - (listed_in("lfs.fetchexclude") or set())
    paths = [folder / name for name in sorted(names)]
    small = [path for path in paths if not path.is_symlink() and path.is_file() and path.stat().st_size < POINTER_LIMIT]
    matches = {path: POINTER.match(path.read_bytes()) for path in small}
    return [Pointer(path, found[1].decode(), int(found[2])) for path, found in matches.items() if found]


def _open(url: str, headers: dict[str, str], body: bytes | None = None) -> IO[bytes]:
    request = urllib.request.Request(url, body)
    for name, value in headers.items():
        # A redirect may lead to another host, which must not get the credentials.
        request.add_unredirected_header(name, value)
    response: IO[bytes] = urllib.request.urlopen(request, timeout=IDLE_TIMEOUT)
    return response


class Server:
    def __init__(self, folder: Path, url: str) -> None:
        self._url = url.rstrip("/")
        answer = git_or_empty(folder, "credential", "fill", stdin=f"url={url}\n\n".encode())
        login = dict(line.partition("=")[::2] for line in answer.splitlines())
        pair = base64.b64encode(f"{login.get('username')}:{login.get('password')}".encode()).decode()
        self._login = {"Authorization": f"Basic {pair}"} if login else {}

    def locate(self, pointers: list[Pointer]) -> dict[str, Any]:
        """The server's answer for each object, by its oid."""
        objects = [{"oid": oid, "size": size} for oid, size in {(each.oid, each.size) for each in pointers}]
        body = json.dumps({"operation": "download", "transfers": ["basic"], "objects": objects}).encode()
        headers = {"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE, **self._login}
        with _open(f"{self._url}/objects/batch", headers, body) as response:
            return {each["oid"]: each for each in json.load(response)["objects"]}

    def open(self, answer: dict[str, Any]) -> IO[bytes]:
        action = answer.get("actions", {}).get("download")
        if not action:
            raise NotFetched(answer.get("error", {}).get("message", "the server does not offer it"))
        is_same_host = action["href"].split("/")[:3] == self._url.split("/")[:3]
        return _open(action["href"], {**(self._login if is_same_host else {}), **(action.get("header") or {})})


def _store(pointer: Pointer, source: IO[bytes]) -> None:
    draft, digest = pointer.path.with_name(f".lanes-{os.urandom(8).hex()}"), hashlib.sha256()
    try:
        with source, draft.open("wb") as file:
            while block := source.read(BLOCK):
                digest.update(block)
                file.write(block)
        if digest.hexdigest() != pointer.oid:
            raise NotFetched("failed to download it whole")
        shutil.copymode(pointer.path, draft)
        draft.replace(pointer.path)
    finally:
        draft.unlink(missing_ok=True)


def _download(folder: Path, pointers: list[Pointer]) -> dict[Pointer, str | None]:
    """Downloads the files. Returns each pointer's error, or None where it succeeded."""
    origin = git(folder, "remote", "get-url", "origin").rstrip("/")
    url = _setting(folder, "lfs.url") or _setting(folder, "remote.origin.lfsurl")
    if not url and origin.startswith(("http:", "https:")):
        url = f"{origin.removesuffix('.git')}.git/info/lfs"
    server = Server(folder, url) if url else None
    local = Path(origin.removeprefix("file://"))
    objects = (local / ".git" if (local / ".git").is_dir() else local) / "lfs/objects"
    answers = server.locate(pointers) if server else {}

    def fetch(pointer: Pointer) -> str | None:
        oid = pointer.oid
        try:
            _store(
                pointer,
                server.open(answers.get(oid, {})) if server else (objects / oid[:2] / oid[2:4] / oid).open("rb"),
            )
        except (OSError, http.client.HTTPException, NotFetched) as error:
            return f"{pointer.path}: {error}"
        return None

    with ThreadPoolExecutor(PARALLEL) as pool:
        return dict(zip(pointers, pool.map(fetch, pointers), strict=True))


def pull(folder: Path) -> None:
    pointers = _pointers(folder)
    if not pointers:
        return
    if git_or_empty(folder, "lfs", "version"):
        git(folder, "lfs", "install", "--local")
        git(folder, "lfs", "pull")
        return
    failures: list[str] = []
    for start in range(0, len(pointers), BATCH):
        try:
            results = _download(folder, pointers[start : start + BATCH])
        except (OSError, http.client.HTTPException, ValueError, KeyError) as error:
            raise NotFetched(f"the LFS server gave no usable answer: {error}") from error
        failures += filter(None, results.values())
        # Without the filter, git would take each file for a change to its pointer.
        fetched = [
            os.fsencode(each.path.relative_to(folder)) + b"\0" for each, failure in results.items() if not failure
        ]
        git(folder, "update-index", "--skip-worktree", "-z", "--stdin", stdin=b"".join(fetched))
    if failures:
        raise NotFetched("\n".join(failures[:10]))
