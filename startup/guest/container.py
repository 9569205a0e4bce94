"""--container: setup and the workload run in one long-lived container, with the machine's paths, processes and GPUs."""

from collections.abc import Callable
from pathlib import Path

from .config import PIPE_DIR, WORKSPACE, Config
from .environment import SCRATCH

NAME = "lanes-workload"
# The image's own, which the machine's must not replace.
IMAGE_VARIABLES = ("PATH", "HOME", "LD_LIBRARY_PATH")
# Inside, so that the log does not depend on the Docker client, and outlives it for a detached driver.
TO_LOG = 'exec >>"$0" 2>&1; exec "$@"'


def start(config: Config, step: Callable[..., object]) -> None:
    """`step(title, script, *arguments)` runs a step of setup on the machine, and raises if that fails."""
    step("Pulling the image", 'docker pull --quiet "$1"', config.container)
    step("Starting the container", '"$@"', *_run_command(config))


def _run_command(config: Config) -> list[str]:
    """With the machine's process ids, so that the supervisor can watch and signal what runs inside."""
    return [
        *[
            "docker",
            "run",
            "--detach",
            "--name",
            NAME,
            "--user",
            "0",
            "--pid",
            "host",
            "--network",
            "host",
            "--ipc",
            "host",
        ],
        *(["--gpus", "all"] if config.gpus > 0 else []),
        *[word for path in (WORKSPACE, SCRATCH, PIPE_DIR) for word in ("--volume", f"{path}:{path}")],
        *["--entrypoint", "sleep", str(config.container), "infinity"],
    ]


def inside(config: Config, argv: list[str], env: dict[str, str], pipe: Path) -> list[str]:
    """`argv`, for the container if there is one. Variables go by name, so that no secret is in an argument."""
    if not config.container:
        return argv
    names = [name for name in env if name not in IMAGE_VARIABLES or name in config.env]
    passed = [word for name in names for word in ("--env", name)]
    return ["docker", "exec", "--workdir", str(config.root), *passed, NAME, "bash", "-c", TO_LOG, str(pipe), *argv]
