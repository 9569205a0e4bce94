"""The few calls to Compute Engine that the guest makes."""

from urllib.parse import quote

from guest.cloud import metadata
from guest.config import COMPUTE_URL
from guest.util.console import say
from guest.util.net import NetError, request, retry
from guest.util.timing import Deadline, OutOfTime


def _zone_url(project: str, deadline: Deadline) -> str:
    zone = str(metadata.read("instance/zone", deadline)).rpartition("/")[2]
    return f"{COMPUTE_URL}/projects/{project}/zones/{zone}"


def delete(project: str, name: str, deadline: Deadline) -> None:
    """Deletes a VM in this one's zone."""
    url = f"{_zone_url(project, deadline)}/instances/{name}"
    retry(lambda: request("DELETE", url, deadline, headers=metadata.IDENTITY.headers(deadline)), deadline, tries=4)


def delete_self(project: str, deadline: Deadline) -> None:
    try:
        delete(project, str(metadata.read("instance/name", deadline)), deadline)
        say("all is saved; Compute Engine is deleting this VM")
    except (NetError, OutOfTime) as error:
        say(f"this VM could not delete itself, so it stays stopped: {error}")


def running_operations(project: str, deadline: Deadline) -> set[str]:
    """The kinds of operation under way on this machine: the only way to tell a deletion from a stop."""
    try:
        mine = quote(f"targetId eq {metadata.read('instance/id', deadline)}")
        url = f"{_zone_url(project, deadline)}/operations?filter={mine}"
        kinds: set[str] = set()
        cursor = ""
        while True:
            page = request("GET", url + cursor, deadline, headers=metadata.IDENTITY.headers(deadline)).json()
            kinds.update(each["operationType"] for each in page.get("items", []) if each["status"] != "DONE")
            if not page.get("nextPageToken"):
                return kinds
            cursor = f"&pageToken={quote(page['nextPageToken'], safe='')}"
    except (NetError, OutOfTime) as error:
        say(f"could not learn why this machine is shutting down: {error}")
        return set()
