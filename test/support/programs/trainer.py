"""A stand-in for a trainer that saves on SIGTERM, with the helpers that a real one has. Its options are in argv."""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

folder = Path("ckpt")
rank = int(os.environ.get("LOCAL_RANK", 0))
if (folder / "weights").exists() and os.environ["EPS_RESUMED_FROM"]:
    print("resumed with", (folder / "weights").read_text(), (folder / "optimizer").read_text())
    sys.exit()


def save(step, fail=None):
    (folder / "weights").write_text(str(step))
    if fail == "between":
        raise RuntimeError("a peer has died")
    with (folder / "optimizer").open("w") as file:
        if fail:
            file.write("2" if fail == "half" else "")
            raise RuntimeError("a peer has died")
        file.write(str(step))


def load():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    time.sleep(600)


options = dict(word.split("=") for word in sys.argv[1:])
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
worker = multiprocessing.get_context("fork").Process(target=load)
worker.start()
folder.mkdir(exist_ok=True)
with (folder / f"events.out.tfevents.{rank}").open("ab", buffering=0) as events:
    if "first" in options:
        save(100)
    # In one write, so that the lines of two ranks cannot mix.
    os.write(1, b"ready\n")
    while not stop:
        events.write(b"\0event")
        time.sleep(0.1)
    if rank == 0:
        time.sleep(1)
        assert worker.is_alive(), "the loader's worker was killed"
        print("saving")
        save(200, options.get("fail"))
worker.kill()
sys.exit(int(options.get("status", 0)))
