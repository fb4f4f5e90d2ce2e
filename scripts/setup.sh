#!/usr/bin/env bash
# Installs the project, with the extras in $1, into .venv of the checkout. PYTHON chooses the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python$(cat .python-version)}" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".${1:+[$1]}"
