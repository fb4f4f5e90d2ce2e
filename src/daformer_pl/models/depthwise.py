"""Dilated depthwise convolution for the CPU.

PyTorch's own is some twenty times slower there than an undilated one, and in bf16 with channels-last input its weight
gradients are wrong. A convolution at dilation d is exactly an undilated one on each of d² interleaved sub-grids.
"""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SubGrids:
    """Moves the pixels of B×C×H×W maps to a batch of B·d² small maps, and back."""

    def __init__(self, batch: int, height: int, width: int, dilation: int) -> None:
        self.size = height, width
        self.grid_size = rows, columns = -(-height // dilation), -(-width // dilation)
        pixels = torch.arange(batch * height * width).view(batch, height, width)
        pixels = F.pad(pixels, (0, columns * dilation - width, 0, rows * dilation - height), value=-1)
        pixels = pixels.view(batch, rows, dilation, columns, dilation).permute(0, 2, 4, 1, 3).flatten()
        self.padding = (pixels < 0).nonzero().flatten()
        self.sources = pixels.clamp(min=0)
        self.places = pixels.argsort()[len(self.padding) :]

    def split(self, maps: Tensor) -> Tensor:
        pixels = _pixel_rows(maps).index_select(0, self.sources).index_fill_(0, self.padding, 0)
        return pixels.view(-1, *self.grid_size, maps.shape[1]).permute(0, 3, 1, 2)

    def join(self, grids: Tensor) -> Tensor:
        return _pixel_rows(grids).index_select(0, self.places).view(-1, *self.size, grids.shape[1]).permute(0, 3, 1, 2)


def _pixel_rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1])


_sub_grids = lru_cache(maxsize=16)(SubGrids)


class _OnSubGrids(torch.autograd.Function):
    """Saves only the input, which parallel branches share, and not each branch's rearranged copy."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.grids = grids = _sub_grids(maps.shape[0], *maps.shape[2:], dilation)
        ctx.save_for_backward(maps, weight)
        return grids.join(F.conv2d(grids.split(maps), weight, bias, padding=1, groups=len(weight)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        gradient = ctx.grids.split(gradient)
        settings: dict[str, Any] = {"padding": 1, "groups": len(weight)}
        return (
            ctx.grids.join(F.conv2d(gradient, weight.flip(2, 3), **settings)),
            nn.grad.conv2d_weight(ctx.grids.split(maps), weight.shape, gradient, **settings),
            gradient.sum((0, 2, 3), dtype=torch.float32) if ctx.needs_input_grad[2] else None,
            None,
        )


class DepthwiseConv(nn.Conv2d):
    """3×3, keeping the size."""

    def __init__(self, channels: int, dilation: int, bias: bool) -> None:
        super().__init__(channels, channels, 3, padding=dilation, dilation=dilation, groups=channels, bias=bias)

    def forward(self, maps: Tensor) -> Tensor:
        if maps.device.type != "cpu" or self.dilation[0] == 1 or torch.compiler.is_exporting():
            return super().forward(maps)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else maps.dtype
        return _OnSubGrids.apply(maps.to(dtype), self.weight.to(dtype), self.bias, self.dilation[0])
