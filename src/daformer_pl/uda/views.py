"""What the student is shown in each of its passes."""

from typing import NamedTuple

import torch
from torch import Tensor

from daformer_pl.core.batch import Crops
from daformer_pl.uda import mixing
from daformer_pl.uda.augment import Augmentation
from daformer_pl.uda.pseudo_labels import PseudoLabels
from daformer_pl.uda.terms import View


class Inputs(NamedTuple):
    """One batch on the device. Without self-training there is no target."""

    source: Crops
    mean_colour: Tensor
    target: Crops | None = None
    pseudo: PseudoLabels | None = None


def source_view(inputs: Inputs, augment: Augmentation) -> View:
    return View(augment(inputs.source.images), inputs.source.labels)


def mixed_view(inputs: Inputs, augment: Augmentation, class_mix: bool) -> View:
    """Half of the source crop's classes pasted onto the target crop, then the strong augmentation."""
    source, _, target, pseudo = inputs
    assert target is not None and pseudo is not None
    pasted = mixing.class_mask(source.labels) & class_mix
    return View(
        augment(torch.where(pasted[:, None], source.images, target.images)),
        torch.where(pasted, source.labels, pseudo.labels),
        torch.where(pasted, 1.0, pseudo.weights),
    )


def masked_view(inputs: Inputs, augment: Augmentation, block: int, ratio: float) -> View:
    """MIC: the augmented target crop with most of its blocks hidden."""
    _, mean_colour, target, pseudo = inputs
    assert target is not None and pseudo is not None
    images = augment(target.images)
    return View(
        torch.where(mixing.block_mask(images, block, ratio), mean_colour, images), pseudo.labels, pseudo.weights
    )
