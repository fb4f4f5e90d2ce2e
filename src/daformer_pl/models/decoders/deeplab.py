"""DeepLabV2 and DeepLabV3+, without BatchNorm as in the paper."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.core.tensors import resize
from daformer_pl.models.decoders.blocks import (
    ASPP,
    Classifier,
    ConvBlock,
    Embedding,
    Layout,
    concatenate,
    separable_block,
)
from daformer_pl.models.linear import on_tuned_cpu

SKIP_CHANNELS = 48
ALL_DILATIONS = 6, 12, 18, 24


class _AtrousClassifier(Classifier):
    """oneDNN's fp32 gradients are slow for so few outputs. One 1×1 convolution for all nine taps takes a quarter."""

    def forward(self, maps: Tensor) -> Tensor:
        is_slow = on_tuned_cpu(maps) and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        if not (is_slow and self.training and 9 * self.out_channels < self.in_channels):
            return super().forward(maps)
        assert self.bias is not None
        step, (height, width) = self.dilation[0], maps.shape[-2:]
        taps = F.conv2d(maps, self.weight.permute(2, 3, 0, 1).reshape(-1, self.in_channels, 1, 1))
        shifted = (
            tap.narrow(2, index // 3 * step, height).narrow(3, index % 3 * step, width)
            for index, tap in enumerate(F.pad(taps, [step] * 4).chunk(9, dim=1))
        )
        return sum(shifted, self.bias[:, None, None])


class AtrousSum(nn.Module):
    """Classifiers on the last level. The domain adaptation literature mostly uses the first two of the four."""

    def __init__(self, channels: int, outputs: int, dilations: Sequence[int] = ALL_DILATIONS[:2]) -> None:
        super().__init__()
        self.classifiers = nn.ModuleList(
            _AtrousClassifier(channels, outputs, dropout=0, kernel=3, dilation=dilation) for dilation in dilations
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        first, *others = (classifier(features[-1]) for classifier in self.classifiers)
        return [sum(others, first)]


class DeepLabV2(AtrousSum):
    def __init__(self, layout: Layout, dilations: Sequence[int] = ALL_DILATIONS[:2]) -> None:
        super().__init__(layout.channels[-1], layout.classes, dilations)


class DeepLabV3Plus(Embedding):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.enlargement = max(1, round(layout.strides[-1] / 8))  # the dilations are meant for stride 8
        self.aspp = ASPP(layout.channels[-1], layout.width, (12, 24, 36), pool=True, norm=False)
        self.skip = ConvBlock(layout.channels[0], SKIP_CHANNELS, norm=False)
        self.refine = nn.Sequential(
            separable_block(layout.width + SKIP_CHANNELS, layout.width, norm=False),
            separable_block(layout.width, layout.width, norm=False),
        )
        self.classifier = Classifier(layout.width, layout.classes, layout.dropout)

    def embedding(self, features: list[Tensor]) -> Tensor:
        context = self.aspp(resize(features[-1], tuple(side * self.enlargement for side in features[-1].shape[-2:])))
        skip = self.skip(features[0])
        return self.refine(concatenate([resize(context, skip.shape[-2:]).to(skip.dtype), skip]))
