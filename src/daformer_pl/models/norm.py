"""Normalisation that works on any batch size, and in any precision."""

import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn


class PooledBatchNorm(nn.BatchNorm2d):
    """For globally pooled features, where a batch of one has no statistics: it then uses the running ones."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training and maps[:, 0].numel() == 1:
            return F.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(maps)


class ChannelNorm(LayerNorm2d):
    """In fp32: on a CPU, bf16 sums the gradients of the weights in bf16, which loses most of a large map's."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())
