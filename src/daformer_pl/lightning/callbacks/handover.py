"""The one place where the module and the data module learn of each other."""

import pytorch_lightning as pl

from daformer_pl.lightning.base import ours
from daformer_pl.lightning.feeding import FeedingDataModule


class Handover(pl.Callback):
    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        module, data = ours(pl_module), trainer.datamodule  # type: ignore[attr-defined]
        module.set_names = None
        if isinstance(data, FeedingDataModule) and stage != "predict":
            data.needs, module.set_names = module.needs, data.validation_names
            if stage == "fit" and module.source_shares is None:
                module.source_shares = data.source_shares
