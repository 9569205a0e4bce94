"""The metadata server: facts about this machine, and its credentials."""

import threading
import time

from guest.config import METADATA_URL
from guest.util.net import NetError, Response, request, retry
from guest.util.timing import Deadline

HEADERS = {"Metadata-Flavor": "Google"}


class NoCredentials(NetError):
    def __init__(self) -> None:
        super().__init__("NO CREDENTIALS: this VM has no service account, so nothing can be saved", 401)


def fetch(path: str, deadline: Deadline, idle_timeout: float = 5) -> Response:
    return request("GET", f"{METADATA_URL}/{path}", deadline, headers=HEADERS, accept=(404,), idle_timeout=idle_timeout)


def read(path: str, deadline: Deadline) -> str | None:
    response = retry(lambda: fetch(path, deadline), deadline)
    return None if response.status == 404 else response.body.decode()


class Identity:
    """The VM's service account."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0

    def headers(self, deadline: Deadline) -> dict[str, str]:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                response = fetch("instance/service-accounts/default/token", deadline)
                if response.status == 404:
                    raise NoCredentials
                grant = response.json()
                self._token = grant["access_token"]
                self._renew_at = time.monotonic() + grant["expires_in"] - 120
            return {"Authorization": f"Bearer {self._token}"}


IDENTITY = Identity()
