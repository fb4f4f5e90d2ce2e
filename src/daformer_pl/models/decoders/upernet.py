"""UperNet: pyramid pooling on the last level, then a feature pyramid."""

from torch import Tensor, nn

from daformer_pl.core.tensors import resize
from daformer_pl.models.decoders.blocks import Classifier, ConvBlock, Embedding, Layout, PooledContext, concatenate


class UperNet(Embedding):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        *finer, last = layout.channels
        width = layout.width
        self.pooled = nn.ModuleList(PooledContext(last, width, bins) for bins in (1, 2, 3, 6))
        self.context = ConvBlock(last + len(self.pooled) * width, width, 3)
        self.lateral = nn.ModuleList(ConvBlock(channels, width) for channels in finer)
        self.smooth = nn.ModuleList(ConvBlock(width, width, 3) for _ in finer)
        self.fuse = ConvBlock(len(layout.channels) * width, width, 3)
        self.classifier = Classifier(width, layout.classes, layout.dropout)

    def embedding(self, features: list[Tensor]) -> Tensor:
        above = self.context(concatenate([features[-1], *(pool(features[-1]) for pool in self.pooled)]))
        levels = [above]
        for index in reversed(range(len(self.lateral))):
            above = self.lateral[index](features[index]) + resize(above, features[index].shape[-2:])
            levels.insert(0, self.smooth[index](above))
        return self.fuse(concatenate(levels))
