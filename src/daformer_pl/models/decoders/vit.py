"""Decoding the single-scale features of a plain ViT."""

from collections.abc import Callable

from torch import Tensor, nn

from daformer_pl.core.tensors import resize
from daformer_pl.models.decoders.blocks import Classifier, Decoder, Embedding, Layout, concatenate
from daformer_pl.models.linear import Doubling
from daformer_pl.models.norm import ChannelNorm


def _doubling(channels: int) -> nn.Sequential:
    """Twice the size, half the channels."""
    return nn.Sequential(Doubling(channels, channels // 2), ChannelNorm(channels // 2), nn.GELU())


class VFMDecoder(Embedding):
    """VFM-UDA's (Englert et al., CVPRW 2024): the last level alone, enlarged four times."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        channels = layout.channels[-1]
        width = layout.width or channels // 4
        self.enlarge = nn.Sequential(_doubling(channels), _doubling(channels // 2))
        self.refine = nn.Sequential(nn.Conv2d(channels // 4, width, 3, padding=1), ChannelNorm(width), nn.GELU())
        self.classifier = Classifier(width, layout.classes, layout.dropout)

    def embedding(self, features: list[Tensor]) -> Tensor:
        return self.refine(self.enlarge(features[-1]))


class FineDecoder(Embedding):
    """All levels, enlarged four times, beside a shallow look at the image itself, which it takes before the levels."""

    def __init__(self, layout: Layout, norm: Callable[[int], nn.Module] = nn.BatchNorm2d) -> None:
        def normalised(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
            return nn.Sequential(conv, norm(conv.out_channels), nn.GELU())

        super().__init__()
        width = layout.width
        self.enlarge = nn.Sequential(
            normalised(Doubling(sum(layout.channels), 2 * width)),
            normalised(Doubling(2 * width, width)),
        )
        self.stem = nn.Sequential(
            normalised(nn.Conv2d(layout.bands, 16, 3, 2, 1)), normalised(nn.Conv2d(16, 32, 3, 2, 1))
        )
        self.refine = normalised(nn.Conv2d(width + 32, width, 3, padding=1))
        self.classifier = Classifier(width, layout.classes, layout.dropout)
        nn.init.normal_(self.classifier.weight, std=0.1)  # confident sooner, which short runs need

    def embedding(self, features: list[Tensor]) -> Tensor:
        images, *levels = features
        reference = levels.pop(max(len(levels) - 2, 0))  # stride 16, where the levels differ
        maps = self.enlarge(concatenate([reference, *levels]))
        edges = self.stem(resize(images, tuple(4 * side for side in maps.shape[-2:])))
        return self.refine(concatenate([maps, edges]))


class WithPyramid(Embedding):
    """Enlarges the first of equally coarse levels four times and, if the decoder `uses_second`, that one twice."""

    def __init__(self, layout: Layout, decoder: Callable[[Layout], Decoder], uses_second: bool) -> None:
        super().__init__()
        (first, second, *rest), (stride, _, *other_strides) = layout.channels, layout.strides
        self.first = nn.Sequential(_doubling(first), _doubling(first // 2))
        self.second = _doubling(second) if uses_second else nn.Identity()
        channels, strides = (first // 4, second // 2, *rest), (stride / 4, stride / 2, *other_strides)
        inner = decoder(layout._replace(channels=channels, strides=strides))
        assert isinstance(inner, Embedding)
        self.decoder = inner

    @property
    def classifier(self) -> Classifier:  # type: ignore[override]
        return self.decoder.classifier

    def embedding(self, features: list[Tensor]) -> Tensor:
        return self.decoder.embedding([self.first(features[0]), self.second(features[1]), *features[2:]])
