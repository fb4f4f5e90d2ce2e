"""The DAFormer decoder, its ablations, and SegFormer's, which differ only in their parts."""

from collections.abc import Callable

from torch import Tensor, nn

from daformer_pl.core.tensors import resize
from daformer_pl.models.decoders.blocks import ASPP, Classifier, ConvBlock, Embedding, Layout, concatenate

Part = Callable[[int, int], nn.Module]  # from input and output channels


class LevelASPP(ASPP):
    """On the concatenated levels, of which its 1×1 branch takes each at its own size."""

    def on_levels(self, levels: list[Tensor]) -> Tensor:
        pointwise, *dilated = self.branches
        assert isinstance(pointwise, ConvBlock)
        maps = concatenate(levels)
        return self.fuse(concatenate([pointwise.on_levels(levels), *(branch(maps) for branch in dilated)]))


class DAFormerDecoder(Embedding):
    """Embed each level, resize to the finest, fuse, classify. `last_context` first enriches the last level alone."""

    def __init__(self, layout: Layout, fusion: Part, last_context: Part | None = None) -> None:
        super().__init__()
        self.embed = nn.ModuleList(nn.Conv2d(channels, layout.width, 1) for channels in layout.channels)
        self.last_context = last_context(layout.width, layout.width) if last_context else None
        self.fusion = fusion(len(layout.channels) * layout.width, layout.width)
        self.classifier = Classifier(layout.width, layout.classes, layout.dropout)

    def embedding(self, features: list[Tensor]) -> Tensor:
        levels = [embed(maps) for embed, maps in zip(self.embed, features, strict=True)]
        if self.last_context is not None:
            levels[-1] = self.last_context(resize(levels[-1], levels[0].shape[-2:]))
        if isinstance(self.fusion, ConvBlock | LevelASPP):
            return self.fusion.on_levels(levels)
        return self.fusion(concatenate(levels))
