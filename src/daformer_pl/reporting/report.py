"""One self-contained page, a CSV and terminal tables for a set of runs."""

import base64
from collections.abc import Sequence
from pathlib import Path

from daformer_pl.data.own_output import require_ours
from daformer_pl.data.survey import HOLDOUT
from daformer_pl.reporting import summaries
from daformer_pl.reporting.charts import HEIGHT, WIDTH, Chart, Line, chart, series_colour
from daformer_pl.reporting.pages import PAGE_SIGN, write_csv, write_page
from daformer_pl.reporting.runs import Group, Run, group_runs
from daformer_pl.reporting.summaries import holdout_note

MOST_PICTURES = 12


def _charts(groups: Sequence[Group], classes: Sequence[str]) -> dict[str, list[Chart]]:
    def lines(key: str, dashed: bool = False) -> list[Line]:
        return [Line(series_colour(index), group.curve(key), dashed) for index, group in enumerate(groups)]

    losses = dict.fromkeys(
        key for group in groups for row in group.runs[0].history for key in row if key.startswith("loss/")
    )
    sections = {
        f"IoU over time{holdout_note(groups)}": [
            chart("mIoU", lines("val/miou"), 100),
            *(chart(name, lines(f"val/iou/{name}"), 100) for name in classes),
        ],
        "Training": [
            *(chart(key, lines(key)) for key in losses),
            chart("q", lines("train/q"), 1),
            chart("seconds per step", lines("train/seconds_per_step")),
        ],
        "Share of the pseudo-labels (dashed: share of the source's labels)": [
            chart(name, lines(f"pseudo_share/{name}") + lines(f"source_share/{name}", True), percent=True)
            for name in classes
        ],
        "Mean confidence of the pseudo-labels": [
            chart(name, lines(f"pseudo_confidence/{name}"), 1) for name in classes
        ],
    }
    return {title: drawn for title, charts in sections.items() if (drawn := [each for each in charts if each])}


def _warnings(runs: Sequence[Run]) -> list[str]:
    warnings = []
    for run in runs:
        if run.record["status"] != "finished":
            reached = run.history[-1]["step"] if run.history else 0
            state = "failed" if run.record["status"] == "failed" else "is unfinished"
            warnings.append(f"{run.folder.path.name} {state}; its log reaches step {reached}.")
        if run.metrics and run.metrics["split"] == HOLDOUT:
            warnings.append(
                f"{run.folder.path.name} is scored on held-out source images, which says nothing of the target. Look "
                "at its target predictions, use `compare`, or label a few target images for data.val."
            )
        if verdict := run.record.get("verdict"):
            warnings.append(f"{run.folder.path.name}: {verdict}")
        if run.curve("unconfident"):
            warnings.append(f"{run.folder.path.name}: the teacher never became confident on the target.")
        for name in run.classes:
            if steps := run.curve(f"vanishing/{name}"):
                warnings.append(
                    f"{run.folder.path.name}: '{name}' had largely vanished from the pseudo-labels, or never appeared, "
                    f"by step {min(steps)}. That is right only if the target hardly shows it."
                )
    return warnings


def _pictures(groups: Sequence[Group]) -> list[tuple[str, str]]:
    """The latest predictions of each group's first run, or its training batch if it scores nothing."""
    pictures = []
    for group in groups[:MOST_PICTURES]:
        folder = group.runs[0].folder.pictures
        on_target = max(folder.glob("target_*.jpg"), default=None)
        for latest in dict.fromkeys(filter(None, (on_target, max(folder.glob("*.jpg"), default=None)))):
            caption = f"{group.label}, seed {group.runs[0].config['seed']} ({latest.name})"
            caption += (
                ", on the target" if latest == on_target else holdout_note([group]) * latest.name.startswith("val")
            )
            pictures.append((caption, base64.b64encode(latest.read_bytes()).decode()))
    return pictures


def write_report(runs: Sequence[Run], output: Path, show: bool) -> None:
    require_ours(output / "report.html", PAGE_SIGN)
    require_ours(output / "report.csv", b"run,status,seed,")
    groups = group_runs(runs)
    tables = [table for table in (summaries.regime_table(groups), summaries.results_table(groups)) if table]
    warnings = _warnings(runs)
    write_page(
        output / "report.html",
        "report.html",
        title=output.resolve().name,
        warnings=warnings,
        tables=[*tables, summaries.class_table(groups)],
        heat_maps=summaries.heat_maps(groups),
        legend=[(series_colour(index), group.label) for index, group in enumerate(groups)],
        charts=_charts(groups, summaries.all_classes(runs)),
        pictures=_pictures(groups),
        width=WIDTH,
        height=HEIGHT,
    )
    write_csv(output / "report.csv", summaries.run_rows(groups))
    if show:
        for table in tables:
            table.print()
        print(*warnings, f"The report is {output / 'report.html'}, and report.csv beside it.", sep="\n")
