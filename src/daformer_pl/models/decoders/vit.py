"""Decoding the single-scale features of a plain ViT."""

from collections.abc import Callable

from timm.layers import LayerNorm2d
from torch import Tensor, nn

from daformer_pl.models.decoders.blocks import Classifier, Decoder, Layout


def _doubling(channels: int) -> nn.Sequential:
    """Twice the size, half the channels."""
    return nn.Sequential(nn.ConvTranspose2d(channels, channels // 2, 2, 2), LayerNorm2d(channels // 2), nn.GELU())


class VFMDecoder(nn.Module):
    """VFM-UDA's (Englert et al., CVPRW 2024): the last level alone, enlarged four times."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        channels = layout.channels[-1]
        width = layout.width or channels // 4
        self.enlarge = nn.Sequential(_doubling(channels), _doubling(channels // 2))
        self.refine = nn.Sequential(nn.Conv2d(channels // 4, width, 3, padding=1), LayerNorm2d(width), nn.GELU())
        self.classifier = Classifier(width, layout.classes, layout.dropout)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [self.classifier(self.refine(self.enlarge(features[-1])))]


class WithPyramid(nn.Module):
    """Enlarges the first of equally coarse levels four times and, if the decoder `uses_second`, that one twice."""

    def __init__(self, layout: Layout, decoder: Callable[[Layout], Decoder], uses_second: bool) -> None:
        super().__init__()
        (first, second, *rest), (stride, _, *other_strides) = layout.channels, layout.strides
        self.first = nn.Sequential(_doubling(first), _doubling(first // 2))
        self.second = _doubling(second) if uses_second else nn.Identity()
        channels, strides = (first // 4, second // 2, *rest), (stride / 4, stride / 2, *other_strides)
        self.decoder = decoder(layout._replace(channels=channels, strides=strides))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return self.decoder([self.first(features[0]), self.second(features[1]), *features[2:]])
