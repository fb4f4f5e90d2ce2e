#!/usr/bin/env bash
# Sets up and runs the demo. Arguments are further overrides.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
exec .venv/bin/python -m daformer_pl.train experiment=demo "$@"
