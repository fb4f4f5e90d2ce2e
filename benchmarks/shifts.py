"""python benchmarks/shifts.py FOLDER OUTPUT [--seeds 0 1 2] [--regimes source_only uda oracle] [train overrides]

Trains on each shift in FOLDER, and writes the test mIoU to OUTPUT/table.md. The same command continues. A shift is a
subfolder with a shift.yaml, whose paths are relative to it; its oracle trains on target/masks. The regime
source_free begins from source_only, which must be named before it.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from daformer_pl.app.cli import quoted
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.reporting.runs import spread

TITLES = {"source_only": "source-only", "uda": "adapted", "oracle": "oracle", "source_free": "source-free"}


def command(name: str, folder: Path, *overrides: str, **settings: object) -> None:
    """One of ours, run in `folder`."""
    given = [f"{key}={quoted(value) if isinstance(value, Path) else value}" for key, value in settings.items()]
    if subprocess.call([sys.executable, "-m", f"daformer_pl.{name}", *given, *overrides], cwd=folder):
        sys.exit(f"{name} {' '.join(given)} did not finish. The same command continues.")


def score(shift: Path, regime: str, seed: int, output: Path, overrides: list[str], name: str | None = None) -> float:
    folder = RunFolder(output / shift.name / f"{name or regime}-{seed}")
    start = quoted(output / shift.name / f"source_only-{seed}")
    own = {"oracle": ["data.target.masks=target/masks"], "source_free": [f"init={start}"]}.get(regime, [])
    command("train", shift, *own, *overrides, file="shift.yaml", regime=regime, seed=seed, run_dir=folder.path)
    if not (metrics := folder.metrics()) or metrics["split"] != "val":
        sys.exit(f"{shift}/shift.yaml needs data.val, with labelled images of the target.")
    return metrics["miou"]


def table(scores: dict[str, dict[str, list[float]]], regimes: list[str]) -> str:
    """From each shift's scores, by regime and in the order of the seeds."""
    means = {name: list(map(fmean, zip(*(row[name] for row in scores.values()), strict=True))) for name in regimes}
    compared = {"source_only", "uda"} <= set(regimes)
    lines = [["shift", *map(TITLES.get, regimes), *(["gain, by seed"] if compared else [])]]
    for shift, row in (*scores.items(), ("mean", means)):
        gains = (
            [f"{new - old:+.1f}" for old, new in zip(row["source_only"], row["uda"], strict=True)] if compared else []
        )
        lines.append([shift, *(spread(row[name]) for name in regimes), *([", ".join(gains)] if compared else [])])
    return markdown(lines)


def markdown(lines: list[list[str]]) -> str:
    header, *rows = lines
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows))


def parsed(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """With the arguments that all benchmarks on shifts have, and the overrides."""
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    overrides = [word for word in sys.argv[1:] if "=" in word and not word.startswith("-")]
    return parser.parse_args([word for word in sys.argv[1:] if word not in overrides]), overrides


def find_shifts(folder: Path) -> list[Path]:
    shifts = sorted(path.parent for path in folder.resolve().glob("*/shift.yaml"))
    return shifts or sys.exit(f"{folder} has no subfolder with a shift.yaml.")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--regimes", choices=TITLES, nargs="+", default=["source_only", "uda", "oracle"])
    arguments, overrides = parsed(parser)
    output, regimes, shifts = arguments.output.resolve(), arguments.regimes, find_shifts(arguments.folder)
    scores = {shift.name: {regime: [] for regime in regimes} for shift in shifts}
    for seed in arguments.seeds:
        for shift in shifts:
            for regime in regimes:
                scores[shift.name][regime].append(score(shift, regime, seed, output, overrides))
        (output / "table.md").write_text(table(scores, regimes))
    print(table(scores, regimes))


if __name__ == "__main__":
    main()
