"""Supplies what an image may lack: uv, pip, and a .venv that sees the image's packages.

This is a program of its own, which `python_env.py` puts where a container sees it too. So it imports no other module of
the guest, and it runs under whatever Python 3 the image has.
"""

from __future__ import annotations

import base64
import fcntl
import html
import importlib.util
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import urllib.error
import urllib.parse
import urllib.request
import venv
import zipfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

UV_VERSION = "0.12.21"
UV_INSTALLER = f"https://astral.sh/uv/{UV_VERSION}/install.sh"
PIP_VERSION = "26.3.1"
HERE = Path(__file__).resolve().parent
# These scripts find their installation through the interpreter that runs them, so they must keep the image's.
BOUND_SCRIPTS = ("conda", "conda-env", "mamba")
PIP_SCRIPT = "#!\nimport runpy\n\nrunpy.run_module('pip', run_name='__main__', alter_sys=True)\n"


def run(*argv: str | Path, **variables: str) -> None:
    """Runs a command with its output on stderr, because stdout belongs to the tool that the user called."""
    subprocess.run(argv, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr, env={**os.environ, **variables})


def installed(name: str, install: Callable[[Path], None]) -> Path:
    """The folder of a tool. The first caller fills it, while any others wait."""
    folder = HERE / f"installed-{name}"
    with (HERE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=HERE) as scratch:
                draft = Path(scratch, name)
                draft.mkdir()
                install(draft)
                draft.rename(folder)
    return folder


def download(url: str, password_from: str = "") -> bytes:
    """Downloads `url`. If the index's address `password_from` has a password and the same host, that is sent too."""
    parts, index = urllib.parse.urlsplit(url), urllib.parse.urlsplit(password_from)
    request = urllib.request.Request(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())
    request.add_header("User-Agent", "lanes")
    if index.username and index.hostname == parts.hostname:
        pair = urllib.parse.unquote(f"{index.username}:{index.password or ''}")
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")
    with urllib.request.urlopen(request, timeout=60) as response:
        body: bytes = response.read()
    return body


def pip_in_folders(*folders: Path) -> str | None:
    wheels = [wheel for folder in folders for wheel in sorted(folder.glob("pip-*.whl"), reverse=True)]
    return wheels[0].resolve().as_uri() if wheels else None


def pip_in_index(index: str) -> str | None:
    page = f"{index.rstrip('/')}/pip/"
    listing = download(f"{page}index.html" if page.startswith("file:") else page, index).decode()
    link = re.search(rf"""href=["']([^"']*pip-{re.escape(PIP_VERSION)}-py3-none-any\.whl[^"']*)""", listing)
    return urllib.parse.urljoin(page, html.unescape(link[1])) if link else None


def offered_pip() -> str | None:
    """The address of a wheel of pip: in the places that pip's own variables name, or else on this machine."""
    links = [Path(re.sub("^file://", "", link)) for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    index = os.environ.get("PIP_INDEX_URL")
    bundled = [Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), Path("/usr/share/python-wheels")]
    return pip_in_folders(*links) or (index and pip_in_index(index)) or pip_in_folders(*bundled)


def install_pip(folder: Path) -> None:
    if url := offered_pip():
        wheel = folder.parent / "pip.whl"
        wheel.write_bytes(download(url, os.environ.get("PIP_INDEX_URL", "")))
        shutil.unpack_archive(wheel, folder, "zip")
    else:
        # uv knows the default index, and which pip suits this Python.
        uv = shutil.which("uv") or installed("uv", install_uv) / "uv"
        run(uv, "pip", "install", "--python", sys.executable, "--target", folder, f"pip<={PIP_VERSION}")


def has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None


def pip_command() -> list[str]:
    return [sys.executable, *(["-m", "pip"] if has_pip() else [str(installed("pip", install_pip) / "pip")])]


def install_uv(folder: Path) -> None:
    """Installs uv through pip if there is one, so that the user's index, proxy and certificates apply."""
    print(f"lanes: installing uv {UV_VERSION}", file=sys.stderr)
    if has_pip() or offered_pip():
        wanted = ["--quiet", "--no-deps", "--only-binary=:all:", f"uv=={UV_VERSION}"]
        run(*pip_command(), "download", "--dest", folder.parent, *wanted, PIP_REQUIRE_VIRTUALENV="0")
        with zipfile.ZipFile(next(folder.parent.glob("uv-*.whl"))) as wheel:
            for name in wheel.namelist():
                if name.endswith(("/scripts/uv", "/scripts/uvx")):
                    write_program(folder / Path(name).name, wheel.read(name))
    else:
        installer = folder.parent / "install.sh"
        installer.write_bytes(download(UV_INSTALLER))
        run("sh", installer, UV_UNMANAGED_INSTALL=str(folder))


