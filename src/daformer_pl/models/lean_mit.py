"""timm's MiT attention and MLP, with the same parameters and results, computed faster or in less memory."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from timm.models.pvt_v2 import Attention, MlpWithDepthwiseConv
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def _recomputed(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Keeps only the inputs for the backward pass."""
    return checkpoint(function, *tensors, use_reentrant=False, preserve_rng_state=False)


def _plain_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return (query @ (key * key.shape[-1] ** -0.5).transpose(-2, -1)).softmax(-1) @ value


def _as_maps(tokens: Tensor, size: list[int]) -> Tensor:
    return tokens.unflatten(1, size).permute(0, 3, 1, 2)


def _as_tokens(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class LeanAttention(Attention):
    def forward(self, x: Tensor, feat_size: list[int]) -> Tensor:
        context = x if self.sr is None else self.norm(_as_tokens(self.sr(_as_maps(x, feat_size))))
        query = self.q(x).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
        key, value = self.kv(context).unflatten(-1, (2, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        if query.is_cpu and query.dtype == torch.bfloat16:  # where the fused kernel takes over twice as long
            attended = _recomputed(_plain_attention, query, key, value)
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        return self.proj(attended.transpose(1, 2).flatten(2))


class LeanMlp(MlpWithDepthwiseConv):
    def forward(self, x: Tensor, feat_size: list[int]) -> Tensor:
        def mlp(tokens: Tensor) -> Tensor:
            return self.fc2(self.act(_as_tokens(self.dwconv(_as_maps(self.fc1(tokens), feat_size)))))

        return _recomputed(mlp, x) if x.requires_grad else mlp(x)


class LeanLinear(nn.Linear):
    """In fp32 on a CPU, oneDNN's 1×1 convolution is up to twice as fast as the same matrix product."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting():
            return super().forward(input)
        maps = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        return _as_tokens(F.conv2d(maps, self.weight[..., None, None], self.bias)).reshape(*input.shape[:-1], -1)


def make_lean(model: nn.Module) -> None:
    leaner = {Attention: LeanAttention, MlpWithDepthwiseConv: LeanMlp, nn.Linear: LeanLinear}
    for module in model.modules():
        module.__class__ = leaner.get(type(module), type(module))
