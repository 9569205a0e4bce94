"""The strict shell that runs the user's commands, and what its options do to commands that were not written for it."""

import re
import signal

SHELL = ["bash", "-eu", "-o", "pipefail", "-c"]
UNSET_VARIABLE = re.compile(r"(\S+): unbound variable$", re.MULTILINE)


def explain(status: int, log_tail: str) -> str:
    """A sentence to append to the note of a failure, with a space in front, or nothing."""
    if status == 128 + signal.SIGPIPE:
        return (
            " Commands run with `set -o pipefail`, so a pipeline such as `yes | cmd` or `cmd | head` fails when its"
            " reader ends first. Begin the command with `set +o pipefail;` to allow that."
        )
    if unset := UNSET_VARIABLE.search("\n".join(log_tail.splitlines()[-5:])):
        return (
            f" Commands run with `set -u`, and {unset[1]} is not set. Pass it with --env, give it a default as in"
            " `${NAME:-}`, or begin the command with `set +u;`."
        )
    return ""
