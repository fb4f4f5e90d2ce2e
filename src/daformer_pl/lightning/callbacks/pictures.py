"""Pictures of training batches and of predictions, saved in the run folder."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
from torch import Tensor

from daformer_pl.core.batch import ValidationImage
from daformer_pl.lightning.callbacks.monitor import is_due
from daformer_pl.core.drawing import colourise, displayable, save_picture, sheet
from daformer_pl.core.preprocessing import fit

EXAMPLE_BOX = 512, 512


class Example(NamedTuple):
    image: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray


def _picture(image: Tensor) -> np.ndarray:
    return displayable(image.permute(1, 2, 0).float().cpu().numpy())


class Pictures(pl.Callback):
    """`examples` holds a few images of the latest validation, on rank 0."""

    def __init__(self, folder: Path, every: int) -> None:
        self.folder, self.every = folder, every
        self.examples: list[Example] = []

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        if not trainer.is_global_zero or not is_due(trainer, pl_module, self.every):
            return
        inputs, views = outputs["inputs"], dict(outputs["views"])

        def coloured(mask: Tensor) -> np.ndarray:
            return colourise(mask.cpu().numpy(), pl_module.labels)

        source = views.pop("source")
        cells = getattr(pl_module.passes["source"].terms.get("feature_distance"), "cells", None)
        rows = []
        for index in range(min(4, len(source.images))):
            row = [("source", _picture(source.images[index])), ("label", coloured(source.labels[index]))]
            if cells is not None:
                row.append(("FD mask", _picture(cells[index, None]).repeat(32, 0).repeat(32, 1)))
            if inputs.pseudo is not None:
                row.append(("target", _picture(inputs.target.images[index])))
                row.append(("pseudo-label", coloured(inputs.pseudo.labels[index])))
            for name, view in views.items():
                row += [(name, _picture(view.images[index])), (f"{name} label", coloured(view.labels[index]))]
                row.append((f"{name} weight", _picture(view.weights[index, None])))
            rows.append(row)
        save_picture(self.folder / f"train_{trainer.global_step:06}.jpg", sheet(rows))

    def on_validation_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.examples = []

    def on_validation_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: ValidationImage, *_: Any
    ) -> None:
        if batch.example and trainer.is_global_zero and not trainer.sanity_checking:
            image = displayable(batch.image[0].cpu().numpy())
            arrays = image, batch.mask[0].cpu().numpy(), outputs[0].cpu().numpy()
            self.examples.append(Example(*(fit(array, EXAMPLE_BOX) for array in arrays)))

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        rows = [
            [
                ("image", image),
                ("truth", colourise(truth, pl_module.labels)),
                ("prediction", colourise(prediction, pl_module.labels)),
            ]
            for image, truth, prediction in self.examples
        ]
        if rows:
            save_picture(self.folder / f"val_{trainer.global_step:06}.jpg", sheet(rows, cell_width=320))
