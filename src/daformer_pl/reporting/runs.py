"""Runs as a report sees them, and their grouping by setting."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev

from daformer_pl.core.keys import flattened, is_free
from daformer_pl.core.options import Config
from daformer_pl.core.run_folder import Logged, RunFolder
from daformer_pl.core.scores import Metrics
from daformer_pl.reporting.tables import number

REGIME = "regime.name"
_ADAPTATION_KEYS = "method", "loss.", "data.rcs.", "data.ignored_rows"  # the baselines ignore these


@dataclass
class Run:
    folder: RunFolder

    @cached_property
    def config(self) -> Config:
        return {"method": "daformer"} | flattened(self.folder.config())  # which earlier releases did not name

    @cached_property
    def record(self) -> Config:
        return self.folder.record()

    @cached_property
    def metrics(self) -> Metrics | None:
        return self.folder.metrics()

    @cached_property
    def history(self) -> list[Logged]:
        return self.folder.history()

    @property
    def classes(self) -> list[str]:
        return self.record["classes"]

    @cached_property
    def settings(self) -> dict[str, str]:
        """What defines the run, apart from its seed."""
        unused = (
            "regime.adapt",
            "regime.train_on",
            "regime.quick_steps",
            *(() if self.config["regime.adapt"] else _ADAPTATION_KEYS),
        )
        return {
            key: str(value)
            for key, value in self.config.items()
            if not is_free(key) and key != "seed" and not key.startswith(unused)
        }

    @property
    def departures(self) -> list[str]:
        """The overrides that make the run differ from its experiment's row."""
        keys = {override: override.partition("=")[0].lstrip("+") for override in self.record["starts"][-1]["overrides"]}
        standard = "experiment", "row", "regime", "seed"
        return [override for override, key in keys.items() if key == "file" or not (key in standard or is_free(key))]

    def curve(self, key: str) -> dict[int, float]:
        return {int(row["step"]): row[key] for row in self.history if key in row}


def find_runs(folders: Iterable[Path]) -> list[Run]:
    runs = {}
    for folder in folders:
        for path, subfolders, _ in os.walk(folder):
            subfolders.sort()
            run = RunFolder(Path(path).resolve())
            if run.record_file.exists() and run.config_file.exists():
                runs[run] = Run(run)
                subfolders.clear()
    return list(runs.values())


def spread(values: Iterable[float | None]) -> str:
    """Mean ± sample standard deviation."""
    known = [value for value in values if value is not None]
    return f"{fmean(known):.1f} ± {stdev(known):.1f}" if len(known) > 1 else number(known[0] if known else None)


@dataclass
class Group:
    """Runs that differ only in their seeds. `varied` holds the settings in which it differs from other groups."""

    runs: list[Run]
    varied: dict[str, str]

    @property
    def settings(self) -> dict[str, str]:
        return self.runs[0].settings

    @property
    def label(self) -> str:
        return (
            ", ".join(
                value if key in (REGIME, "name", "row") else f"{key}={value}" for key, value in self.varied.items()
            )
            or self.settings["name"]
        )

    @property
    def scored(self) -> list[Metrics]:
        return [run.metrics for run in self.runs if run.metrics and run.metrics["miou"] is not None]

    @property
    def mious(self) -> list[float]:
        return [miou for metrics in self.scored if (miou := metrics["miou"]) is not None]

    def curve(self, key: str) -> dict[int, float]:
        """The mean over the runs that have reached each step."""
        points = defaultdict(list)
        for run in self.runs:
            for step, value in run.curve(key).items():
                points[step].append(value)
        return {step: fmean(points[step]) for step in sorted(points)}


def _varying_keys(runs: Sequence[Run]) -> list[str]:
    """Without those that follow from the experiment and the row alone, which the names of these stand for."""
    values: dict[str, set[str]] = defaultdict(set)
    within: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for run in runs:
        for key, value in run.settings.items():
            values[key].add(value)
            within[key, run.settings["name"], run.settings["row"]].add(value)
    keys = [key for key in ("name", "row") if len(values[key]) > 1]
    return keys + list(dict.fromkeys(key for (key, *_), found in within.items() if len(found) > 1))


def group_runs(runs: Sequence[Run]) -> list[Group]:
    keys = _varying_keys(runs)
    groups: dict[tuple[tuple[str, str], ...], list[Run]] = defaultdict(list)
    for run in runs:
        groups[tuple((key, run.settings[key]) for key in keys if key in run.settings)].append(run)
    return [Group(members, dict(varied)) for varied, members in groups.items()]
