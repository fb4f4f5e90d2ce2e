"""A narrow feature pyramid for small machines, of nothing but layers that runtimes have in 8 bits."""

from torch import Tensor, nn

from daformer_pl.core.tensors import resize
from daformer_pl.models.decoders.blocks import Classifier, ConvBlock, Embedding, Layout


class LightDecoder(Embedding):
    """From the coarsest level down: enlarge, add the next level, and mix by a 3×3 convolution."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.embed = nn.ModuleList(ConvBlock(channels, layout.width) for channels in layout.channels)
        self.mix = nn.ModuleList(ConvBlock(layout.width, layout.width, 3) for _ in layout.channels[1:])
        self.classifier = Classifier(layout.width, layout.classes, layout.dropout)

    def embedding(self, features: list[Tensor]) -> Tensor:
        maps, *finer = reversed([embed(level) for embed, level in zip(self.embed, features, strict=True)])
        for mix, level in zip(self.mix, finer, strict=True):
            maps = mix(level + resize(maps, level.shape[-2:]))
        return maps
