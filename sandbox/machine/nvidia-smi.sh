#!/bin/bash
# Stands in for nvidia-smi. The file has a line for each working GPU, and a workload pretends to use them by writing to it.
if [[ ! -s $LANES_SANDBOX_GPU_UTILIZATION ]]; then
  echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
  exit 9
elif [[ ${1:-} == -L || ${1:-} == --list-gpus ]]; then
  awk '{ print "GPU " NR - 1 ": Sandbox GPU" }' "$LANES_SANDBOX_GPU_UTILIZATION"
else
  cat "$LANES_SANDBOX_GPU_UTILIZATION"
fi
