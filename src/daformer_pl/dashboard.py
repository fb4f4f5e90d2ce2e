"""python -m daformer_pl.dashboard RUN_DIR"""

import argparse
import sys
from pathlib import Path

from daformer_pl.core.errors import short_errors
from daformer_pl.core.plugins import without_plugins


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m daformer_pl.dashboard", description="Create the per-class W&B dashboard."
    )
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="a run or sweep, which gives the classes and the project"
    )
    parser.add_argument("--project", help="instead of the run's")
    parser.add_argument("--entity", help="instead of the run's, or your default one")
    arguments = parser.parse_args(without_plugins(sys.argv[1:]))
    from daformer_pl.runs.workspace import create_dashboard

    with short_errors():
        print(create_dashboard(arguments.folder, arguments.project, arguments.entity))


if __name__ == "__main__":
    main()
