"""One progress bar for the whole run."""

import sys
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

from daformer_pl.lightning.base import ours


def _bar(trainer: pl.Trainer, **settings: Any) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 30  # a log file gets a line now and then
    return tqdm(disable=not trainer.is_global_zero, dynamic_ncols=True, mininterval=interval, **settings)


class StepProgress(ProgressBar):
    """Steps done, time left, the losses and q."""

    training: tqdm | None = None

    def enable(self) -> None:
        """The bars look at the rank themselves."""

    def disable(self) -> None:
        """The bars look at the rank themselves."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.training = _bar(trainer, total=ours(pl_module).schedule.steps, initial=trainer.global_step, unit="step")

    def on_train_batch_end(self, trainer: pl.Trainer, *_: object) -> None:
        assert self.training is not None
        self.training.set_postfix(trainer.progress_bar_metrics, refresh=False)
        self.training.update()

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.scoring = _bar(trainer, desc="Scoring", unit="image", leave=False, delay=2)

    def on_validation_batch_end(self, trainer: pl.Trainer, *_: object) -> None:
        self.scoring.total = trainer.num_val_batches[0] if trainer.num_val_batches else None
        self.scoring.update()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.scoring.close()

    def on_train_end(self, trainer: pl.Trainer, *_: object) -> None:
        if self.training is not None:
            self.training.close()

    def on_exception(self, trainer: pl.Trainer, *_: object) -> None:
        self.on_train_end(trainer)
