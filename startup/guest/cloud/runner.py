"""Starts the runner, so that nothing has to stay up and watch a healthy VM."""

from guest.cloud import metadata
from guest.config import CLOUD_RUN_URL
from guest.util.console import say
from guest.util.net import NetError, request, retry
from guest.util.timing import Deadline, OutOfTime


def wake(job: str | None, deadline: Deadline) -> None:
    if not job:
        return

    def run() -> None:
        headers = {**metadata.IDENTITY.headers(deadline), "Content-Type": "application/json"}
        request("POST", f"{CLOUD_RUN_URL}/{job}:run", deadline, headers=headers, body=b"{}")

    try:
        retry(run, deadline, tries=4)
    except (NetError, OutOfTime) as error:
        say(f"the runner could not be woken, so it goes on at its next tick: {error}")
