"""The one place where the module and the data module learn of each other."""

import warnings

import pytorch_lightning as pl

from daformer_pl.core.errors import UserError
from daformer_pl.lightning.base import ours
from daformer_pl.lightning.feeding import FeedingDataModule


class Handover(pl.Callback):
    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        module, data = ours(pl_module), trainer.datamodule  # type: ignore[attr-defined]
        module.set_names = None
        # Lightning would say at every start that it uses the module's hook, as it should.
        warnings.filterwarnings("ignore", "You have overridden `on_before_batch_transfer` in `LightningModule` but")
        if not isinstance(data, FeedingDataModule):
            return
        if module.adopts_preprocessing:
            module.preprocessing = data.preprocessing or module.preprocessing
        if stage == "predict":
            return
        if data.labels.names != module.labels.names:
            raise UserError(
                f"The module has the classes {list(module.labels.names)}, but the data has {list(data.labels.names)}. "
                "Give both the same LabelSet."
            )
        data.needs, module.set_names = module.needs, data.validation_names
        if stage == "fit" and module.source_shares is None:
            module.source_shares = data.source_shares
