"""A method and a decoder of your own.

python -m daformer_pl.train experiment=demo 'plugins=[examples/plugin.py]' method=entropy decoder.name=tiny
"""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl import (
    Layout,
    Prediction,
    StudentPass,
    Supervised,
    View,
    register_decoder,
    register_method,
    target_view,
)


@register_method("entropy")
class Entropy(Supervised):
    """Entropy minimisation (Vu et al., CVPR 2019): the student should be sure of the target's pixels too."""

    class Settings(Supervised.Settings):
        entropy_weight: float = 0.05  # loss.entropy_weight=… sets it

    uses_target = True

    def passes(self) -> list[StudentPass]:
        return [*super().passes(), StudentPass("target", target_view, [self.entropy])]

    def entropy(self, prediction: Prediction, view: View) -> dict[str, Tensor]:
        logits = prediction.heads[0].logits
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1) / math.log(logits.shape[1])
        real = F.interpolate(view.weights[:, None], entropy.shape[-2:])[:, 0]  # 0 on padding
        return {"entropy": self.settings.entropy_weight * (entropy * real).mean()}


@register_decoder("tiny")
class Tiny(nn.Module):
    """One 1×1 classifier on each of the encoder's levels, summed at the finest."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.classifiers = nn.ModuleList(nn.Conv2d(channels, layout.classes, 1) for channels in layout.channels)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = [classify(maps) for classify, maps in zip(self.classifiers, features, strict=True)]
        return [sum(F.interpolate(logits, levels[0].shape[-2:], mode="bilinear") for logits in levels)]
