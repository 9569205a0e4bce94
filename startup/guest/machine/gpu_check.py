"""Asks nvidia-smi whether the machine's GPUs work."""

import re
import subprocess

from guest.config import Config
from guest.machine.journal import Ending
from guest.machine.stop_monitor import Interrupted, StopMonitor
from guest.util.console import say
from guest.util.timing import Deadline, start

QUERY = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
ANSWER_SECONDS = 20
# An image may still be installing or loading its driver when the script starts.
WAIT_HEARTBEATS = 10
# A GPU that is split into MIG instances works, but reports no utilization.
HEALTHY = re.compile(r"\d+|\[?(N/A|Not Supported)\]?")


def gpu_problem(wanted: int, env: dict[str, str] | None = None) -> str | None:
    """What keeps `wanted` GPUs from working, if anything."""
    try:
        done = subprocess.run(QUERY, env=env, capture_output=True, text=True, errors="replace", timeout=ANSWER_SECONDS)
    except subprocess.TimeoutExpired:
        return "nvidia-smi does not answer"
    except OSError as error:
        return f"nvidia-smi cannot be run: {error.strerror}"
    if done.returncode != 0:
        return f"nvidia-smi exits {done.returncode}: {' '.join((done.stdout + done.stderr).split())[:300].rstrip('.')}"
    working = sum(HEALTHY.fullmatch(line.strip()) is not None for line in done.stdout.splitlines())
    return f"nvidia-smi finds {working} of {wanted} working" if working < wanted else None


def await_gpus(config: Config, env: dict[str, str], monitor: StopMonitor) -> None:
    """Returns once every GPU of the machine works. Raises Interrupted if they do not in time."""

    def ask() -> str | None:
        # In a thread, because nothing ends an nvidia-smi that is stuck in the driver.
        answers: list[str | None] = []
        asking = start("asking nvidia-smi", lambda: answers.append(gpu_problem(config.gpus, env)))
        timeout = Deadline(ANSWER_SECONDS + 5)
        while asking.is_alive() and not timeout.passed():
            monitor.pause(0.01)
        return answers[0] if answers else "nvidia-smi does not answer"

    if config.gpus == 0 or not (problem := ask()):
        return
    seconds = WAIT_HEARTBEATS * config.heartbeat
    say(f"waiting up to {seconds:g} s for the GPUs: {problem}")
    wait = Deadline(seconds)
    while not wait.passed():
        monitor.pause(min(config.heartbeat / 2, 5))
        if not (problem := ask()):
            return
    note = f"The GPUs did not work after a wait of {seconds:g} s: {problem}. The workload never began."
    advice = "Launch again for another machine. If that fails too, check the image's driver."
    raise Interrupted(Ending("failed", "gpu_unavailable", f"{note} {advice}"))
