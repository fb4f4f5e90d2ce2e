"""The images of a validation that score lowest."""

from typing import NamedTuple

import pytorch_lightning as pl
from pytorch_lightning.utilities.types import STEP_OUTPUT
from torch import Tensor

from daformer_pl.core.batch import ValidationImages
from daformer_pl.core.collectives import gather
from daformer_pl.core.metrics import confusion_of, scores
from daformer_pl.lightning.base import ours
from daformer_pl.lightning.callbacks.pictures import Example

KEPT = 12


class Scored(NamedTuple):
    miou: float
    place: int  # among the images of all sets
    example: Example


class WorstImages(pl.Callback):
    """For batches of one image. After a validation, `found` holds those of each set, the worst first."""

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.found: dict[str, list[Scored]] = {}

    def on_validation_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: STEP_OUTPUT,
        batch: ValidationImages,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not isinstance(outputs, Tensor):
            return
        module, kept = ours(pl_module), self.found.get(batch.set_name, [])
        miou = scores(confusion_of(outputs, batch.masks, len(module.labels)).cpu().numpy(), module.labels)["miou"]
        if miou is not None and (len(kept) < KEPT or miou < kept[-1].miou):
            self._add(batch.set_name, [Scored(miou, module.place_of(batch_idx), Example.of(batch, outputs))])

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        ranks, self.found = gather(self.found), {}
        for rank in ranks:
            for name, images in rank.items():
                self._add(name, images)

    def _add(self, name: str, images: list[Scored]) -> None:
        self.found[name] = sorted([*self.found.get(name, []), *images], key=lambda each: each[:2])[:KEPT]
