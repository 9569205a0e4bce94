"""The Python that setup and the workload get: the project's .venv, or else the image's own."""

import os
import re
import shlex
from pathlib import Path

from guest.config import STATE_DIR, Config
from guest.util.warnings import warn

TOOLS = STATE_DIR / "tools"
# Last on PATH, so that each of these counts only where the image has no program of that name.
FALLBACK_BIN = TOOLS / "bin"
# -E, so that a module in the code's root, which is on PYTHONPATH, cannot hide one of the standard library.
PYTHON_TOOLS = f"python3 -E {shlex.quote(str(TOOLS / 'python_tools.py'))}"
# These are wrapper scripts and not links, because Python finds its packages from the path by which it was started.
FALLBACKS = {
    "python": "python3",
    "pip": f"{PYTHON_TOOLS} pip",
    "pip3": f"{PYTHON_TOOLS} pip",
    "uv": f"{PYTHON_TOOLS} uv",
    "uvx": f"{PYTHON_TOOLS} uvx",
}
INSTALL_REQUIREMENTS = f'{PYTHON_TOOLS} requirements "$1"'
ADOPT_SCRIPTS = f"{PYTHON_TOOLS} scripts"
USUAL_MINOR = 11


def install_fallbacks() -> None:
    """Downloads nothing: pip and uv are fetched when they are first run."""
    FALLBACK_BIN.mkdir(parents=True, exist_ok=True)
    (TOOLS / "python_tools.py").write_bytes(Path(__file__).with_name("python_tools.py").read_bytes())
    for name, command in FALLBACKS.items():
        (FALLBACK_BIN / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (FALLBACK_BIN / name).chmod(0o755)


def preferred_minor(requires_python: str) -> int:
    """The minor version of Python that `requires_python` allows and that is nearest to the usual one.

    Left alone, uv would download the newest Python, for which the fewest packages have wheels.
    """
    lowest, highest = 0, 99
    for operator, minor, patch in re.findall(r"([<>=~!]+)\s*3\.(\d+)(\.[\d*]+)?", requires_python):
        if operator in (">=", ">", "==", "===", "~="):
            lowest = max(lowest, int(minor))
        if operator in ("<", "<=", "==", "===") or (operator == "~=" and patch):
            highest = min(highest, int(minor) - (operator == "<" and patch in ("", ".0")))
    return max(lowest, min(USUAL_MINOR, highest))


def uv_sync_script(root: Path, env: dict[str, str]) -> str:
    sync = "uv sync --frozen"
    if env.get("UV_PYTHON") or any((root / name).is_file() for name in (".python-version", ".python-versions")):
        return sync
    required = re.search(r'^requires-python = "(.*)"', (root / "uv.lock").read_text(errors="replace"), re.MULTILINE)
    version = f"3.{preferred_minor(required[1] if required else '')}"
    otherwise = f"lanes: there is no Python {version}, so uv chooses another that the lock allows"
    return f"uv --version\nuv venv --quiet --clear --python {version} || echo '{otherwise}'\n{sync}"


def sees_image_packages(root: Path) -> bool:
    settings = root / ".venv/pyvenv.cfg"
    return settings.is_file() and b"include-system-site-packages = true" in settings.read_bytes()


def activate(config: Config, env: dict[str, str]) -> None:
    """Does to `env` what `source .venv/bin/activate` does, if the root has a .venv."""
    environment = config.root / ".venv"
    python = environment / "bin/python"
    if not os.path.lexists(python):
        return
    # A container's interpreter cannot be seen from here.
    if not config.container and not python.exists():
        note = "The .venv in the code's root has no Python on this machine, so it is not used. List it in .gitignore."
        warn("venv_unusable", note)
        return
    env["VIRTUAL_ENV"] = str(environment)
    if env["PATH"].split(os.pathsep)[0] != str(python.parent):
        env["PATH"] = f"{python.parent}{os.pathsep}{env['PATH']}"
