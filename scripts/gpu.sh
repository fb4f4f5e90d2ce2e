#!/usr/bin/env bash
# On a CUDA machine: the tests that need a GPU, then the benchmarks of the training step and of prediction.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/test.sh -k "cuda or gpu" -m ""
exec .venv/bin/python benchmarks/run.py step folders checkpointing hrda predict compiled "$@"
