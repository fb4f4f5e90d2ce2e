"""Logging to Weights & Biases, which happens only with `logger=wandb`."""

import os
from pathlib import Path
from types import ModuleType

import pytorch_lightning as pl
from pytorch_lightning.loggers import WandbLogger

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.options import Config
from daformer_pl.lightning.base import ours
from daformer_pl.lightning.callbacks.pictures import Pictures

STEP = "trainer/global_step"
OFFLINE_MODES = ("offline", "dryrun", "disabled")


def wandb_module() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def require_login() -> None:
    """W&B itself would raise later and on rank 0 alone, leaving the other ranks waiting."""
    wandb = wandb_module()
    try:
        logged_in = wandb.login(verify=True, timeout=60)
    except wandb.Error as error:
        logged_in, cause = False, f" ({first_line(error)})"
    else:
        cause = ""
    if not logged_in:
        raise UserError(
            f"Not logged in to W&B{cause}. Run `wandb login`, set WANDB_API_KEY, or pass logger.offline=true."
        )


def create_logger(folder: Path, run_id: str, config: Config, offline: bool, **naming: str | None) -> WandbLogger:
    """The same `run_id` continues a run's curves."""
    wandb_module()
    options: Config = {"resume": "allow", "config": config, **naming}
    return WandbLogger(save_dir=folder, id=run_id, offline=offline, **options)


class WandbMedia(pl.Callback):
    """After each validation: the per-class table, the confusion matrix and mask overlays. Follows `pictures`."""

    def __init__(self, logger: WandbLogger, pictures: Pictures) -> None:
        self.logger, self.pictures = logger, pictures

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = ours(pl_module)
        if trainer.sanity_checking or not trainer.is_global_zero:
            return
        wandb, names = wandb_module(), module.labels.names
        ious = [[name, *(scores["iou"][name] for scores in module.scores.values())] for name in names]
        confusion = next(iter(module.confusions.values())).double()
        shares = (confusion / confusion.sum(1, keepdim=True).clamp(min=1)).tolist()
        cells = [[truth, guess, shares[y][x]] for y, truth in enumerate(names) for x, guess in enumerate(names)]
        class_labels = {**dict(enumerate(names)), IGNORE: "ignored"}
        overlays = [
            wandb.Image(
                image,
                masks={
                    "prediction": {"mask_data": prediction, "class_labels": class_labels},
                    "truth": {"mask_data": truth, "class_labels": class_labels},
                },
            )
            for image, truth, prediction in self.pictures.examples
        ]
        matrix = wandb.plot_table(
            "wandb/confusion_matrix/v1",
            wandb.Table(["Actual", "Predicted", "nPredictions"], cells),
            {name: name for name in ("Actual", "Predicted", "nPredictions")},
            {"title": "Share of each true class's pixels"},
        )
        table = wandb.Table(["class", *module.scores], ious)
        media = {"val/iou_table": table, "val/confusion": matrix, "val/examples": overlays}
        self.logger.experiment.log({**media, STEP: module.run_step})
