"""python -m daformer_pl.report DIR [DIR …]"""

import argparse
import sys
from pathlib import Path

from daformer_pl.core.errors import UserError, short_errors
from daformer_pl.core.plugins import without_plugins


def main() -> None:
    parser = argparse.ArgumentParser("python -m daformer_pl.report", description="One page for runs or sweeps.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="run folders, or folders that hold some")
    parser.add_argument("--output", type=Path, help="where report.html and report.csv go (default: the first DIR)")
    arguments = parser.parse_args(without_plugins(sys.argv[1:]))
    from daformer_pl.reporting.report import write_report
    from daformer_pl.reporting.runs import find_runs

    with short_errors():
        if not (runs := find_runs(arguments.folders)):
            raise UserError(
                f"There is no run in {', '.join(map(str, arguments.folders))}. A run folder has a run.json."
            )
        write_report(runs, arguments.output or arguments.folders[0], show=True)


if __name__ == "__main__":
    main()
