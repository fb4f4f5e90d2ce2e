"""The W&B dashboard: one panel per class."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from daformer_pl.core.errors import UserError, import_extra
from daformer_pl.lightning.weights_and_biases import STEP, require_login, wandb_module
from daformer_pl.reporting.runs import find_runs

if TYPE_CHECKING:
    from wandb_workspaces.workspaces import Workspace


def build_workspace(entity: str, project: str, classes: Sequence[str]) -> "Workspace":
    workspaces = import_extra("wandb_workspaces.workspaces", "dashboard")
    panels = import_extra("wandb_workspaces.reports.v2", "dashboard")

    def lines(title: str, *keys: str) -> object:
        return panels.LinePlot(title=title, x=STEP, y=list(keys))

    overview = [
        lines("mIoU", "val/miou"),
        panels.LinePlot(title="Losses", x=STEP, metric_regex="^loss/"),
        lines("q", "train/q"),
        lines("Learning rate", "train/rate"),
        lines("Crops per second", "train/crops_per_second"),
        panels.MediaBrowser(media_keys=["val/examples"]),
    ]
    sections = {
        "Overview": overview,
        "IoU per class": [lines(name, f"val/iou/{name}") for name in classes],
        "Pseudo-label share": [lines(name, f"pseudo_share/{name}", f"source_share/{name}") for name in classes],
        "Pseudo-label confidence": [lines(name, f"pseudo_confidence/{name}") for name in classes],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Per-class IoU",
        sections=[workspaces.Section(name=name, panels=content, is_open=True) for name, content in sections.items()],
    )


def create_dashboard(folder: Path, project: str | None, entity: str | None) -> str:
    """Returns its address."""
    if not (runs := find_runs([folder])):
        raise UserError(f"There is no run in {folder}. Give the folder of a run or a sweep.")
    if not (project := project or runs[0].config.get("logger.project")):
        raise UserError(f"{folder} was not trained with logger=wandb. Name the project with --project.")
    require_login()
    wandb = wandb_module()
    entity = entity or runs[0].config.get("logger.entity") or wandb.Api().default_entity
    return build_workspace(entity, project, runs[0].classes).save().url
