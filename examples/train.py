"""Fits a logistic regression to two noisy rings, in two phases with a decision between them.

`pilot` tries a few learning rates, and raises a blocking gate that proposes the best.
`full RATE` trains at the rate that was approved, and measures each epoch on held-out points.
"""

import json
import math
import os
import random
import sys
import time
from pathlib import Path

Point = tuple[list[float], int]


def rings(count: int, seed: int) -> list[Point]:
    rng = random.Random(seed)
    points = []
    for _ in range(count):
        label, angle = rng.randrange(2), rng.uniform(0, math.tau)
        radius = rng.gauss(1 + label, 0.25)
        x, y = radius * math.cos(angle), radius * math.sin(angle)
        points.append(([1, x, y, x * x, y * y], label))
    return points


def predict(weights: list[float], features: list[float]) -> float:
    score = sum(weight * feature for weight, feature in zip(weights, features, strict=True))
    return (1 + math.tanh(score / 2)) / 2


def train(points: list[Point], rate: float, epochs: int, start: list[float] | None = None) -> list[float]:
    weights = start or [0.0] * 5
    for _ in range(epochs):
        for features, label in points:
            error = predict(weights, features) - label
            weights = [weight - rate * error * feature for weight, feature in zip(weights, features, strict=True)]
    return weights


def accuracy(weights: list[float], points: list[Point]) -> float:
    return sum(round(predict(weights, features)) == label for features, label in points) / len(points)


def pilot() -> None:
    print("[phase=pilot]")
    scores = {rate: accuracy(train(rings(300, 1), rate, 2), rings(500, 2)) for rate in (0.0005, 0.05, 5.0)}
    for rate, score in scores.items():
        print(f"rate {rate}: accuracy {score:.3f}")
    best = max(scores, key=lambda rate: scores[rate])
    note = {"rate": best, "accuracy": scores[best]}
    gate = {"sentinel_schema_version": 1, "kind": "epm:results", "version": 1, "gate": "choose-rate", "note": note}
    name = f"issue-{os.environ['EPS_ISSUE']}-epm_results-{int(time.time())}.json"
    Path(os.environ["EPS_LOG_PATH"]).with_name(name).write_text(json.dumps(gate))


def full(rate: float) -> None:
    print("[phase=train]")
    points, held_out, weights = rings(3000, 3), rings(2000, 4), None
    with open(os.environ.get("EPS_METRICS_PATH", "metrics.jsonl"), "a") as metrics:
        for epoch in range(1, 21):
            weights = train(points, rate, 1, weights)
            score = accuracy(weights, held_out)
            print(json.dumps({"step": epoch, "accuracy": score}), file=metrics, flush=True)
    print(f"held-out accuracy {score:.3f}")
    Path("model.json").write_text(json.dumps({"weights": weights, "accuracy": score}))


if __name__ == "__main__":
    if sys.argv[1] == "pilot":
        pilot()
    else:
        full(float(sys.argv[2]))
