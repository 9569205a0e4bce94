"""Fits a small network to a known function on several machines, and goes on from its newest checkpoint.

Start it with a bare `torchrun train.py`. Each batch depends only on its step and its rank, so a resumed run ends with
the same weights as an undisturbed one. With --sharded, each rank holds and saves only its own part of the model.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

CHECKPOINTS = Path("checkpoints")
SAVE_EVERY = 20


def save(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int, sharded: bool) -> None:
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    folder = CHECKPOINTS / f"step-{step}"
    if sharded:
        dcp.save(state, checkpoint_id=folder)
    elif dist.get_rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(state, folder / "state.pt")


def resume(model: torch.nn.Module, optimizer: torch.optim.Optimizer, sharded: bool) -> int:
    """Every rank reads the newest checkpoint from its own disk. Returns its step."""
    step = max((int(folder.name.removeprefix("step-")) for folder in CHECKPOINTS.glob("step-*")), default=0)
    if step:
        folder = CHECKPOINTS / f"step-{step}"
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        if sharded:
            dcp.load(state, checkpoint_id=folder)
        else:
            state = torch.load(folder / "state.pt", map_location="cpu")
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return step


def main(steps: int, sharded: bool) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2)).to(device)
    model = (
        fully_shard(network, mesh=init_device_mesh(device, (ranks,))) if sharded else DistributedDataParallel(network)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    first = resume(model, optimizer, sharded)
    print(f"rank {rank} of {ranks} starts after step {first}", flush=True)

    for step in range(first + 1, steps + 1):
        x = torch.randn(64, 4, generator=torch.Generator().manual_seed(step * ranks + rank)).to(device)
        loss = torch.nn.functional.mse_loss(model(x), x[:, :2].sin() + x[:, 2:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % SAVE_EVERY == 0:
            save(model, optimizer, step, sharded)
            print(f"step {step}, loss {loss.item():.4f}", flush=True)

    weights = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))
    if rank == 0:
        torch.save(weights, "model.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--sharded", action="store_true")
    main(**vars(parser.parse_args()))
    # gloo's threads may still be freeing the tensors that the ranks last exchanged. If Python shuts down meanwhile,
    # PyTorch aborts and a finished run counts as failed. All output is already flushed, so skip that shutdown.
    os._exit(0)
