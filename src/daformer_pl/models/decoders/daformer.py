"""The DAFormer decoder, its ablations, and SegFormer's, which differ only in their parts."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.core.tensors import resize
from daformer_pl.models.decoders.blocks import Classifier, ConvBlock, Layout, concatenate

Part = Callable[[int, int], nn.Module]  # from input and output channels


class PointwiseFusion(ConvBlock):
    """A 1×1 `ConvBlock` on the concatenated levels. It commutes with resizing, so each level runs at its own size."""

    def fuse(self, levels: list[Tensor]) -> Tensor:
        weights = self.conv.weight.chunk(len(levels), dim=1)
        finest, *coarser = (F.conv2d(maps, weight) for maps, weight in zip(levels, weights, strict=True))
        _, norm, relu = self
        return relu(norm(sum((resize(maps, finest.shape[-2:]) for maps in coarser), finest)))


class DAFormerDecoder(nn.Module):
    """Embed each level, resize to the finest, fuse, classify. `last_context` first enriches the last level alone."""

    def __init__(self, layout: Layout, fusion: Part, last_context: Part | None = None) -> None:
        super().__init__()
        self.embed = nn.ModuleList(nn.Conv2d(channels, layout.width, 1) for channels in layout.channels)
        self.last_context = last_context(layout.width, layout.width) if last_context else None
        self.fusion = fusion(len(layout.channels) * layout.width, layout.width)
        self.classifier = Classifier(layout.width, layout.classes, layout.dropout)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = [embed(maps) for embed, maps in zip(self.embed, features, strict=True)]
        if self.last_context is not None:
            levels[-1] = self.last_context(resize(levels[-1], levels[0].shape[-2:]))
        pointwise = isinstance(self.fusion, PointwiseFusion)
        return [self.classifier(self.fusion.fuse(levels) if pointwise else self.fusion(concatenate(levels)))]  # type: ignore[operator]
