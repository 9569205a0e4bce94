"""Fine-tunes a causal language model, on the GPU if there is one. Run it again to go on from its last checkpoint.

pip install -r requirements.txt
python train.py --model distilbert/distilgpt2 --steps 200
"""

import argparse
import json
from pathlib import Path

import torch
from forecasts import make_forecasts
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    default_data_collator,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

SEED = 0
BLOCK_TOKENS = 64
HELD_OUT_SHARE = 0.05
SAMPLE_PROMPT_TOKENS = 4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from (default: made-up forecasts)")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-steps", type=int, default=50)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--output-dir", type=Path, default=Path("out"), help="for checkpoints and TensorBoard")
    parser.add_argument("--model-dir", type=Path, default=Path("model"), help="for the final model and its results")
    return parser.parse_args()


def cut_into_blocks(tokens: list[int]) -> list[dict[str, list[int]]]:
    starts = range(0, len(tokens) - BLOCK_TOKENS + 1, BLOCK_TOKENS)
    blocks = [tokens[start : start + BLOCK_TOKENS] for start in starts]
    return [{"input_ids": block, "labels": block} for block in blocks]


def main() -> None:
    args = parse_arguments()
    set_seed(SEED)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)

    text = args.text.read_text(encoding="utf-8") if args.text else "\n".join(make_forecasts(2000, SEED))
    blocks = cut_into_blocks(tokenizer(text, verbose=False)["input_ids"])
    if len(blocks) < 2:
        raise SystemExit(f"The text is too short: it needs at least {2 * BLOCK_TOKENS} tokens.")
    held_out = max(1, int(len(blocks) * HELD_OUT_SHARE))

    trainer = Trainer(
        model=model,
        processing_class=tokenizer,
        train_dataset=blocks[held_out:],
        eval_dataset=blocks[:held_out],
        data_collator=default_data_collator,
        args=TrainingArguments(
            output_dir=str(args.output_dir),
            max_steps=args.steps,
            per_device_train_batch_size=args.batch_size,
            learning_rate=args.learning_rate,
            save_steps=args.save_steps,
            save_total_limit=2,
            logging_steps=10,
            report_to="tensorboard",
            dataloader_pin_memory=torch.cuda.is_available(),
            seed=SEED,
        ),
    )
    # Before a checkpoint is loaded, so this is always the pretrained model's loss.
    loss_before = trainer.evaluate()["eval_loss"]
    checkpoint = get_last_checkpoint(args.output_dir) if args.output_dir.is_dir() else None
    print(f"Training on {trainer.args.device}, from {checkpoint or args.model}")
    trainer.train(resume_from_checkpoint=checkpoint)
    loss_after = trainer.evaluate()["eval_loss"]
    trainer.save_model(str(args.model_dir))

    if trainer.is_world_process_zero():
        prompt = torch.tensor([blocks[0]["input_ids"][:SAMPLE_PROMPT_TOKENS]], device=model.device)
        sample = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=32, pad_token_id=tokenizer.eos_token_id
        )
        results = {"loss_before": loss_before, "loss_after": loss_after, "sample": tokenizer.decode(sample[0])}
        (args.model_dir / "results.json").write_text(json.dumps(results, indent=2) + "\n")
        print(json.dumps(results))


if __name__ == "__main__":
    main()
