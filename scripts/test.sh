#!/usr/bin/env bash
# Sets up and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh dev
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest -q -n 2 --dist worksteal "$@"
