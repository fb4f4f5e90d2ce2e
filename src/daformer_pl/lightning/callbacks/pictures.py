"""Pictures of training batches and of predictions, saved in the run folder."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch.nn.functional as F
from pytorch_lightning.utilities.types import STEP_OUTPUT
from torch import Tensor

from daformer_pl.core.batch import ValidationImages
from daformer_pl.core.drawing import colourise, displayable, save_picture, sheet
from daformer_pl.core.preprocessing import fit
from daformer_pl.lightning.base import ours

EXAMPLE_BOX = 512, 512


class Example(NamedTuple):
    image: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray

    @classmethod
    def of(cls, batch: ValidationImages, predicted: Tensor) -> "Example":
        arrays = displayable(batch.images[0].cpu().numpy()), batch.masks[0].cpu().numpy(), predicted[0].cpu().numpy()
        return cls(*(fit(array, EXAMPLE_BOX) for array in arrays))


def _picture(image: Tensor) -> np.ndarray:
    return displayable(image.permute(1, 2, 0).float().cpu().numpy())


class Pictures(pl.Callback):
    """`examples` holds a few images of the latest validation, on rank 0."""

    def __init__(self, folder: Path, every: int) -> None:
        self.folder, self.every = folder, every
        self.examples: list[Example] = []

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: object) -> None:
        module = ours(pl_module)
        if not trainer.is_global_zero or not module.is_due(self.every):
            return
        inputs, views = module.latest.inputs, module.latest.views

        def coloured(mask: Tensor) -> np.ndarray:
            return colourise(mask.cpu().numpy(), module.labels)

        rows = []
        for index in range(min(4, max(len(view.images) for view in views.values()))):
            row = []
            for name, view in ((name, view) for name, view in views.items() if index < len(view.images)):
                row += [(name, _picture(view.images[index])), (f"{name} label", coloured(view.labels[index]))]
                if view.weights is not None:
                    row.append((f"{name} weight", _picture(view.weights[index, None])))
            if inputs.target is not None and inputs.pseudo is not None and index < len(inputs.target.images):
                row.append(("target", _picture(inputs.target.images[index])))
                row.append(("pseudo-label", coloured(inputs.pseudo.labels[index])))
            for name, maps in module.method.shown().items():
                enlarged = F.interpolate(maps[index, None, None].float(), inputs.source.images.shape[-2:])
                row.append((name, _picture(enlarged[0])))
            rows.append(row)
        save_picture(self.folder / f"train_{module.run_step:06}.jpg", sheet(rows))

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.examples = []

    def on_validation_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: STEP_OUTPUT,
        batch: ValidationImages,
        *_: object,
    ) -> None:
        if batch.example and isinstance(outputs, Tensor) and trainer.is_global_zero and not trainer.sanity_checking:
            self.examples.append(Example.of(batch, outputs))

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = ours(pl_module)
        rows = [
            [
                ("image", image),
                ("truth", colourise(truth, module.labels)),
                ("prediction", colourise(prediction, module.labels)),
            ]
            for image, truth, prediction in self.examples
        ]
        if rows:
            save_picture(self.folder / f"val_{module.run_step:06}.jpg", sheet(rows, cell_width=320))
