"""Pseudo-label policies. Each may adjust the teacher's logits, and decides the pixels' weights.

Running statistics are pooled over the ranks, so that one checkpoint resumes all of them exactly.
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.core.collectives import mean_over_ranks
from daformer_pl.core.errors import UserError
from daformer_pl.core.registry import Registry
from daformer_pl.core.tensors import resize

MEMORY = 0.99

Strips = Iterable[tuple[slice, Tensor]]  # see `strips.Probabilities`


POLICIES = Registry[type["Policy"]]("policy")
register_policy = POLICIES.register


@register_policy("paper")
class Policy(nn.Module):
    """The paper's: every pixel weighs q, the batch's share of confident pixels."""

    def __init__(self, classes: int, channels: int, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def expect(self, source_shares: Sequence[float] | None) -> None:
        """Told before training: each class's share of the labelled pixels, if the data module knows them."""

    def adjust(self, logits: Tensor, features: Tensor) -> Tensor:
        return logits

    def relabel(self, labels: Tensor, probabilities: Strips, trusted: Tensor) -> Tensor:
        return labels

    def weigh(self, labels: Tensor, confidence: Tensor, trusted: Tensor, share: Tensor) -> Tensor:
        return share


@register_policy("confident")
class Confident(Policy):
    """Doubtful pixels are left out, and the others weigh 1."""

    def weigh(self, labels: Tensor, confidence: Tensor, trusted: Tensor, share: Tensor) -> Tensor:
        return (confidence >= self.threshold).float()


@register_policy("class_balanced")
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


@register_policy("prototypes")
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


@register_policy("aligned")
class Aligned(Policy):
    """A rare class that the teacher expects too often is held down, by (its source share / its expected share)².

    This is ReMixMatch's distribution alignment (Berthelot et al., 2020), limited because domains really differ in their
    shares, and self-training compounds any push. No class is raised, which would invent one that the target lacks.
    Large classes are left alone, and so is one of which the teacher is certain more often than the source has it.
    q and the confidence stay the teacher's.
    """

    RARE = 0.5  # of an even share
    LEAST = 0.25  # so a pixel keeps a class of probability above 0.8, from which a truly commoner class can grow
    CERTAIN = 0.968  # not the run's τ, which would switch the policy off when it is low
    NEGLIGIBLE = 1e-4  # a share of certain pixels
    expected: Tensor
    certain: Tensor
    source_shares: Tensor

    def __init__(self, classes: int, channels: int, threshold: float) -> None:
        super().__init__(classes, channels, threshold)
        self.register_buffer("expected", torch.full((classes,), 1 / classes))
        self.register_buffer("certain", torch.zeros(classes))
        self.register_buffer("source_shares", torch.zeros(classes), persistent=False)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: object) -> None:
        state_dict.setdefault(f"{prefix}certain", torch.zeros_like(self.certain))  # not in release 0.2.0's checkpoints
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def expect(self, source_shares: Sequence[float] | None) -> None:
        if source_shares is None:
            raise UserError(
                "The policy 'aligned' needs each class's share of the labelled pixels. Use a DomainDataModule, or give "
                "`source_shares` to a DatasetsDataModule."
            )
        self.source_shares.copy_(torch.tensor(source_shares))

    def relabel(self, labels: Tensor, probabilities: Strips, trusted: Tensor) -> Tensor:
        totals = self.expected.new_zeros(2, len(self.expected))
        for rows, strip in probabilities:
            counted = strip * trusted[:, None, rows]
            totals += torch.stack([counted.sum((0, 2, 3)), (counted >= self.CERTAIN).sum((0, 2, 3))])
        totals = mean_over_ranks(totals)
        expected, certain = totals / totals[0].sum().clamp(min=1)
        self.expected.lerp_(expected, 1 - MEMORY)
        self.certain.lerp_(certain, 1 - MEMORY)
        ratios = self.source_shares / self.expected.clamp(min=1e-12)
        commoner = self.certain > self.source_shares.clamp(min=self.NEGLIGIBLE)
        held = (self.source_shares < self.RARE / len(ratios)) & ~commoner
        factors = torch.where(held, ratios.square().clamp(self.LEAST, 1), 1)
        return torch.cat([(strip * factors[:, None, None]).max(1).indices for _, strip in probabilities], dim=1)
