"""Runs the operating system's own programs, such as systemctl and mount."""

import subprocess
from pathlib import Path

from guest.config import MACHINE_ROOT

# systemd's units that last until the next boot. Only a machine that systemd booted has this folder, and a guest in the
# sandbox never does. That guest sees its host's files, so code that changes packages or units must call `has_systemd`
# first.
RUNTIME_UNITS = MACHINE_ROOT / "run/systemd/system"
LIMIT_SECONDS = 60


class CommandFailed(Exception):
    pass


def has_systemd() -> bool:
    return RUNTIME_UNITS.is_dir()


def run(*argv: str | Path, folder: Path | None = None) -> bytes:
    """Returns what a short command printed."""
    try:
        done = subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=LIMIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CommandFailed(str(error)) from error
    if done.returncode != 0:
        raise CommandFailed(f"{argv[0]} exited {done.returncode}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
