"""Cloud Storage: checksummed uploads that stream and resume."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from guest.cloud.metadata import IDENTITY
from guest.config import STORAGE_URL
from guest.util.content import Content
from guest.util.net import BLOCK, NetError, Response, request, retry
from guest.util.timing import Deadline

# The most bytes in one request of a resumable upload. The service requires a multiple of 256 KiB. Large is best: the
# body is streamed, so it costs no memory, and each extra request idles the link for a round trip. After a broken
# request, the upload goes on from the last byte that the service kept.
CHUNK = 4 << 30
INCOMPLETE = 308


class Digest:
    """Hashes each byte once, however often it is sent."""

    def __init__(self) -> None:
        self._md5 = hashlib.md5(usedforsecurity=False)
        self._sha256 = hashlib.sha256()
        self._hashed = 0

    def see(self, offset: int, block: bytes) -> None:
        fresh = memoryview(block)[self._hashed - offset :]
        self._md5.update(fresh)
        self._sha256.update(fresh)
        self._hashed += len(fresh)

    @property
    def md5(self) -> str:
        return base64.b64encode(self._md5.digest()).decode()

    @property
    def sha256(self) -> str:
        return self._sha256.hexdigest()


class Store:
    def __init__(self, bucket: str) -> None:
        self._objects = f"{STORAGE_URL}/storage/v1/b/{bucket}/o"
        self._uploads = f"{STORAGE_URL}/upload/storage/v1/b/{bucket}/o"

    def _url(self, name: str) -> str:
        return f"{self._objects}/{quote(name, safe='')}"

    def _find(self, url: str, deadline: Deadline) -> Any:
        response = request("GET", url, deadline, headers=IDENTITY.headers(deadline), accept=(404,), idle_timeout=10)
        return None if response.status == 404 else response.json()

    def read_json(self, name: str, deadline: Deadline) -> Any:
        return self._find(f"{self._url(name)}?alt=media", deadline)

    def download(self, name: str, target: Path, deadline: Deadline) -> None:
        with target.open("wb") as file:
            request(
                "GET", f"{self._url(name)}?alt=media", deadline, headers=IDENTITY.headers(deadline), sink=file.write
            )

    def delete(self, name: str, deadline: Deadline) -> None:
        request("DELETE", self._url(name), deadline, headers=IDENTITY.headers(deadline), accept=(404,))

    def put(self, name: str, content: Content, deadline: Deadline) -> Digest:
        """Returns only once the service has confirmed an object with the content's checksum."""
        upload = _Upload(f"{self._uploads}?name={quote(name, safe='')}", content, deadline)

        def attempt() -> None:
            try:
                stored = upload.send().json()
            except NetError as error:
                # A gateway can time out on the reply to an upload that has landed.
                stored = error.transient and error.status != 429 and self._find(self._url(name), deadline)
                if not stored or not upload.matches(stored):
                    raise
            if not upload.matches(stored):
                raise NetError("the stored object has another checksum", 400)

        retry(attempt, deadline)
        return upload.digest


class _Upload:
    def __init__(self, url: str, content: Content, deadline: Deadline) -> None:
        self._url = url
        self._content = content
        self._deadline = deadline
        self._session = ""
        self.digest = Digest()

    def matches(self, stored: dict[str, str]) -> bool:
        return stored.get("md5Hash") == self.digest.md5 and int(stored["size"]) == self._content.size

    def _blocks(self, start: int, end: int) -> Iterator[bytes]:
        for block in self._content.blocks(start, end, self._deadline):
            self.digest.see(start, block)
            start += len(block)
            yield block

    def _post(self, kind: str, body: bytes, headers: dict[str, str]) -> Response:
        headers = {**headers, **IDENTITY.headers(self._deadline)}
        return request("POST", f"{self._url}&uploadType={kind}", self._deadline, headers=headers, body=body)

    def send(self) -> Response:
        size = self._content.size
        if size <= BLOCK:
            body = b"".join(self._blocks(0, size))
            headers = {"Content-Type": "application/octet-stream", "X-Goog-Hash": f"md5={self.digest.md5}"}
            return self._post("media", body, headers)
        if self._session:
            response = self._put({"Content-Range": f"bytes */{size}"}, b"")
        else:
            self._session = self._post("resumable", b"", {"X-Upload-Content-Length": str(size)}).headers["Location"]
            response = self._send_from(0)
        while response.status == INCOMPLETE:
            # The service may have kept less than was sent.
            response = self._send_from(int(response.headers.get("Range", "bytes=0--1").split("-", 1)[1]) + 1)
        return response

    def _send_from(self, offset: int) -> Response:
        size = self._content.size
        # The last request is a small one, because its header must already hold the whole file's checksum.
        whole_blocks = (size - offset - 1) // BLOCK * BLOCK
        end = offset + min(CHUNK, whole_blocks) if whole_blocks else size
        headers = {"Content-Range": f"bytes {offset}-{end - 1}/{size}", "Content-Length": str(end - offset)}
        if end < size:
            return self._put(headers, self._blocks(offset, end))
        body = b"".join(self._blocks(offset, end))
        return self._put({**headers, "X-Goog-Hash": f"md5={self.digest.md5}"}, body)

    def _put(self, headers: dict[str, str], body: bytes | Iterator[bytes]) -> Response:
        response = request(
            "PUT", self._session, self._deadline, headers=headers, body=body, accept=(INCOMPLETE, 404, 410)
        )
        if response.status in (404, 410):
            self._session = ""
            raise NetError("the upload session expired")
        return response
