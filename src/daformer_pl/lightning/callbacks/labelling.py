"""Labelling the whole target before the first batch of a stage that trains on stored labels."""

import copy

import pytorch_lightning as pl
import torch

from daformer_pl.core.collectives import gather
from daformer_pl.core.errors import UserError
from daformer_pl.data.stored import LabelStore, require_room
from daformer_pl.lightning.base import ours
from daformer_pl.lightning.feeding import FeedingDataModule
from daformer_pl.lightning.loading import Shard, loader
from daformer_pl.methods.labelling import Labelling


class StoredLabels(pl.Callback):
    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module, data = ours(pl_module), trainer.datamodule  # type: ignore[attr-defined]
        method, stored, folder = module.method, module.needs.stored, module.needs.folder
        if stored is None:
            return
        images = data.target_images(module.needs) if isinstance(data, FeedingDataModule) else None
        if images is None or folder is None:
            raise UserError(
                f"{type(method).__name__} stores labels for whole target images. Give the Trainer a DomainDataModule, "
                "and the module a `folder`."
            )
        is_resumed = trainer.ckpt_path is not None
        if all(gather(is_resumed and LabelStore(folder).is_complete(images))):
            return
        require_room([(folder, images.stored_bytes(stored))])
        labelling = Labelling(
            images,
            lambda numbers: loader(images, Shard(numbers), trainer, data.workers),
            method.setup.predecessor or (lambda: copy.deepcopy(module.network)),
            module.preprocessing,
            folder,
            method.settings,
            module.device,
            trainer.global_rank,
            trainer.world_size,
            is_resumed,
            trainer.precision_plugin.forward_context,
        )
        with torch.no_grad():
            method.label(labelling)
