"""The environment of setup and of the workload, with the secrets in it."""

import base64
import json
import os
import zlib
from pathlib import Path

from guest.cloud.metadata import IDENTITY
from guest.config import HUB_CACHE, INPUTS_DIR, MACHINE_ROOT, SECRETS_URL, Config
from guest.environment.python_env import FALLBACK_BIN
from guest.util import masking
from guest.util.net import Response, request, retry
from guest.util.timing import Deadline

HOME = Path(os.environ.get("LANES_GUEST_HOME") or "/root")
SCRATCH = MACHINE_ROOT / "tmp/eps_scratch"
# Deep Learning VM images add these only for login shells.
IMAGE_PATHS = ("/opt/conda/bin", "/usr/local/cuda/bin")
# In its fast mode, hf_xet buffers 16 GB or more.
XET_FAST_MODE_BYTES = 64 * 10**9


def read_secrets(config: Config, deadline: Deadline) -> dict[str, str]:
    """Reads each secret with the VM's own identity, and masks it from then on."""

    def fetch(secret_id: str, version: str, accept: tuple[int, ...] = ()) -> Response:
        url = f"{SECRETS_URL}/projects/{config.project}/secrets/{secret_id}/versions/{version}:access"
        return retry(
            lambda: request("GET", url, deadline, headers=IDENTITY.headers(deadline), accept=accept), deadline, tries=6
        )

    def access(secret_id: str) -> str:
        response = fetch(secret_id, "latest", accept=(404,))
        # The alias can lag behind a new secret by minutes. A version's number cannot.
        if response.status == 404:
            response = fetch(secret_id, "1")
        value = base64.b64decode(response.json()["payload"]["data"]).decode()
        masking.hide(value)
        return value

    return {name: access(secret_id) for name, secret_id in config.secrets.items()}


def _inherited(config: Config) -> dict[str, str]:
    """The variables that the workload inherits from the supervisor.

    LANES_GUEST_VARIABLES, which the sandbox sets, may name a JSON file of further variables. A null there unsets one.
    """
    file = os.environ.get("LANES_GUEST_VARIABLES")
    own = json.loads(Path(file).read_bytes()) if file else {}
    if config.proxy:
        own = {key: value for key, value in own.items() if not key.lower().endswith("_proxy")}
    variables = {**os.environ, **own, "PYTHONPATH": None, "TQDM_DISABLE": None, "OLDPWD": None}
    return {key: value for key, value in variables.items() if value is not None}


def workload_environment(config: Config, secrets: dict[str, str]) -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    path = [str(HOME / ".local/bin"), *filter(os.path.isdir, IMAGE_PATHS), os.environ["PATH"]]
    env = {
        **_inherited(config),
        "HOME": str(HOME),
        "USER": "root",
        "LOGNAME": "root",
        "LANG": "C.UTF-8",
        "PATH": os.pathsep.join(path),
        "PYTHONUNBUFFERED": "1",
        "WANDB_PROJECT": f"issue{config.issue}",
        "HF_HOME": str(HUB_CACHE),
        **({"HF_XET_HIGH_PERFORMANCE": "1"} if memory >= XET_FAST_MODE_BYTES else {}),
        "GIT_TERMINAL_PROMPT": "0",
        "EPS_HF_DATA_REPO": config.hub_repo or "",
        "EPS_SCRATCH_DIR": str(SCRATCH),
        "EPS_NUM_GPUS": str(config.gpus),
        "EPS_NUM_NODES": str(config.nodes),
        "EPS_NODE_RANK": str(config.node_rank),
        "EPS_METRICS_PATH": str(config.metrics_file),
        **config.env,
        **secrets,
        "PWD": str(config.root),
        "WORKLOAD_ROOT": str(config.root),
        "REPO_ROOT": str(config.root),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(config.root), config.env.get("PYTHONPATH")])),
        "EPS_ISSUE": str(config.issue),
        "EPS_ATTEMPT_ID": config.attempt_id,
        "EPS_LANE": config.lane,
        "EPS_CODE_COMMIT": str(config.code.get("commit") or ""),
        "EPS_INPUTS_DIR": str(INPUTS_DIR),
        "EPS_LOG_PATH": str(config.log_copy),
        "EPS_SENTINEL_PATH": str(config.completion_sentinel),
        "EPS_DELIVERABLES_OK_PATH": str(config.deliverables_ok),
        "EPS_DONE_KEEPALIVE_PATH": str(config.keepalive),
        "EPS_DONE_GRACE": "0",
    }
    env["PATH"] += f"{os.pathsep}{FALLBACK_BIN}"
    return {**env, **_git_credentials(config, env)}


def node_variables(config: Config, addresses: list[str]) -> dict[str, str]:
    """What torchrun and others need in order to span the nodes. The user's own values come first."""
    # Any port will do on a VM of its own. The sandbox's VMs share one machine's, so it differs from attempt to attempt.
    port = config.env.get("MASTER_PORT") or str(20_000 + zlib.crc32(config.attempt_id.encode()) % 10_000)
    leader = config.env.get("MASTER_ADDR") or addresses[0]
    variables = {
        "EPS_NODE_ADDRS": " ".join(addresses),
        "MASTER_ADDR": leader,
        "MASTER_PORT": port,
        "PET_MASTER_ADDR": leader,
        "PET_MASTER_PORT": port,
        "PET_NNODES": str(config.nodes),
        "PET_NODE_RANK": str(config.node_rank),
        "PET_NPROC_PER_NODE": str(config.gpus or 1),
    }
    return {name: value for name, value in variables.items() if name not in config.env | config.secrets}


def _git_credentials(config: Config, env: dict[str, str]) -> dict[str, str]:
    """Variables that give git a credential helper with the user's token, for the repository's host alone."""
    name = next((name for name in ("GIT_TOKEN", "GITHUB_TOKEN") if name in config.secrets), None)
    repo = str(config.code.get("repo", ""))
    if not name or not repo.startswith(("http://", "https://")):
        return {}
    index = int(env.get("GIT_CONFIG_COUNT") or 0)
    key = f"credential.{'/'.join(repo.split('/')[:3])}.helper"
    helper = f'!f() {{ echo username=x-access-token; printf "password=%s\\n" "${name}"; }}; f'
    return {
        "GIT_CONFIG_COUNT": str(index + 2),
        # An empty helper drops the image's own, one of which might store the token.
        f"GIT_CONFIG_KEY_{index}": key,
        f"GIT_CONFIG_VALUE_{index}": "",
        f"GIT_CONFIG_KEY_{index + 1}": key,
        f"GIT_CONFIG_VALUE_{index + 1}": helper,
    }
