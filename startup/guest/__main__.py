"""The entry point. entry.sh starts it, and powers the machine off when it exits.

The argument `recover` means that an earlier supervisor died in this boot, so this one only saves.
"""

import os
import resource
import signal
import sys

from guest.config import Config
from guest.supervisor import Supervisor


def main() -> None:
    # systemd gives a script 1,024 open files, too few for data loaders and for our own uploads. Children inherit this.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # A workload's `pkill python` must not end the supervisor. These are empty handlers because children would inherit
    # ignored signals. SIGIO arrives when the workload opens the file on which reporting/log_copy.py holds a lease.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGIO):
        signal.signal(number, lambda *_: None)
    config = Config.load()
    if config.proxy:
        # The proxy applies to the supervisor's own requests. Setup and the workload inherit it.
        direct = "metadata.google.internal,169.254.169.254,localhost,127.0.0.1"
        for name, value in {"http_proxy": config.proxy, "https_proxy": config.proxy, "no_proxy": direct}.items():
            os.environ[name] = os.environ[name.upper()] = value
    Supervisor(config, recovering=sys.argv[1:] == ["recover"]).run()
    # Threads that are stuck in a request must not hold up the poweroff.
    os._exit(0)


main()
