"""Gives the machine a Docker engine. Deep Learning VM images have NVIDIA's container toolkit, but no Docker."""

import os
import shutil
from collections.abc import Callable

from guest.config import RUN_DIR, Config
from guest.machine import system

# Runs a step of setup on the machine, and raises if that fails: step(title, script, *arguments).
Step = Callable[..., object]

# Only Docker and what it depends on: the toolkit's packages are held, and upgrading them fails.
INSTALL = """
export PATH=$1 LC_ALL=C DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
# Soon after boot the machine's own apt may be running, and `update` has no option to wait for its lock.
until output=$(apt-get -q update 2>&1) || [[ $output != *'Could not get lock'* ]]; do
  echo 'Waiting for another apt to end'
  sleep 3
done
# One broken source fails the update, though the distribution's own list has arrived.
echo "$output"
apt-get -q -y -o DPkg::Lock::Timeout=-1 -o Dpkg::Use-Pty=0 --no-install-recommends --no-remove install docker.io
"""
START = 'export PATH=$1; systemctl daemon-reload; systemctl "$2" docker.service'


class Unavailable(Exception):
    pass


def client() -> str:
    """By its full path, because the workload's PATH may be one that is meant for the container."""
    return shutil.which("docker") or "docker"


def provide(config: Config, step: Step) -> None:
    if not system.has_systemd():
        _require_engine()
        return
    if config.proxy:
        _pull_through_proxy()
    if not shutil.which("docker"):
        if not shutil.which("apt-get"):
            raise Unavailable("This image has neither Docker nor apt to install it with. Choose another with --image")
        step("Installing Docker", INSTALL, os.environ["PATH"])
    elif config.proxy or _engine_problem():
        step("Starting Docker", START, os.environ["PATH"], "restart" if config.proxy else "start")


def _engine_problem() -> str | None:
    try:
        system.run(client(), "info", "--format", "{{.ServerVersion}}")
    except system.CommandFailed as error:
        return str(error)
    return None


def _require_engine() -> None:
    if problem := _engine_problem():
        raise Unavailable(
            "No Docker engine answers, and Lanes installs one only on a real VM, so a rehearsal in the sandbox "
            f"must do without --container ({problem})"
        )


def _pull_through_proxy() -> None:
    """The daemon does the pulling, and it does not inherit our variables."""
    variables = RUN_DIR / "docker-proxy.env"
    variables.touch(0o600)
    variables.write_text("".join(f"{name}={os.environ[name]}\n" for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")))
    folder = system.RUNTIME_UNITS / "docker.service.d"
    folder.mkdir(exist_ok=True)
    (folder / "lanes-proxy.conf").write_text(f"[Service]\nEnvironmentFile={variables}\n")
