"""Commits files to a dataset on the Hugging Face Hub, with LFS for those that the Hub wants there."""

import base64
import hashlib
import json
from typing import Any

from guest.config import HUB_URL, Json
from guest.contract.reports import Checksum
from guest.record.item import Item
from guest.util.content import Content
from guest.util.net import NetError, Response, request, retry
from guest.util.timing import Deadline

LFS_TYPE = "application/vnd.git-lfs+json"
# The Hub's own clients ask about no more files than this at once.
FILES_PER_CALL = 250
# A repository takes one commit at a time, and lanes share one. The loser of a race gets either status.
LOST_RACE = (409, 412)
SAMPLE_BYTES = 512


class Hub:
    def __init__(self, repo: str, token: str, deadline: Deadline) -> None:
        self._repo = repo
        self._token = token
        self._deadline = deadline
        # Binary files that hold a secret, which cannot be masked. They are never sent.
        self.withheld: set[str] = set()

    def _post(self, url: str, body: bytes, kind: str, repeat_on: tuple[int, ...] = ()) -> Response:
        headers = {"Content-Type": kind, "Accept": kind if kind == LFS_TYPE else "*/*"}
        if url.startswith(f"{HUB_URL}/"):
            headers["Authorization"] = f"Bearer {self._token}"

        def attempt() -> Response:
            response = request("POST", url, self._deadline, headers=headers, body=body, accept=repeat_on)
            if response.status in repeat_on:
                raise NetError(f"the Hub answered {response.status}: another commit was under way", 503)
            return response

        # Each call can be repeated: a commit that timed out yet landed changes nothing the second time.
        return retry(attempt, self._deadline)

    def _call(self, url: str, value: Json, kind: str = "application/json") -> Any:
        return self._post(url, json.dumps(value).encode(), kind).json()

    def commit(self, summary: str, files: dict[str, Item]) -> dict[str, Checksum]:
        """Returns the size and checksum of each file that is now visible, by its path on the Hub."""
        described = {path: self._describe(item) for path, item in files.items()}
        self.withheld |= {path for path, facts in described.items() if facts["holdsSecret"]}
        modes = self._upload_modes({path: facts for path, facts in described.items() if path not in self.withheld})
        if not modes:
            return {}
        large = {path: described[path] for path, mode in modes.items() if mode == "lfs"}
        blobs = list({facts["oid"]: (files[path], facts["size"]) for path, facts in large.items()}.items())
        for first in range(0, len(blobs), FILES_PER_CALL):
            self._upload_lfs(dict(blobs[first : first + FILES_PER_CALL]))
        lines = [{"key": "header", "value": {"summary": summary}}]
        for path in modes:
            if path in large:
                pointer = {"path": path, "algo": "sha256", "oid": large[path]["oid"], "size": large[path]["size"]}
                lines.append({"key": "lfsFile", "value": pointer})
            else:
                with files[path].open() as content:
                    data = content.read(0, content.size)
                described[path].update(size=len(data), oid=hashlib.sha256(data).hexdigest())
                value = {"path": path, "encoding": "base64", "content": base64.b64encode(data).decode()}
                lines.append({"key": "file", "value": value})
        body = b"\n".join(json.dumps(line).encode() for line in lines)
        self._post(f"{HUB_URL}/api/datasets/{self._repo}/commit/main", body, "application/x-ndjson", LOST_RACE)
        return {path: {"size": described[path]["size"], "sha256": described[path]["oid"]} for path in modes}

    def _describe(self, item: Item) -> Json:
        with item.open() as content:
            digest = hashlib.sha256()
            for block in content.blocks(0, content.size, self._deadline):
                digest.update(block)
            sample = base64.b64encode(content.read(0, SAMPLE_BYTES)).decode()
            return {
                "size": content.size,
                "oid": digest.hexdigest(),
                "sample": sample,
                "holdsSecret": content.secret == "intact",
            }

    def _upload_modes(self, described: dict[str, Json]) -> dict[str, str]:
        """Asks whether each file goes in LFS or in the commit.

        Files that the repository's .gitignore lists are left out.
        """
        asked = [{"path": path, "size": facts["size"], "sample": facts["sample"]} for path, facts in described.items()]
        modes: dict[str, str] = {}
        for first in range(0, len(asked), FILES_PER_CALL):
            url = f"{HUB_URL}/api/datasets/{self._repo}/preupload/main"
            for answer in self._call(url, {"files": asked[first : first + FILES_PER_CALL]})["files"]:
                if not answer.get("shouldIgnore"):
                    modes[answer["path"]] = answer["uploadMode"] if described[answer["path"]]["size"] else "regular"
        return modes

    def _upload_lfs(self, by_oid: dict[str, tuple[Item, int]]) -> None:
        objects = [{"oid": oid, "size": size} for oid, (_, size) in by_oid.items()]
        batch = {"operation": "upload", "transfers": ["basic", "multipart"], "hash_algo": "sha256", "objects": objects}
        url = f"{HUB_URL}/datasets/{self._repo}.git/info/lfs/objects/batch"
        for answer in self._call(url, batch, LFS_TYPE)["objects"]:
            if "error" in answer:
                raise NetError(f"the Hub refused a large file: {answer['error'].get('message')}", 400)
            actions = answer.get("actions") or {}
            item, size = by_oid[answer["oid"]]
            if "upload" in actions:
                with item.open() as content:
                    self._send(content, size, answer["oid"], actions["upload"])
            if "verify" in actions:
                self._post(
                    actions["verify"]["href"], json.dumps({"oid": answer["oid"], "size": size}).encode(), LFS_TYPE
                )

    def _send(self, content: Content, size: int, oid: str, action: Json) -> None:
        def put(url: str, start: int, end: int) -> Response:
            deadline, headers = self._deadline, {"Content-Length": str(end - start)}
            return retry(
                lambda: request("PUT", url, deadline, headers=headers, body=content.blocks(start, end, deadline)),
                deadline,
            )

        header = action.get("header") or {}
        if "chunk_size" not in header:
            put(action["href"], 0, size)
            return
        chunk = int(header["chunk_size"])
        urls = [header[key] for key in sorted(filter(str.isdigit, header), key=int)]
        tags = [
            put(url, index * chunk, min(size, (index + 1) * chunk)).headers["ETag"] for index, url in enumerate(urls)
        ]
        parts = [{"partNumber": index + 1, "etag": tag} for index, tag in enumerate(tags)]
        self._post(action["href"], json.dumps({"oid": oid, "parts": parts}).encode(), LFS_TYPE)
