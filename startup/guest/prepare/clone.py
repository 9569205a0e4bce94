"""--repo: clones the commit, and then fetches its submodules and LFS files.

This runs as a step of setup, in a process of its own, so that it has the workload's variables and git credentials.
"""

import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

from guest.prepare import lfs
from guest.prepare.git import GitFailed, git, git_or_empty

SSH_URL = re.compile(r"(?:git\+)?ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/(.*)|(?:[^@/]+@)?([^:/]+):(?!//)/?(.*)")
# A partial clone: all history and tags, for `git describe`, but only the file contents that are checked out.
FETCH = ("fetch", "-q", "--filter=blob:none", "origin")


def clone(folder: Path, repo: str, branch: str, commit: str) -> None:
    """Clones and checks out `commit`, so that the VM runs what the launch reported even if the branch has moved."""
    tracking = f"refs/remotes/origin/{branch}"
    git(folder, "init", "-q")
    git(folder, "config", "remote.origin.url", repo)
    git(folder, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
    try:
        git(folder, *FETCH, f"+{commit}:{tracking}")
    except GitFailed:
        # Some servers hand out only what a branch or a tag points to.
        git(folder, *FETCH, "--tags")
        git(folder, "update-ref", tracking, f"{commit}^{{commit}}")
    names_tag = git_or_empty(folder, "rev-parse", "-q", "--verify", f"refs/tags/{branch}")
    if names_tag and not git(folder, "ls-remote", "origin", f"refs/heads/{branch}"):
        git(folder, "checkout", "-q", "--force", "--detach", commit)
    else:
        git(folder, "checkout", "-q", "--force", "-B", branch, "--track", tracking)


def without_ssh(url: str, repo: str) -> str:
    """Rewrites a submodule's SSH URL, as the VM has no SSH key.

    On the repository's host, it takes that scheme and port.
    """
    if not (found := SSH_URL.fullmatch(url)):
        return url
    host, path, own = found[1] or found[3], found[2] or found[4], urlsplit(repo)
    return f"{own.scheme}://{own.netloc}/{path}" if own.hostname == host.lower() else f"https://{host}/{path}"


def complete(folder: Path, repo: str) -> list[str]:
    """Fetches LFS files and submodules, recursively. It goes on past a failure, and returns what is missing."""
    missing = []
    try:
        lfs.pull(folder)
    except (GitFailed, lfs.NotFetched) as error:
        print(f"lanes: {error}", file=sys.stderr)
        missing.append(f"LFS files of {folder}" if folder.parts else "LFS files")
    # Git refuses a submodule at a local path, lest a remote repository read this machine's files.
    allowed = ["-c", "protocol.file.allow=always"] if repo.startswith(("/", "file:")) else []
    listing = git_or_empty(folder, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    for key, _, path in (entry.partition("\n") for entry in listing.split("\0") if entry):
        # .gitmodules often outlives a submodule.
        if not git_or_empty(folder, "ls-files", "--stage", "--", f":(literal){path}").startswith("160000"):
            continue
        url = f"{key.removesuffix('.path')}.url"
        try:
            git(folder, "submodule", "-q", "init", "--", path)
            git(folder, "config", url, without_ssh(git(folder, "config", url), repo))
            git(folder, *allowed, "submodule", "-q", "update", "--", path)
        except GitFailed:
            missing.append(f"the submodule {folder / path}")
            continue
        if (folder / path / ".git").exists():
            missing += complete(folder / path, repo)
    return missing


def main(job: str, repo: str, *version: str) -> None:
    # LFS files come afterwards, all together, and one that fails must not fail the checkout.
    os.environ["GIT_LFS_SKIP_SMUDGE"] = "1"
    if job == "clone":
        try:
            clone(Path(), repo, *version)
        except GitFailed as failure:
            # Git has given its own reason.
            sys.exit(failure.status)
    elif missing := complete(Path(), repo):
        sys.exit(f"lanes: the clone lacks {', '.join(missing)}")
