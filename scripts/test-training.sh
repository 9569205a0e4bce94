#!/bin/bash
# Trains with real PyTorch, Transformers and uv through the sandbox, with no network but loopback.
# Arguments go to Mocha.
set -euo pipefail
cd "$(dirname "$0")/.."
folders=$(node scripts/install-training-tools.mjs)
{ read -r image && read -r wheels; } <<<"$folders"

# The shell of a user who has activated that environment, and whose pip and uv take packages from a folder.
export PATH=$image/bin:$PWD/node_modules/.bin:$PATH
export PIP_NO_INDEX=1 PIP_FIND_LINKS=$wheels UV_OFFLINE=1 UV_FIND_LINKS=$wheels
# Unlike other scenarios, these keep a core busy.
export LANES_TEST_JOBS=${LANES_TEST_JOBS:-$(nproc)}
scripts/loopback-only.sh mocha 'test/training/*.training.ts' "$@"
