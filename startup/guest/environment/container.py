"""--container: setup and the workload run in one long-lived container, with the machine's paths, processes and GPUs."""

import os
from pathlib import Path

from guest.config import PIPE_DIR, Config
from guest.contract.constants import RESERVED_VARIABLES
from guest.environment import container_files, docker
from guest.environment.python_env import FALLBACK_BIN
from guest.machine import system
from guest.machine.journal import Ending
from guest.machine.stop_monitor import Interrupted

NAME = "lanes-workload"
# The container lasts as long as this does, so it must outlive a workload's `pkill sleep`.
FIRST_PROCESS = 'trap "" HUP INT QUIT TERM; exec sleep infinity'
# Output is redirected inside, so that the log outlives the Docker client, as a detached driver does.
ENTER = """
exec >>"$0" 2>&1
ulimit -Sn hard
if [ -d .venv/bin ]; then export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"; fi
PATH="$PATH:$1"
exec "${@:2}"
"""
# These describe the machine's files, and mean nothing among the image's.
MACHINE_VARIABLES = ("PATH", "HOME", "LD_LIBRARY_PATH")
# With those that start with EPS_, these describe the lane, so no image may set them.
LANE_VARIABLES = (*RESERVED_VARIABLES, "PYTHONPATH")

_image_variables: dict[str, str] = {}


def start(config: Config, step: docker.Step) -> None:
    try:
        docker.provide(config, step)
        step("Pulling the image", '"$@"', docker.client(), "pull", "--quiet", config.container)
        step("Starting the container", '"$@"', *_run_command(config))
        listing = os.fsdecode(system.run(docker.client(), "exec", NAME, "env", "-0"))
        _image_variables.update(entry.partition("=")[::2] for entry in listing.split("\0") if entry)
        container_files.record(config, int(system.run(docker.client(), "inspect", "--format", "{{.State.Pid}}", NAME)))
    except (docker.Unavailable, system.CommandFailed, container_files.Unreachable) as error:
        note = f"The container could not be started. {error}. The workload never began."
        raise Interrupted(Ending("failed", "setup_failed", note)) from error


def gpu_flags(gpus: int, devices: Path = Path("/dev")) -> list[str]:
    """Docker's flags for the GPUs.

    Each device is named too. NVIDIA's toolkit before 1.18 grants the devices without telling systemd, so a
    daemon-reload would revoke them.
    """
    if gpus == 0:
        return []
    nodes = sorted(path for path in (*devices.glob("nvidia*"), *devices.glob("nvidia*/*")) if not path.is_dir())
    return ["--gpus", "all", *(f"--device={node}" for node in nodes)]


def _run_command(config: Config) -> list[str]:
    """The command that starts the container. It shares the machine's process ids, so its processes can be signalled."""
    return [
        *[docker.client(), "run", "--detach", f"--name={NAME}", "--user=0"],
        *["--pid=host", "--network=host", "--ipc=host"],
        # Docker would otherwise hold up the poweroff for ten seconds.
        "--stop-signal=KILL",
        *gpu_flags(config.gpus),
        *(f"--volume={path}:{path}" for path in (*container_files.SHARED, PIPE_DIR)),
        *["--entrypoint=bash", str(config.container), "-c", FIRST_PROCESS],
    ]


def _passed(config: Config, env: dict[str, str]) -> dict[str, str]:
    """The variables to pass into the container. The user's values override the image's, which override our defaults."""

    # An image's own MASTER_ADDR cannot know where node 0 is.
    starts = ("EPS_", "MASTER_", "PET_") if config.nodes > 1 else ("EPS_",)

    def is_passed(name: str) -> bool:
        if name in config.env or name in config.secrets or name in LANE_VARIABLES or name.startswith(starts):
            return True
        return name not in MACHINE_VARIABLES and name not in _image_variables

    passed = {name: value for name, value in env.items() if is_passed(name)}
    if "PATH" in config.env:
        passed["PATH"] = config.env["PATH"]
    if "PYTHONPATH" not in config.env and (of_image := _image_variables.get("PYTHONPATH")):
        passed["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), of_image]))
    return passed


def variables(config: Config, env: dict[str, str]) -> dict[str, str]:
    """The variables that a command sees when `inside` runs it with `env`."""
    return {**_image_variables, **_passed(config, env)} if config.container else env


def inside(config: Config, argv: list[str], env: dict[str, str], pipe: Path) -> list[str]:
    """Wraps `argv` to run in the container, if there is one. Variables go by name, to keep secrets out of arguments."""
    if not config.container:
        return argv
    passed = [name if value == env[name] else f"{name}={value}" for name, value in _passed(config, env).items()]
    options = [f"--workdir={config.root}", *(f"--env={each}" for each in passed)]
    return [docker.client(), "exec", *options, NAME, "bash", "-c", ENTER, str(pipe), str(FALLBACK_BIN), *argv]
