"""Self-attention decoders: DANet and ISANet, without BatchNorm as in the paper."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.models.decoders.blocks import Classifier, ConvBlock, Embedding, Layout, concatenate

GROUP = 8


def _attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Every position of B×C×H×W maps attends to every other."""
    queries, keys, values = (maps.flatten(2).transpose(1, 2).unsqueeze(1) for maps in (query, key, value))
    attended = F.scaled_dot_product_attention(queries, keys, values, scale=scale)
    return attended.squeeze(1).transpose(1, 2).unflatten(2, value.shape[2:])


class Relation(nn.Module):
    def __init__(self, channels: int, key_width: int, key_layers: int, norm: bool) -> None:
        super().__init__()
        inputs = [channels] + [key_width] * (key_layers - 1)
        self.scale = key_width**-0.5
        self.query = nn.Sequential(*(ConvBlock(count, key_width, norm=norm) for count in inputs))
        self.key = nn.Sequential(*(ConvBlock(count, key_width, norm=norm) for count in inputs))
        self.value = nn.Conv2d(channels, channels, 1)
        self.output = ConvBlock(channels, channels, norm=norm)

    def forward(self, maps: Tensor) -> Tensor:
        return self.output(_attend(self.query(maps), self.key(maps), self.value(maps), self.scale))


class InterlacedAttention(nn.Module):
    """Attention among the positions 8 apart, then within each 8×8 group."""

    def __init__(self, channels: int, key_width: int, key_layers: int, norm: bool) -> None:
        super().__init__()
        self.far = Relation(channels, key_width, key_layers, norm)
        self.near = Relation(channels, key_width, key_layers, norm)

    def forward(self, maps: Tensor) -> Tensor:
        batch, channels, height, width = maps.shape
        rows, columns = (height + GROUP - 1) // GROUP, (width + GROUP - 1) // GROUP
        extra_y, extra_x = rows * GROUP - height, columns * GROUP - width
        top, left = extra_y // 2, extra_x // 2
        maps = F.pad(maps, (left, extra_x - left, top, extra_y - top))
        grid = maps.reshape(batch, channels, rows, GROUP, columns, GROUP)
        far = self.far(grid.permute(0, 3, 5, 1, 2, 4).reshape(-1, channels, rows, columns))
        grid = far.reshape(batch, GROUP, GROUP, channels, rows, columns)
        near = self.near(grid.permute(0, 4, 5, 3, 1, 2).reshape(-1, channels, GROUP, GROUP))
        grid = near.reshape(batch, rows, columns, channels, GROUP, GROUP)
        maps = grid.permute(0, 3, 1, 4, 2, 5).reshape(batch, channels, rows * GROUP, columns * GROUP)
        return F.pad(maps, (-left, left - extra_x, -top, top - extra_y))


class ISANet(Embedding):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.reduce = ConvBlock(layout.channels[-1], layout.width, 3, norm=False)
        self.attention = InterlacedAttention(layout.width, max(1, layout.width // 2), key_layers=2, norm=False)
        self.fuse = ConvBlock(2 * layout.width, layout.width, norm=False)
        self.classifier = Classifier(layout.width, layout.classes, layout.dropout)

    def embedding(self, features: list[Tensor]) -> Tensor:
        maps = self.reduce(features[-1])
        return self.fuse(concatenate([self.attention(maps), maps]))


class PositionAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, max(1, channels // 8), 1)
        self.key = nn.Conv2d(channels, max(1, channels // 8), 1)
        self.value = nn.Conv2d(channels, channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return _attend(self.query(maps), self.key(maps), self.value(maps), scale=1.0)


class ChannelAttention(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        # The similarities are sums over all positions, too large for 16 bits.
        with torch.autocast(maps.device.type, enabled=False):
            channels = maps.flatten(2).float()
            return ((-channels @ channels.transpose(1, 2)).softmax(-1) @ channels).reshape(maps.shape)


class AttentionBranch(nn.Module):
    def __init__(self, layout: Layout, attention: nn.Module) -> None:
        super().__init__()
        self.reduce = ConvBlock(layout.channels[-1], layout.width, 3, norm=False)
        self.attention = attention
        self.gain = nn.Parameter(torch.zeros(()))
        self.refine = ConvBlock(layout.width, layout.width, 3, norm=False)
        self.classifier = Classifier(layout.width, layout.classes, layout.dropout)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.reduce(maps)
        return self.refine(maps + self.gain * self.attention(maps))


class DANet(nn.Module):
    """Position and channel attention. Their sum gives the prediction, and each also has its own loss."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.position = AttentionBranch(layout, PositionAttention(layout.width))
        self.channel = AttentionBranch(layout, ChannelAttention())
        self.classifier = Classifier(layout.width, layout.classes, layout.dropout)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        position, channel = self.position(features[-1]), self.channel(features[-1])
        return [
            self.classifier(position + channel),
            self.position.classifier(position),
            self.channel.classifier(channel),
        ]
