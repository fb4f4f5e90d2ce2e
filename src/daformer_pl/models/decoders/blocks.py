"""The parts that decoders share."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.core.tensors import resize
from daformer_pl.models.depthwise import DepthwiseConv
from daformer_pl.models.norm import PooledBatchNorm

Decoder = nn.Module


class Layout(NamedTuple):
    """What a decoder is built from: the encoder's levels, finest first, and its own size."""

    channels: tuple[int, ...]
    strides: tuple[float, ...]
    classes: int
    width: int
    dropout: float
    bands: int


class ConvBlock(nn.Sequential):
    """Convolution, BatchNorm if `norm`, ReLU. Keeps the size."""

    conv: nn.Conv2d

    def __init__(
        self, channels: int, width: int, kernel: int = 1, dilation: int = 1, norm: bool = True, depthwise: bool = False
    ) -> None:
        conv = (
            DepthwiseConv(channels, dilation, bias=not norm)
            if depthwise
            else nn.Conv2d(channels, width, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=not norm)
        )
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        if conv.bias is not None:
            nn.init.zeros_(conv.bias)
        super().__init__(OrderedDict(conv=conv, norm=PooledBatchNorm(width) if norm else nn.Identity()))
        self.add_module("relu", nn.ReLU(inplace=True))

    def on_levels(self, levels: list[Tensor]) -> Tensor:
        """Of a 1×1 block with `norm`, on the joined levels. It commutes with resizing, so each runs at its own size."""
        weights = self.conv.weight.chunk(len(levels), dim=1)
        finest, *coarser = (F.conv2d(maps, weight) for maps, weight in zip(levels, weights, strict=True))
        _, norm, relu = self
        return relu(norm(sum((resize(maps, finest.shape[-2:]) for maps in coarser), finest)))


def separable_block(channels: int, width: int, dilation: int = 1, norm: bool = True) -> nn.Sequential:
    depthwise = ConvBlock(channels, channels, 3, dilation, norm, depthwise=True)
    return nn.Sequential(OrderedDict(depthwise=depthwise, pointwise=ConvBlock(channels, width, norm=norm)))


class Classifier(nn.Conv2d):
    """Channel dropout, then a convolution with small initial weights."""

    def __init__(self, channels: int, classes: int, dropout: float, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__(channels, classes, kernel, padding=dilation * (kernel // 2), dilation=dilation)
        self.dropout = nn.Dropout2d(dropout)
        nn.init.normal_(self.weight, std=0.01)
        assert self.bias is not None
        nn.init.zeros_(self.bias)

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(self.dropout(maps))


class Embedding(nn.Module):
    """A decoder that ends in one classifier, whose input a method may ask for."""

    classifier: Classifier

    def embedding(self, features: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [self.classifier(self.embedding(features))]


def start_small[M: nn.Module](module: M) -> M:
    """Its convolutions begin as a classifier's does."""
    for each in module.modules():
        if isinstance(each, nn.Conv2d):
            nn.init.normal_(each.weight, std=0.01)
    return module


class PooledContext(nn.Module):
    """Average over `bins`×`bins` regions, project, and resize back."""

    def __init__(self, channels: int, width: int, bins: int, norm: bool = True) -> None:
        super().__init__()
        self.bins = bins
        self.project = ConvBlock(channels, width, norm=norm)

    def forward(self, maps: Tensor) -> Tensor:
        # Adaptive average pooling as two matrix products, which ONNX can express for any size.
        rows, columns = (self._averages(side, maps) for side in maps.shape[-2:])
        return resize(self.project(rows @ maps @ columns.T), maps.shape[-2:])

    def _averages(self, side: int, like: Tensor) -> Tensor:
        bins = torch.arange(self.bins, device=like.device)[:, None]
        cells = torch.arange(side, device=like.device) * self.bins
        inside = ((cells + self.bins > bins * side) & (cells < (bins + 1) * side)).float()
        return (inside / inside.sum(1, keepdim=True)).to(like.dtype)


class ASPP(nn.Module):
    """A 1×1 convolution and dilated 3×3 ones side by side, fused by a 3×3 convolution."""

    def __init__(
        self,
        channels: int,
        width: int,
        dilations: Sequence[int] = (6, 12, 18),
        separable: bool = True,
        pool: bool = False,
        norm: bool = True,
    ) -> None:
        super().__init__()
        self.pooled = nn.ModuleList([PooledContext(channels, width, 1, norm)] if pool else [])
        self.branches = nn.ModuleList([ConvBlock(channels, width, norm=norm)])
        for dilation in dilations:
            self.branches.append(
                separable_block(channels, width, dilation, norm)
                if separable
                else ConvBlock(channels, width, 3, dilation, norm)
            )
        self.fuse = ConvBlock((len(self.pooled) + len(self.branches)) * width, width, 3, norm=norm)

    def forward(self, maps: Tensor) -> Tensor:
        return self.fuse(concatenate([branch(maps) for branch in (*self.pooled, *self.branches)]))


def concatenate(levels: Sequence[Tensor]) -> Tensor:
    """Along the channels, at the size of the first."""
    size = levels[0].shape[-2:]
    # CUDA's autocast resizes in fp32, and one such level would double the size of the whole result.
    parts = [resize(maps, size).to(levels[0].dtype, memory_format=torch.channels_last) for maps in levels]
    for part in parts:
        if part.requires_grad and part.is_cpu:  # whose kernels are several times slower on a slice of the channels
            part.register_hook(partial(Tensor.contiguous, memory_format=torch.channels_last))
    return torch.cat(parts, dim=1)
