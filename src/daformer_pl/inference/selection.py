"""Which images are most worth labelling: those that stand for many others on which the model is unsure."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from daformer_pl.core.runtime import autocast
from daformer_pl.inference.batching import Frame
from daformer_pl.inference.predictor import Predictor
from daformer_pl.models.tiling import averaged, segment

SHORTLIST = 1024  # of the most doubtful images, and as many that are drawn evenly
LEAST_DOUBT = 1e-6


class Candidate(NamedTuple):
    """`doubt` is the mean chance of error that the model gives its pixels. `looks` says what it shows."""

    name: str
    page: int | None
    doubt: float
    looks: np.ndarray


@torch.inference_mode()
def assess(predictor: Predictor, frame: Frame) -> Candidate:
    """Its looks are the encoder's mean features: of the whole image, and of the parts in doubt."""
    network, how = predictor.network, predictor.preprocessing
    device = network.mean.device
    sums = torch.zeros(2, network.feature_channels, device=device)

    def watched(images: Tensor) -> Tensor:
        logits, features = network.infer(images)
        doubt = F.interpolate(1 - logits.softmax(1).amax(1, keepdim=True), features.shape[-2:], mode="bilinear")
        sums.add_(torch.stack([each.sum((0, 2, 3)) for each in (features.float(), features.float() * doubt)]))
        return logits

    images = torch.tensor(how.fit(frame.pixels)[None], device=device)
    with autocast(predictor.precision, device.type):
        views = averaged(watched, predictor.flip, predictor.scales)
        result = segment(views, images, frame.pixels.shape[:2], how.tile, how.overlap, True, network.grid)
    assert result.confidence is not None
    doubts = 1 - result.confidence[0].cpu().numpy()
    doubt = float(doubts.mean() if frame.real is None else doubts.mean(where=frame.real))
    return Candidate(frame.name, frame.page, max(doubt, LEAST_DOUBT), F.normalize(sums).flatten().cpu().numpy())


def shortlist(candidates: Iterable[Candidate], size: int = SHORTLIST) -> list[Candidate]:
    """In their order, and in memory that does not grow with their number.

    The even draw keeps the variety where the most doubtful ones are all alike, as the frames of one scene are.
    """
    rng = np.random.default_rng(0)
    heaps: tuple[list[tuple[float, int, Candidate]], ...] = [], []
    for index, candidate in enumerate(candidates):
        for heap, key in zip(heaps, (candidate.doubt, rng.random()), strict=True):
            (heapq.heappush if len(heap) < size else heapq.heappushpop)(heap, (key, index, candidate))
    kept = {index: candidate for heap in heaps for _, index, candidate in heap}
    return [kept[index] for index in sorted(kept)]


def choose(candidates: list[Candidate], count: int) -> list[Candidate]:
    """Greedy facility location: each choice is doubtful itself, and resembles the most doubt not yet covered."""
    looks = torch.from_numpy(np.stack([each.looks for each in candidates])).double()
    doubts = torch.tensor([each.doubt for each in candidates])
    distances = torch.cdist(looks, looks).square()
    likeness = (-2 * distances / distances.mean().clamp(min=1e-12)).exp().float()
    covered = torch.zeros(len(candidates))
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = doubts * ((likeness - covered).relu_() @ doubts)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = torch.maximum(covered, likeness[chosen[-1]])
    return [candidates[index] for index in chosen]
