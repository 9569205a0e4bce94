"""Runs git within a step of setup. Its errors go to the setup's log."""

import os
import subprocess
from pathlib import Path

# A transfer that has stalled fails, and can then be tried again.
STALL_TIMEOUT = ("-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=60")


class GitFailed(Exception):
    def __init__(self, arguments: tuple[str, ...], status: int) -> None:
        super().__init__(f"git {' '.join(arguments[:2])} exited {status}")
        self.status = status


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> str:
    done = subprocess.run(["git", *STALL_TIMEOUT, *arguments], cwd=folder, input=stdin, stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise GitFailed(arguments, done.returncode)
    return os.fsdecode(done.stdout).removesuffix("\n")


def git_or_empty(folder: Path, *arguments: str, stdin: bytes = b"") -> str:
    """Runs a git command that may fail, such as reading a setting that is not set. The result is then empty."""
    done = subprocess.run(["git", *arguments], cwd=folder, input=stdin, capture_output=True)
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else ""
