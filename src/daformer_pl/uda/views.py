"""What the student is shown in each of its passes."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from daformer_pl.core.batch import PADDING, TRUSTED, Crops
from daformer_pl.core.errors import UserError
from daformer_pl.uda import mixing
from daformer_pl.uda.augment import Augmentation
from daformer_pl.uda.pseudo_labels import PseudoLabels
from daformer_pl.uda.terms import View


class Inputs(NamedTuple):
    """One batch on the device. It has a target if the method uses one, and pseudo-labels if that makes them."""

    source: Crops
    mean_colour: Tensor
    target: Crops | None = None
    pseudo: PseudoLabels | None = None


def source_view(inputs: Inputs, augment: Augmentation) -> View:
    return View(augment(inputs.source.images), inputs.source.labels)


def target_view(inputs: Inputs) -> View:
    """The target crop as it is. It has no labels, and its real, trusted pixels weigh 1."""
    if inputs.target is None:
        raise UserError("A pass needs the target. Set `uses_target = True` on its method.")
    return View(inputs.target.images, inputs.target.labels, (inputs.target.regions == TRUSTED).float())


def _labelled_target(inputs: Inputs) -> tuple[Crops, PseudoLabels]:
    if inputs.target is None or inputs.pseudo is None:
        raise UserError("A pass needs pseudo-labels. Subclass DAFormer, or set them in the method's `prepare`.")
    return inputs.target, inputs.pseudo


def pasted_pixels(source: Crops, class_mix: bool | Literal["box"]) -> Tensor:
    if class_mix == "box":
        return mixing.box_mask(source.labels) & (source.regions != PADDING)
    return mixing.class_mask(source.labels) & class_mix


def mixed_view(inputs: Inputs, augment: Augmentation, class_mix: bool | Literal["box"] | Tensor) -> View:
    """Half of the source crop's classes, or a box of it, pasted onto the target crop, then the strong augmentation.

    `class_mix` may also be the B×H×W pixels to paste.
    """
    source, (target, pseudo) = inputs.source, _labelled_target(inputs)
    pasted = class_mix if isinstance(class_mix, Tensor) else pasted_pixels(source, class_mix)
    return View(
        augment(torch.where(pasted[:, None], source.images, target.images)),
        torch.where(pasted, source.labels, pseudo.labels),
        torch.where(pasted, 1.0, pseudo.weights),
    )


def masked_view(inputs: Inputs, augment: Augmentation, block: int, ratio: float) -> View:
    """MIC: the augmented target crop with most of its blocks hidden."""
    mean_colour, (target, pseudo) = inputs.mean_colour, _labelled_target(inputs)
    images = augment(target.images)
    return View(
        torch.where(mixing.block_mask(images, block, ratio), mean_colour, images), pseudo.labels, pseudo.weights
    )
