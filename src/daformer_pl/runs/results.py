"""Scores as `metrics.json` and as a table in the terminal."""

from pathlib import Path

from daformer_pl.core.files import write_json
from daformer_pl.core.run_folder import FORMAT_VERSION
from daformer_pl.core.scores import Metrics, SetScores
from daformer_pl.data.survey import HOLDOUT
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.reporting.score_sheets import headline, score_table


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
        print(headline(result))
        score_table(result, metrics).print()
        if result["split"] == HOLDOUT:
            print("These are source images. To learn how the model does on the target, label some for data.val.")
