"""The teacher's labels for the target crops, and how much each pixel counts."""

from typing import NamedTuple

import torch
from pydantic import NonNegativeInt, field_validator
from torch import Tensor, nn

from daformer_pl.core.batch import PADDING, TRUSTED, Crops
from daformer_pl.core.collectives import mean_over_ranks
from daformer_pl.core.network import Network
from daformer_pl.core.options import Options, Share
from daformer_pl.uda.policies import POLICIES
from daformer_pl.uda.strips import Probabilities
from daformer_pl.uda.teacher import Teacher


class SelfTraining(Options):
    """
    momentum: the teacher's α.
    threshold: τ, the confidence that counts toward q.
    ignored_rows: rows at the top and the bottom of a crop whose pseudo-labels get no weight (Crop PL).
    flip: the teacher averages over a mirrored view.
    trained: the student begins trained: see `Teacher`.
    policy: see `policies.py`.
    """

    momentum: Share = 0.999
    threshold: Share = 0.968
    ignored_rows: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    flip: bool = False
    trained: bool = False
    policy: str = "paper"

    @field_validator("policy")
    @classmethod
    def _known(cls, name: str) -> str:
        POLICIES.named(name)
        return name


class PseudoLabels(NamedTuple):
    labels: Tensor
    weights: Tensor
    confidence: Tensor
    confident_share: Tensor  # q


class PseudoLabeller(nn.Module):
    def __init__(self, student: Network, options: SelfTraining, classes: int, pool_ranks: bool) -> None:
        super().__init__()
        self.options = options
        self.pool_ranks = pool_ranks
        self.teacher = Teacher(student, options.momentum, options.trained)
        self.policy = POLICIES[options.policy](classes, student.feature_channels, options.threshold)

    @torch.no_grad()
    def forward(self, target: Crops) -> PseudoLabels:
        network = self.teacher.network
        logits, features = network.infer(target.images)
        if self.options.flip:
            logits = (logits + network(target.images.flip(-1)).flip(-1)) / 2
        logits = self.policy.adjust(logits, features)
        probabilities = Probabilities(logits, target.images.shape[-2:])
        best = [strip.max(1) for _, strip in probabilities]
        confidence, labels = (torch.cat(parts, dim=1) for parts in zip(*best, strict=True))

        real = target.regions != PADDING
        share = ((confidence >= self.options.threshold) & real).sum() / real.sum().clamp(min=1)
        share = mean_over_ranks(share) if self.pool_ranks else share
        trusted = target.regions == TRUSTED
        top, bottom = self.options.ignored_rows
        trusted[:, :top] = False
        trusted[:, max(trusted.shape[1] - bottom, 0) :] = False
        labels = self.policy.relabel(labels, probabilities, trusted)
        return PseudoLabels(labels, self.policy.weigh(labels, confidence, trusted, share) * trusted, confidence, share)
