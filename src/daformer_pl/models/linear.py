"""Matrix products, by oneDNN's fastest route on a CPU. Other devices and exported graphs get PyTorch's own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def on_tuned_cpu(inputs: Tensor) -> bool:
    return inputs.is_cpu and torch.backends.mkldnn.is_available() and not torch.compiler.is_compiling()


def _autocasts_to_native_bf16() -> bool:
    return (
        torch.is_autocast_enabled("cpu")
        and torch.get_autocast_dtype("cpu") == torch.bfloat16
        and torch.cpu._is_avx512_bf16_supported()
    )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not on_tuned_cpu(inputs):
        return F.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    # In fp32, a convolution is up to twice as fast where it has AVX-512. Without, its backward pass is the slower.
    if not torch.is_autocast_enabled("cpu") and torch.backends.cpu.get_cpu_capability() == "AVX512":
        maps = F.conv2d(rows[None, :, None].permute(0, 3, 1, 2), weight[..., None, None], bias)
        result = maps.permute(0, 2, 3, 1)
    elif len(weight) >= rows.shape[1] and _autocasts_to_native_bf16():
        result = _BiasedInPassing.apply(rows.bfloat16(), weight.bfloat16(), bias)
    else:
        result = F.linear(rows, weight, bias)
    return result.reshape(*inputs.shape[:-1], -1)


class _BiasedInPassing(torch.autograd.Function):
    """`F.linear` first fills its result with the bias, which takes a tenth of its time where the result is wide."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            gradient @ weight if for_rows else None,
            gradient.T @ rows if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Doubling(nn.ConvTranspose2d):
    """2×2 at stride 2, where each pixel's four results are one matrix product."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels, width, 2, 2)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not on_tuned_cpu(input):
            return super().forward(input)
        assert self.bias is not None
        weight = self.weight.permute(0, 2, 3, 1).flatten(1).T
        quads = linear(input.permute(0, 2, 3, 1), weight, self.bias.repeat(4)).unflatten(-1, (2, 2, -1))
        return quads.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
