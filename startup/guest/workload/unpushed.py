"""Commits that exist only on this machine."""

import subprocess

from guest.config import Config
from guest.util.console import say


def save_unpushed_commits(config: Config, env: dict[str, str]) -> bool:
    """Bundles the commits that the workload made and that no remote has. True when there were any."""
    code = config.code
    if code["kind"] != "git" or not (config.root / ".git").exists():
        return False

    def git(*arguments: str) -> list[str]:
        done = subprocess.run(
            ["git", *arguments], cwd=config.root, env=env, capture_output=True, timeout=40, check=True
        )
        return done.stdout.decode(errors="replace").splitlines()

    unpushed = ["--ignore-missing", "HEAD", "--branches", "--not", "--remotes", code["commit"]]
    # The clone is partial, so git would otherwise download each branch of the remote that it is told of.
    listing = ["rev-list", "--missing=allow-any", *unpushed]
    commits: list[str] = []
    try:
        commits = git(*listing)
        if commits:
            # A push to a URL leaves no tracking branch, so the remote is asked too.
            commits = git(*listing, *(line.split()[0] for line in git("ls-remote", "--heads", "origin")))
    except (OSError, subprocess.SubprocessError) as error:
        say(f"could not check that every commit is pushed: {error}")
    try:
        if commits:
            git("bundle", "create", str(config.unpushed_bundle), *unpushed[1:])
    except (OSError, subprocess.SubprocessError) as error:
        say(f"could not bundle the unpushed commits: {error}")
    return bool(commits)
