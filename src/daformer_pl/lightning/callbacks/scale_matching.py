"""Choosing the target's scale, before the first stage that adapts a trained model."""

import logging

import pytorch_lightning as pl

from daformer_pl.core.collectives import gather
from daformer_pl.data.magnification import LEAST_FILLED
from daformer_pl.inference.scale_search import best_scale, steadiness
from daformer_pl.lightning.base import ours
from daformer_pl.lightning.datamodule import DomainDataModule

log = logging.getLogger(__name__)

PIXELS = 600_000  # that each scale is judged on
MOST_CROPS, FEWEST_CROPS = 36, 16


class ScaleMatching(pl.Callback):
    """Sets `Preprocessing.scale` of the module and its data, so the stage's checkpoints keep it."""

    def __init__(self, data: DomainDataModule) -> None:
        self.data = data

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module, data = ours(pl_module), self.data
        own = scale = data.preprocessing.source_scale
        count = min(max(PIXELS // data.crop**2, FEWEST_CROPS), MOST_CROPS)
        if trainer.is_global_zero:
            source, target = map(data.survey.short_side, (data.survey.source, data.survey.target))
            network, has_sides = module.network.eval(), "HorizontalFlip" not in data.symmetries
            with trainer.precision_plugin.forward_context():
                scale = best_scale(
                    lambda each: steadiness(network, data.target_crops(each, count), has_sides),
                    own,
                    likely=own * source / target if data.survey.source else data.preprocessing.scale,
                    least=LEAST_FILLED * data.crop / target,
                )
            network.train()
        scale = gather(scale)[0]
        module.preprocessing = data.preprocessing = data.preprocessing.model_copy(update={"scale": scale})
        if scale == own:
            log.info("The target's objects look as large as the source's.")
        else:
            log.info(
                f"The target's objects look {own / scale:.2g} times as large as the source's, so its images are "
                f"scaled by {scale:.2g}, now and in prediction. data.match_scale=false turns this off."
            )
