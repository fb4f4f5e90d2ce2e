"""ProDA's decoder, which its paper calls DeepLabV2."""

import math

from timm.layers import SEModule
from torch import Tensor, nn

from daformer_pl.models.decoders.blocks import Classifier, Embedding, Layout, concatenate, start_small
from daformer_pl.models.decoders.deeplab import ALL_DILATIONS
from daformer_pl.models.norm import PooledBatchNorm


def _grouped(channels: int, width: int, kernel: int, dilation: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(channels, width, kernel, padding=dilation * (kernel // 2), dilation=dilation)
    return [start_small(conv), nn.GroupNorm(math.gcd(width, max(1, width // 8)), width)]


class ProDADecoder(Embedding):
    """Atrous branches, squeezed and excited, then fused. `normed` puts a BatchNorm before them."""

    def __init__(self, layout: Layout, normed: bool = False) -> None:
        super().__init__()
        channels, width = layout.channels[-1], layout.width
        self.norm = PooledBatchNorm(channels) if normed else nn.Identity()
        self.branches = nn.ModuleList(
            nn.Sequential(*_grouped(channels, width, kernel, dilation), nn.ReLU(inplace=True))
            for kernel, dilation in ((1, 1), *((3, each) for each in ALL_DILATIONS))
        )
        joined = len(self.branches) * width
        self.excite = SEModule(joined, rd_channels=max(1, joined // 16))
        self.fuse = nn.Sequential(*_grouped(joined, width, 3), nn.Dropout2d(layout.dropout))
        self.classifier = Classifier(width, layout.classes, dropout=0)
        self.classifier.bias = None

    def embedding(self, features: list[Tensor]) -> Tensor:
        maps = self.norm(features[-1])
        return self.fuse(self.excite(concatenate([branch(maps) for branch in self.branches])))
