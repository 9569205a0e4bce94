"""Runs git within a step of setup, whose log takes its complaints."""

import os
import subprocess
from pathlib import Path

# A transfer that has stalled fails, and can then be tried again.
PATIENCE = ("-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=60")


class GitFailed(Exception):
    def __init__(self, arguments: tuple[str, ...], status: int) -> None:
        super().__init__(f"git {' '.join(arguments[:2])} exited {status}")
        self.status = status


def git(folder: Path, *arguments: str, given: bytes = b"") -> str:
    done = subprocess.run(["git", *PATIENCE, *arguments], cwd=folder, input=given, stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise GitFailed(arguments, done.returncode)
    return os.fsdecode(done.stdout).removesuffix("\n")


def ask(folder: Path, *arguments: str, given: bytes = b"") -> str:
    """For a question that may have no answer, such as a setting that is not set. It is then empty."""
    done = subprocess.run(["git", *arguments], cwd=folder, input=given, capture_output=True)
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else ""
