"""Behaves as torchrun does: it passes SIGTERM on to each rank's whole group, and ends all when one fails."""

import os
import signal
import subprocess
import sys
import time

ranks = [
    subprocess.Popen([sys.executable, *sys.argv[1:]], env={**os.environ, "LOCAL_RANK": rank}, start_new_session=True)
    for rank in ("0", "1")
]


def end(*_):
    for rank in ranks:
        if rank.poll() is None:
            os.killpg(rank.pid, signal.SIGTERM)
    sys.exit(1)


signal.signal(signal.SIGTERM, end)
while any(rank.poll() is None for rank in ranks):
    if any(rank.poll() for rank in ranks):
        end()
    time.sleep(0.1)
