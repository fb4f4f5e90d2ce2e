"""Pseudo-label policies. Each may adjust the teacher's logits, and decides the pixels' weights.

Running statistics are pooled over the ranks, so that one checkpoint resumes all of them exactly.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.tensors import resize
from daformer_pl.uda.ranks import mean_over_ranks

MEMORY = 0.99


class Policy(nn.Module):
    """The paper's: every pixel weighs q, the batch's share of confident pixels."""

    def __init__(self, classes: int, channels: int, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def adjust(self, logits: Tensor, features: Tensor) -> Tensor:
        return logits

    def weigh(self, labels: Tensor, confidence: Tensor, trusted: Tensor, share: Tensor) -> Tensor:
        return share


class Confident(Policy):
    """Doubtful pixels are left out, and the others weigh 1."""

    def weigh(self, labels: Tensor, confidence: Tensor, trusted: Tensor, share: Tensor) -> Tensor:
        return (confidence >= self.threshold).float()


class ClassBalanced(Policy):
    """CBST's selection (Zou et al., 2018), online: each class keeps its own most confident half."""

    BINS = 128
    histogram: Tensor

    def __init__(self, classes: int, channels: int, threshold: float) -> None:
        super().__init__(classes, channels, threshold)
        self.register_buffer("histogram", torch.zeros(classes, self.BINS))

    def weigh(self, labels: Tensor, confidence: Tensor, trusted: Tensor, share: Tensor) -> Tensor:
        cells = labels * self.BINS + (confidence * self.BINS).long().clamp_(0, self.BINS - 1)
        counts = torch.zeros_like(self.histogram).view(-1).index_add_(0, cells.flatten(), trusted.flatten().float())
        self.histogram.mul_(MEMORY).add_(mean_over_ranks(counts).view_as(self.histogram))
        upper_half = self.histogram.cumsum(1) > self.histogram.sum(1, keepdim=True) / 2
        return (upper_half.flatten()[cells] | (confidence >= self.threshold)).float()


class Prototypes(Policy):
    """ProDA's denoising (Zhang et al., 2021): probabilities are reweighted by nearness to each class's mean feature."""

    TEMPERATURE = 0.1  # of cosine similarity, since encoders differ widely in the scale of their features
    sums: Tensor

    def __init__(self, classes: int, channels: int, threshold: float) -> None:
        super().__init__(classes, channels, threshold)
        self.register_buffer("sums", torch.zeros(classes, channels))

    def adjust(self, logits: Tensor, features: Tensor) -> Tensor:
        directions = F.normalize(features.float(), dim=1)
        members = F.adaptive_avg_pool2d(logits.softmax(1), (features.shape[2], features.shape[3]))
        self.sums.mul_(MEMORY).add_(mean_over_ranks(torch.einsum("bkhw,bchw->kc", members, directions).float()))
        nearness = torch.einsum("kc,bchw->bkhw", F.normalize(self.sums, dim=1), directions).float()
        return logits + resize(nearness, logits.shape[-2:]) / self.TEMPERATURE


POLICIES = {"paper": Policy, "confident": Confident, "class_balanced": ClassBalanced, "prototypes": Prototypes}
