"""CorDA's branches for classes and for depth, each of which attends to the other."""

from typing import Literal

from pydantic import PositiveInt
from timm.models.resnet import Bottleneck
from torch import Tensor, nn

from daformer_pl.core.options import Options
from daformer_pl.models.decoders.blocks import Classifier, start_small
from daformer_pl.models.decoders.deeplab import AtrousSum

DOMAINS = 2


class Tasks(Options):
    """
    width: of the branches. None is 256, or the width of what they read if that is less.
    initial: the first guess at the classes is the decoder's. With "branch" it is that of the classes' own branch, and
        there is no decoder.
    """

    width: PositiveInt | None = None
    initial: Literal["decoder", "branch"] = "decoder"


def _branch(channels: int, width: int) -> nn.Sequential:
    shortcut = nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width))
    return start_small(
        nn.Sequential(Bottleneck(channels, width // 4, downsample=shortcut), Bottleneck(width, width // 4))
    )


class _Gated(nn.Conv2d):
    """The gate and the values, as one convolution."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 2 * width, 3, padding=1, bias=False)
        start_small(self)

    def forward(self, maps: Tensor) -> Tensor:
        gate, values = super().forward(maps).chunk(2, dim=1)
        return gate.sigmoid() * values


class TaskAttention(nn.Module):
    """Each depth head has two outputs: one learns the source's depth, and one the target's."""

    def __init__(self, channels: int, classes: int, options: Tasks) -> None:
        super().__init__()
        width = -(-(options.width or min(256, channels)) // 4) * 4
        self.class_branch, self.depth_branch = _branch(channels, width), _branch(channels, width)
        self.initial_classes = Classifier(width, classes, dropout=0) if options.initial == "branch" else None
        self.initial_depths = start_small(nn.Conv2d(width, DOMAINS, 1))
        self.from_depth, self.from_classes = _Gated(width), _Gated(width)
        self.final_classes, self.final_depths = AtrousSum(width, classes), AtrousSum(width, DOMAINS)

    def forward(self, maps: Tensor, with_depths: bool) -> tuple[list[Tensor], list[Tensor]]:
        """The logits and the depths: the final ones, then any initial ones."""
        classes, depth = self.class_branch(maps), self.depth_branch(maps)
        logits = self.final_classes([classes + self.from_depth(depth)])
        logits += [self.initial_classes(classes)] if self.initial_classes else []
        if not with_depths:
            return logits, []
        return logits, [*self.final_depths([depth + self.from_classes(classes)]), self.initial_depths(depth)]
