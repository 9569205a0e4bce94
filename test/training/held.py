"""Runs train.py of the working folder. If the file $HOLD exists, rank 1 stops before its 51st step, and says so."""

import os
import runpy
import time
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_pre_hook

HOLD = Path(os.environ["HOLD"])


def hold(optimizer, *_):
    steps = [int(state["step"]) for state in optimizer.state.values()]
    if os.environ["RANK"] == "1" and 50 in steps and HOLD.exists():
        HOLD.rename(HOLD.with_suffix(".reached"))
        if os.environ.get("CRASH"):
            raise ValueError("a bad batch")
        time.sleep(600)


register_optimizer_step_pre_hook(hold)
runpy.run_path("train.py", run_name="__main__")
