"""Dilated depthwise convolution for the CPU.

PyTorch's own is some twenty times slower there than an undilated one, and in bf16 with channels-last input its weight
gradients are wrong. A convolution at dilation d is exactly an undilated one on each of d² interleaved sub-grids.
"""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight


class SubGrids:
    """Moves the pixels of one C×H×W map to a batch of d² small maps, and back."""

    def __init__(self, height: int, width: int, dilation: int) -> None:
        self.grid_size = rows, columns = -(-height // dilation), -(-width // dilation)
        pixels = torch.arange(height * width).view(height, width)
        pixels = F.pad(pixels, (0, columns * dilation - width, 0, rows * dilation - height), value=-1)
        pixels = pixels.view(rows, dilation, columns, dilation).permute(1, 3, 0, 2).flatten()
        self.padding = (pixels < 0).nonzero().flatten()
        self.sources = pixels.clamp(min=0)
        self.places = pixels.argsort()[len(self.padding) :]

    def split(self, image: Tensor) -> Tensor:
        pixels = _pixel_rows(image).index_select(0, self.sources).index_fill_(0, self.padding, 0)
        return pixels.view(-1, *self.grid_size, len(image)).permute(0, 3, 1, 2)

    def join(self, grids: Tensor, into: Tensor) -> None:
        """`into` must be channels-last."""
        torch.index_select(_pixel_rows(grids), 0, self.places, out=_pixel_rows(into))


def _pixel_rows(maps: Tensor) -> Tensor:
    return maps.movedim(-3, -1).flatten(0, -2)


_sub_grids = lru_cache(maxsize=16)(SubGrids)


class _OnSubGrids(torch.autograd.Function):
    """Saves only the input, which parallel branches share, and rearranges one image at a time."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.grids = grids = _sub_grids(*maps.shape[2:], dilation)
        ctx.save_for_backward(maps, weight)
        result = torch.empty_like(maps, memory_format=torch.channels_last)
        for image, into in zip(maps, result, strict=True):
            grids.join(F.conv2d(grids.split(image), weight, bias, padding=1, groups=len(weight)), into)
        return result

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        for_maps, for_weight = torch.empty_like(maps, memory_format=torch.channels_last), torch.zeros(weight.shape)
        # Emulated bf16 rounds after each small map.
        emulated = maps.dtype == torch.bfloat16 and not torch.cpu._is_avx512_bf16_supported()
        summed_as = torch.float32 if emulated else maps.dtype
        for image, gradient, into in zip(maps, map(ctx.grids.split, gradients), for_maps, strict=True):
            ctx.grids.join(F.conv2d(gradient, weight.flip(2, 3), padding=1, groups=len(weight)), into)
            grids, gradient = ctx.grids.split(image).to(summed_as), gradient.to(summed_as)
            for_weight = for_weight + conv2d_weight(grids, weight.shape, gradient, padding=1, groups=len(weight))
        for_bias = gradients.sum((0, 2, 3), dtype=for_weight.dtype) if ctx.needs_input_grad[2] else None
        return for_maps, for_weight, for_bias, None


class DepthwiseConv(nn.Conv2d):
    """3×3, keeping the size."""

    def __init__(self, channels: int, dilation: int, bias: bool) -> None:
        super().__init__(channels, channels, 3, padding=dilation, dilation=dilation, groups=channels, bias=bias)

    def forward(self, maps: Tensor) -> Tensor:
        if maps.device.type != "cpu" or self.dilation[0] == 1 or torch.compiler.is_exporting():
            return super().forward(maps)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else maps.dtype
        return _OnSubGrids.apply(maps.to(dtype), self.weight.to(dtype), self.bias, self.dilation[0])
