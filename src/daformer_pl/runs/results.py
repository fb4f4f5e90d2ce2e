"""Scores as `metrics.json` and as a table in the terminal."""

from pathlib import Path

from daformer_pl.core.files import write_json
from daformer_pl.core.run_folder import FORMAT_VERSION
from daformer_pl.core.scores import Metrics, SetScores
from daformer_pl.data.survey import HOLDOUT
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.reporting.tables import Table, number


def save_scores(path: Path, module: DAFormerModule, data: DomainDataModule, step: int | None) -> Metrics:
    results: list[SetScores] = []
    for inventory in data.survey.validation:
        name, split = inventory.image_set.title, inventory.image_set.split or ""
        split = HOLDOUT if name == HOLDOUT else "train" if "train" in split else "val"
        results.append({"set": name, "split": split, "images": len(inventory), **module.scores[name]})
    metrics: Metrics = {"step": step, "network": "student", **results[0], "other_sets": results[1:]}
    write_json(path, {"format_version": FORMAT_VERSION, **metrics})
    return metrics


def print_scores(metrics: Metrics | None) -> None:
    if metrics is None:
        return
    for result in (metrics, *metrics["other_sets"]):
        rows = [[name, number(iou)] for name, iou in result["iou"].items()]
        rows += [
            [f"mIoU ({mean['classes_averaged']} classes)", number(mean["miou"])]
            for mean in (result, *result["extra_means"])
        ]
        step = "" if metrics["step"] is None else f" at step {metrics['step']}"
        title = f"{result['set']} (split {result['split']}, {result['images']} images), {metrics['network']}{step}"
        Table(title, ["class", "IoU"], rows).print()
        if result["split"] == HOLDOUT:
            print("These are source images. To learn how the model does on the target, label some for data.val.")
