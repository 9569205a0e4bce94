"""The small objects through which the nodes talk. They use the bucket, which works when their own network does not.

Node K rewrites `K.alive` at each heartbeat, and writes `K.ready` once. The first node that ends the attempt writes
`stop.json`.
"""

import base64
import hashlib
from typing import Any

from guest.cloud.store import Store
from guest.config import Config, Json, node_record
from guest.contract.constants import Objects
from guest.util.content import document, json_bytes
from guest.util.net import NetError, retry
from guest.util.timing import Deadline

STOP = "stop.json"
REQUEST_SECONDS = 10


class Marks:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._folder = config.attempt_record + Objects.PEERS

    def generations(self) -> dict[str, str]:
        objects = self._store.listing(self._folder, Deadline(REQUEST_SECONDS))
        return {each["name"].removeprefix(self._folder): each["generation"] for each in objects}

    def read(self, name: str) -> Any:
        deadline = Deadline(REQUEST_SECONDS)
        return retry(lambda: self._store.read_json(self._folder + name, deadline), deadline)

    def ending_of(self, node: int, deadline: Deadline) -> Any:
        """The ending in a node's result, or None while it has not saved."""
        name = node_record(self._config.lane, self._config.attempt_id, node) + Objects.RESULT
        return (retry(lambda: self._store.read_json(name, deadline), deadline) or {}).get("ending")

    def put(self, name: str, body: Json) -> None:
        self._store.put(self._folder + name, document(body), Deadline(REQUEST_SECONDS))

    def put_first(self, name: str, body: Json) -> Any:
        """Writes the object unless there is one, and returns whichever stands."""
        data, deadline = json_bytes(body), Deadline(REQUEST_SECONDS)
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        try:
            retry(lambda: self._store.create(self._folder + name, [data], len(data), md5, deadline), deadline)
        except NetError as error:
            if error.status != 412:
                raise
            return self.read(name)
        return body
