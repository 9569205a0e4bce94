"""Guest attributes: the second channel, which works when the bucket does not."""

import threading
import time

from guest.cloud.metadata import HEADERS
from guest.config import METADATA_URL
from guest.contract.constants import ATTRIBUTE_NAMESPACE
from guest.util.console import say
from guest.util.net import NetError, request
from guest.util.timing import Deadline, start

# Compute Engine's limits, as (writes, seconds). Beyond them it refuses writes, or loses them.
LIMITS = ((3, 1.05), (10, 61))
# This many writes a minute are reserved for the final values, so that those never wait for the rate limit.
RESERVED_FOR_ENDING = 4


class Attributes:
    """Publishes values in order, within the rate limits. A newer value replaces one that has not been sent yet."""

    def __init__(self) -> None:
        self._waiting: dict[str, str] = {}
        self._changed = threading.Condition()
        self._sent: list[float] = []
        self._ending = False
        start("publishing guest attributes", self._publish)

    def set(self, key: str, value: str) -> None:
        with self._changed:
            if not self._ending:
                self._waiting[key] = value
                self._changed.notify()

    def finish(self, values: dict[str, str], deadline: Deadline) -> None:
        """Publishes the final values in place of any that are waiting, and accepts no more after them."""
        with self._changed:
            self._ending = True
            self._waiting = dict(values)
            self._changed.notify()
        if not deadline.wait_until(lambda: not self._waiting):
            say(f"guest attributes not published: {', '.join(self._waiting)}")

    def _may_send(self) -> bool:
        now = time.monotonic()
        self._sent = [at for at in self._sent if now - at < LIMITS[1][1]]
        if not self._ending and len(self._sent) >= LIMITS[1][0] - RESERVED_FOR_ENDING:
            return False
        return all(sum(now - at < seconds for at in self._sent) < writes for writes, seconds in LIMITS)

    def _publish(self) -> None:
        while True:
            with self._changed:
                while not (self._waiting and self._may_send()):
                    self._changed.wait(0.05 if self._waiting else None)
                key, value = next(iter(self._waiting.items()))
            try:
                url = f"{METADATA_URL}/instance/guest-attributes/{ATTRIBUTE_NAMESPACE}/{key}"
                request("PUT", url, Deadline(5), headers=HEADERS, body=value.encode())
                self._sent.append(time.monotonic())
            except NetError as error:
                if error.transient:
                    time.sleep(1)
                    continue
                say(f"the guest attribute {ATTRIBUTE_NAMESPACE}/{key} was refused: {error}")
            with self._changed:
                if self._waiting.get(key) == value:
                    del self._waiting[key]
