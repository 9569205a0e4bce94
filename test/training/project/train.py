"""A usual Trainer script, with loader workers and TensorBoard, which a test can stop at an exact point.

Its result depends on the optimiser's state, the schedule, the order of the data and dropout's random numbers.
"""

import argparse
import os
import signal
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

STEPS = 40
OUT = Path("out")
IS_FIRST_RANK = os.environ.get("RANK", "0") == "0"
# With several processes on the CPU, Trainer would load the optimiser onto "cpu:0", which torch.load refuses.
os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"

parser = argparse.ArgumentParser()
parser.add_argument("--model", required=True)
parser.add_argument("--holds", type=Path, help="a folder with a file for each point at which to wait for SIGTERM")
parser.add_argument("--save-on-sigterm", action="store_true")
options = parser.parse_args()
signals = []


def report(text):
    if IS_FIRST_RANK:
        print(f"trainer: {text}", flush=True)


def is_held(point):
    return IS_FIRST_RANK and options.holds and (options.holds / point).exists()


def hold(point):
    """Renaming the file tells the test that the point is reached, and lets the next run pass it."""
    if is_held(point):
        (options.holds / point).rename(options.holds / f"{point}.reached")
        while not signals:
            time.sleep(0.05)


class Progress(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        report(f"starts after step {state.global_step}")

    def on_step_end(self, args, state, control, **_):
        report(f"did step {state.global_step}")
        hold(f"step-{state.global_step}")


class SaveOnSigterm(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))

    def on_step_end(self, args, state, control, **_):
        # The ranks get the signal at different moments, and must stop at the same step.
        stop = torch.tensor(len(signals))
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(stop)
        if stop:
            control.should_save = control.should_training_stop = True


class HeldTrainer(Trainer):
    def _save_optimizer_and_scheduler(self, output_dir):
        """The weights are written by now. The optimiser, the schedule and the trainer's state are not."""
        step = self.state.global_step
        hold(f"between-files-{step}")
        if is_held(f"inside-file-{step}"):
            path = Path(output_dir, "optimizer.pt")
            with path.open("wb") as file:
                torch.save(self.optimizer.state_dict(), file)
                file.truncate(file.tell() // 2)
                hold(f"inside-file-{step}")
        super()._save_optimizer_and_scheduler(output_dir)


set_seed(0)
# A pass over these takes 14 steps with one process and 7 with two, so each run shuffles them several times.
rows = [{"input_ids": row, "labels": row} for row in torch.randint(1, 257, (56, 16)).tolist()]
trainer = HeldTrainer(
    model=AutoModelForCausalLM.from_pretrained(options.model),
    train_dataset=rows,
    callbacks=[Progress(), *([SaveOnSigterm()] if options.save_on_sigterm else [])],
    args=TrainingArguments(
        output_dir=str(OUT),
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=4,
        learning_rate=1e-2,
        save_steps=8,
        save_total_limit=3,
        logging_steps=1,
        report_to="tensorboard",
        dataloader_num_workers=2,
        dataloader_pin_memory=False,
        disable_tqdm=True,
    ),
)
report(f"has {trainer.args.world_size} processes")
trainer.train(resume_from_checkpoint=get_last_checkpoint(OUT) if OUT.is_dir() else None)
if trainer.state.global_step == STEPS:
    trainer.save_model("final")
