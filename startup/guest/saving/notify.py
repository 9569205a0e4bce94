"""--notify: posts the final verdict to a webhook."""

from guest.config import Config
from guest.contract.constants import STATUS_OF_PHASE
from guest.contract.reports import EndingReport, Sentinel
from guest.util.console import say
from guest.util.content import json_bytes
from guest.util.net import NetError, request, retry
from guest.util.timing import Deadline, OutOfTime


def notify(config: Config, url: str, ending: EndingReport, sentinels: list[Sentinel], deadline: Deadline) -> bool:
    status = STATUS_OF_PHASE[ending["phase"]]
    unsaved = "" if ending["persist"] == "ok" else " NOT ALL EVIDENCE IS SAVED."
    body = json_bytes(
        {
            # Chat services show this field.
            "text": f"{config.lane} is {'at a gate' if status == 'gate' else status}. {ending['note']}{unsaved}",
            "issue": config.issue,
            "lane": config.lane,
            "attempt_id": config.attempt_id,
            "status": status,
            "exit_code": ending["exitCode"],
            "reason": ending["reason"],
            "note": ending["note"],
            "gate": ending["gate"],
            "persist": ending["persist"],
            "sentinels": sentinels,
            "record_url": f"gs://{config.bucket}/{config.attempt_record}",
        }
    )
    try:
        retry(
            lambda: request("POST", url, deadline, headers={"Content-Type": "application/json"}, body=body), deadline, 4
        )
    except (NetError, OutOfTime, ValueError) as error:
        say(f"THE WEBHOOK WAS NOT NOTIFIED: {error}")
        return False
    return True
