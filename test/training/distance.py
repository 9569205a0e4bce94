"""Prints the largest difference between the weights of two saved models."""

import sys

from safetensors.numpy import load_file

first, second = (load_file(f"{folder}/model.safetensors") for folder in sys.argv[1:])
assert first.keys() == second.keys()
print(max(float(abs(first[name] - second[name]).max()) for name in first))