def write_program(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    path.chmod(0o755)


def add_script(environment: Path, name: str, script: bytes) -> None:
    """Gives `script` the environment's interpreter, unless the environment has a program of that name."""
    path, python = environment / "bin" / name, str(environment / "bin/python")
    # The kernel takes no blanks in an interpreter's path, and only a short one.
    interpreter = python if re.fullmatch(r"\S{1,120}", python) else "/usr/bin/env python"
    if not os.path.lexists(path):
        write_program(path, f"#!{interpreter}\n".encode() + script.partition(b"\n")[2])


def is_image_script(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK | os.X_OK)):
        return False
    with path.open("rb") as file:
        # The second form is how pip, uv and conda write a path that the kernel would not take.
        start = re.match(rb"""#! ?(/\S*)/python[\d.]*\s|#!/bin/sh\n'''exec' ["']?(.*?)/python""", file.read(1024))
    if not start:
        return False
    folder = os.fsdecode(start[1] or start[2])
    return folder.startswith("$(dirname") or Path(folder).resolve() == Path(sys.executable).parent.resolve()


def adopt_scripts(environment: Path) -> None:
    """Copies the image's scripts into the venv, with the venv's interpreter.

    Otherwise the image's `torchrun` would start its workers with the image's interpreter, which lacks the venv's
    packages.
    """
    folders = [Path(sysconfig.get_path("scripts")), Path(site.getuserbase(), "bin")]
    entries = [entry for package in metadata.distributions() for entry in package.entry_points]
    named = [shutil.which(entry.name) for entry in entries if entry.group == "console_scripts"]
    for path in [*map(Path, filter(None, named)), *(path for folder in folders for path in folder.glob("*"))]:
        if path.name not in BOUND_SCRIPTS and is_image_script(path):
            add_script(environment, path.name, path.read_bytes())


def make_environment(environment: Path) -> None:
    """Makes a venv that also sees the image's packages.

    `--system-site-packages` is not enough: if the image's Python is itself a venv, that gives only the packages of its
    base.
    """
    venv.create(environment, symlinks=True, clear=True)
    (environment / ".gitignore").write_text("*\n")
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    folders = [folder for folder in sys.path if folder in sites]
    if not has_pip():
        folders.append(str(installed("pip", install_pip)))
    # The plain line lets pip hide the folder from isolated builds, and the call reads the folder's own .pth files.
    lines = [f"{folder}\nimport site; site.addsitedir({folder!r})\n" for folder in folders]
    # Last by name, so that editable installs come before the image's packages.
    (next(environment.glob("lib/python*/site-packages")) / "zz_image.pth").write_text("".join(lines))
    for name in ("pip", "pip3"):
        add_script(environment, name, PIP_SCRIPT.encode())


def install_requirements(environment: Path, file: str) -> None:
    """Installs with pip, which counts the image's torch as installed. uv would download another copy."""
    if not Path(file).is_file():
        sys.exit(f"lanes: the code has no file {file}, which --requirements names")
    make_environment(environment)
    path = f"{environment}/bin{os.pathsep}{os.environ['PATH']}"
    pip: list[str | Path] = [environment / "bin/python", "-m", "pip", "--disable-pip-version-check", "--no-input"]
    run(*pip, "install", f"--requirement={file}", PATH=path, VIRTUAL_ENV=str(environment))
    adopt_scripts(environment)


def become_image_python(environment: Path) -> None:
    """Starts again under the first Python on PATH that is not the project's."""
    if Path(sys.prefix).resolve() != environment.resolve():
        return
    folders = [folder for folder in os.get_exec_path() if Path(folder).resolve() != (environment / "bin").resolve()]
    if python := shutil.which("python3", path=os.pathsep.join(folders)):
        os.execv(python, [python, "-E", *sys.argv])


def main(tool: str, *arguments: str) -> None:
    environment = Path(os.environ.get("WORKLOAD_ROOT", "."), ".venv").absolute()
    if tool == "pip":
        os.execv(sys.executable, [*pip_command(), *arguments])
    become_image_python(environment)
    if tool == "requirements":
        install_requirements(environment, *arguments)
    elif tool == "scripts":
        if (environment / "bin/python").resolve() == Path(sys.executable).resolve():
            adopt_scripts(environment)
    else:
        os.execv(installed("uv", install_uv) / tool, [tool, *arguments])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        # The program has given its own reason.
        sys.exit(failure.returncode if failure.returncode > 0 else 128 - failure.returncode)
    except urllib.error.URLError as failure:
        sys.exit(f"lanes: failed to download what `{sys.argv[1]}` needs: {failure}")
