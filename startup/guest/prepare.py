"""Everything before the workload: its folders, its code and its setup."""

import re
import time
from collections.abc import Callable

from . import container, places
from .capture import Capture
from .config import LOG_DIR, SETUP_PIPE, Config
from .console import say
from .content import opened
from .environment import HOME, SCRATCH
from .journal import Ending
from .net import retry
from .processes import Family
from .store import Store
from .timing import Deadline, start
from .watch import Interrupted, Watch

SHELL = ["bash", "-eu", "-o", "pipefail", "-c"]
TRIES = 4
DOWNLOAD_TROUBLE = re.compile(
    rb"could not resolve|name resolution|name or service not known|connection (refused|reset|aborted|closed)"
    rb"|timed out|network is unreachable|failed to (connect|download|fetch)|early eof|empty reply|curl: \(\d+\)"
    rb"|(error|status|http)\D{0,12}(429|50[0234])|remotedisconnected|econnreset|eai_again|could not get lock",
    re.IGNORECASE,
)
# What `curl --silent` exits with when a download fails.
CURL_FAILURES = {6, 7, 18, 22, 28, 35, 52, 56}
INSTALL_UV = "command -v uv >/dev/null || curl -LsSf https://astral.sh/uv/install.sh | sh"
# By commit, so that the VM runs what the launch reported even if the branch has moved since.
CLONE = """
git init -q .
git remote add origin "$1" 2>/dev/null || git remote set-url origin "$1"
fetch() { git -c http.lowSpeedLimit=1000 -c http.lowSpeedTime=60 fetch -q "$@"; }
fetch --depth 1 origin "$3" || fetch origin "refs/heads/$2" "+refs/tags/*:refs/tags/*"
git update-ref "refs/remotes/origin/$2" "$3^{commit}"
git checkout -q -B "$2" --track "origin/$2"
"""


def setup_failure(note: str, exit_code: int | None = None) -> Interrupted:
    return Interrupted(Ending("failed", "setup_failed", f"{note} The workload never began.", exit_code))


class Preparation:
    def __init__(self, config: Config, env: dict[str, str], family: Family, watch: Watch, output: Capture) -> None:
        self._output = output
        self._config = config
        self._env = env
        self._family = family
        self._watch = watch
        self.deadline = Deadline(config.setup, watch.lifetime)

    def run(self, store: Store) -> None:
        config, code = self._config, self._config.code
        self._make_folders()
        if code["kind"] == "git":
            self._step("Cloning the repository", CLONE, code["repo"], code["branch"], code["commit"], always_retry=True)
        elif code["kind"] == "archive":
            self._unpack(store, code["object"])
        if config.container:
            container.start(config, self._step)
            places.expand_paths(config, self._env)
        if config.setup_command is not None:
            self._step("The setup command", config.setup_command, contained=True)
        elif not config.container and (config.root / "uv.lock").is_file():
            python = "" if (config.root / ".python-version").is_file() else " --python 3.11"
            self._step("uv sync", f"{INSTALL_UV}\nuv sync --frozen{python}")
        config.completion_sentinel.parent.mkdir(parents=True, exist_ok=True)
        self._family.services = {process.pid for process in self._family.living()}

    def _make_folders(self) -> None:
        # An image or disk that was used before must not lend its files, or its gates, to this attempt.
        for folder in (self._config.root, LOG_DIR):
            if folder.exists() and any(folder.iterdir()):
                say(f"{folder} was not empty, so it is moved aside")
                folder.rename(self._config.state_dir / f"earlier-{folder.name}")
        for folder in (self._config.root, LOG_DIR, HOME, SCRATCH):
            folder.mkdir(parents=True, exist_ok=True)

    def download(self, what: str, work: Callable[[], object]) -> None:
        """In a thread, so that a stop request or a shutdown is still noticed."""
        errors: list[Exception] = []

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                errors.append(error)

        thread = start(f"downloading {what}", guarded)
        while thread.is_alive():
            self._watch.pause(0.01)
        if errors:
            raise setup_failure(f"Downloading {what} failed: {errors[0]}.")

    def _unpack(self, store: Store, name: str) -> None:
        archive, deadline = self._config.state_dir / "code.tar.gz", self.deadline
        self.download("the code", lambda: retry(lambda: store.download(name, archive, deadline), deadline, 2 * TRIES))
        self._step("Unpacking the code", 'tar --no-same-owner -xzmf "$1"; rm "$1"', str(archive))

    def _step(
        self, title: str, script: str, *arguments: str, always_retry: bool = False, contained: bool = False
    ) -> None:
        log = self._config.setup_log
        argv = [*SHELL, script, "bash", *arguments]
        if contained:
            argv = container.inside(self._config, argv, self._env, SETUP_PIPE)
        self._output.open()
        for attempt in range(1, TRIES + 1):
            logged = log.stat().st_size
            child = self._family.start(argv, self._config.root, self._env, SETUP_PIPE)
            while (status := child.poll()) is None:
                self._watch.check()
                if self.deadline.passed():
                    raise setup_failure(f"{title} had not ended at --setup-timeout; see `lanes logs --setup`.")
                time.sleep(0.02)
            self._output.flush()
            if status == 0:
                return
            with opened(log, tail=max(0, min(log.stat().st_size - logged, 4000))) as output:
                may_pass = status in CURL_FAILURES or DOWNLOAD_TROUBLE.search(output.read(0, output.size))
            if attempt == TRIES or not (may_pass or always_retry):
                tries = f", {attempt} times" if attempt > 1 else ""
                code = status if status > 0 else 128 - status
                raise setup_failure(f"{title} failed with status {code}{tries}; see `lanes logs --setup`.", code)
            say(f"{title} failed in a download, and is tried again")
            self._watch.pause(min(self._config.heartbeat, 4) * 2 ** (attempt - 1) / 2)
