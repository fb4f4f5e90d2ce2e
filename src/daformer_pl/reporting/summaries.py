"""The tables of a report."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from daformer_pl.data.survey import HOLDOUT
from daformer_pl.reporting.runs import REGIME, Group, Run, spread
from daformer_pl.reporting.tables import Table, number

LAMBDA, TEMPERATURE = "loss.feature_distance.weight", "data.rcs.temperature"
_DATA_OVERRIDE = re.compile(r"\W*(file=|data=|data\.(source|target|labelled_target|val|classes))")
REGIMES = {"source_only": "source only", "uda": "UDA", "oracle": "oracle"}


def all_classes(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.classes))


def holdout_note(groups: Sequence[Group]) -> str:
    """For the title of anything that shows their scores."""
    held_out = {metrics["split"] == HOLDOUT for group in groups for metrics in group.scored}
    if True not in held_out:
        return ""
    return f", {'partly ' * (False in held_out)}on held-out SOURCE images, not on the target"


def results_table(groups: Sequence[Group]) -> Table:
    rows = []
    for group in groups:
        first = next(iter(group.scored), None)
        scored_on = f"{first['set']} ({first['split']}), {first['classes_averaged']} classes" if first else "–"
        rows.append([group.label, f"{len(group.scored)} of {len(group.runs)}", spread(group.mious), scored_on])
    return Table(
        f"The student's mIoU{holdout_note(groups)}: mean ± standard deviation over seeds",
        ["setting", "runs scored", "mIoU", "scored on"],
        rows,
    )


def class_table(groups: Sequence[Group]) -> Table:
    classes = all_classes([run for group in groups for run in group.runs])
    rows = [
        [group.label, *(spread(metrics["iou"].get(name) for metrics in group.scored) for name in classes)]
        for group in groups
    ]
    return Table(f"IoU per class{holdout_note(groups)}", ["setting", *classes], rows)


def _partner(group: Group, regime: str, groups: Sequence[Group]) -> Group | None:
    """The group in `regime` that agrees with `group` on every other setting that both have."""
    for other in groups:
        shared = (group.settings.keys() & other.settings.keys()) - {REGIME}
        if other.settings[REGIME] == regime and all(group.settings[key] == other.settings[key] for key in shared):
            return other
    return None


def regime_table(groups: Sequence[Group]) -> Table | None:
    """Source only, UDA and oracle side by side. A named sweep gives the rows' order, labels and published figures."""
    sweep = groups[0].runs[0].folder.config().get("sweep") or {}
    layout = sweep.get("rows", {}) if len({group.runs[0].config.get("sweep.name") for group in groups}) == 1 else {}
    regimes = [regime for regime in REGIMES if any(group.settings[REGIME] == regime for group in groups)]
    if len(regimes) < 2 and not layout:
        return None

    leaders: list[Group] = []
    for group in sorted(groups, key=lambda group: group.settings[REGIME] != "uda"):
        if not any(_partner(leader, group.settings[REGIME], [group]) for leader in leaders):
            leaders.append(group)
    order = {row: index for index, row in enumerate(layout)}
    leaders.sort(key=lambda group: order.get(group.settings["row"], len(order)))

    columns: dict[str, list[str]] = defaultdict(list)
    for leader in leaders:
        entry = layout.get(leader.settings["row"], {})
        other_data = any(_DATA_OVERRIDE.match(override) for override in leader.runs[0].departures)
        published = {} if other_data else entry.get(leader.settings["name"], {})
        varied = {key: value for key, value in leader.varied.items() if key != REGIME}
        label = Group(leader.runs, varied | ({"row": entry["label"]} if entry else {})).label
        columns["setting"].append(label)
        mious = {regime: partner.mious if (partner := _partner(leader, regime, groups)) else [] for regime in regimes}
        for regime in regimes:
            columns[REGIMES[regime]].append(spread(mious[regime]))
            columns[f"{REGIMES[regime]} (paper)"].append(number(published.get(regime)))
        ours = [fmean(mious[regime]) if mious.get(regime) else None for regime in ("uda", "oracle")]
        for name, (uda, oracle) in {
            "Rel.": ours,
            "Rel. (paper)": [published.get("uda"), published.get("oracle")],
        }.items():
            columns[name].append(f"{uda / oracle:.1%}" if uda is not None and oracle else "–")
    shown = {name: cells for name, cells in columns.items() if set(cells) != {"–"} or name in REGIMES.values()}
    title = sweep["title"] if layout else "Source only, adapted, and trained on the target's labels"
    everywhere = [
        each for each in leaders[0].runs[0].departures if all(each in other.runs[0].departures for other in groups)
    ]
    title += f", with {' '.join(everywhere)}" if layout and everywhere else ""
    return Table(
        f"{title} (mIoU{holdout_note(groups)})", list(shown), [list(row) for row in zip(*shown.values(), strict=True)]
    )


class HeatMap(NamedTuple):
    """Each cell is its text and its place between the lowest and the highest mean."""

    title: str
    temperatures: list[str]
    rows: dict[str, list[tuple[str, float | None]]]


def heat_maps(groups: Sequence[Group]) -> list[HeatMap]:
    """λ_FD × T, one map for each combination of the other settings."""
    planes: dict[str, dict[tuple[str, str], list[float]]] = defaultdict(dict)
    for group in groups:
        if group.varied.keys() & {LAMBDA, TEMPERATURE}:
            others = {key: value for key, value in group.varied.items() if key not in (LAMBDA, TEMPERATURE)}
            planes[Group(group.runs, others).label][group.settings[LAMBDA], group.settings[TEMPERATURE]] = group.mious
    maps = []
    for title, cells in planes.items():
        weights, temperatures = (sorted(set(axis), key=float) for axis in zip(*cells, strict=True))
        means = {key: fmean(mious) for key, mious in cells.items() if mious}
        low, high = min(means.values(), default=0), max(means.values(), default=0)
        levels = {key: (mean - low) / (high - low or 1) for key, mean in means.items()}
        rows = {
            weight: [(spread(cells.get((weight, each), [])), levels.get((weight, each))) for each in temperatures]
            for weight in weights
        }
        maps.append(HeatMap(title + holdout_note(groups), temperatures, rows))
    return maps


def run_rows(groups: Sequence[Group]) -> list[list[object]]:
    """One line per run."""
    classes = all_classes([run for group in groups for run in group.runs])
    keys = list(dict.fromkeys(key for group in groups for key in group.varied))
    facts = ["step", "set", "split", "network", "classes_averaged", "miou"]
    rows: list[list[object]] = [["run", "status", "seed", *keys, *facts, *(f"iou/{name}" for name in classes)]]
    for run in (run for group in groups for run in group.runs):
        metrics, ious = (dict(run.metrics), run.metrics["iou"]) if run.metrics else ({}, {})
        rows.append([run.folder.path.name, run.record["status"], run.config["seed"], *map(run.settings.get, keys)])
        rows[-1] += [*map(metrics.get, facts), *map(ious.get, classes)]
    return rows
