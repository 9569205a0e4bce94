#!/bin/bash
# A wrapper as people write them: it has no trap and no exec, and goes on after the trainer.
set -e
echo "run.sh: starting"
python train.py "$@"
echo "run.sh: finished"
