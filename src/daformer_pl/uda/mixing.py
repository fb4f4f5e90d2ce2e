"""Which pixels ClassMix pastes, and which MIC hides."""

import torch
import torch.nn.functional as F
from torch import Tensor

LABEL_VALUES = 256


def choose_classes(labels: Tensor) -> Tensor:
    """B×256 flags: a random half, rounded up, of each image's distinct label values, "ignored" being one of them."""
    present = torch.zeros(len(labels), LABEL_VALUES, dtype=torch.bool, device=labels.device)
    present.scatter_(1, labels.flatten(1), True)
    ranks = (torch.rand(present.shape, device=labels.device) + 2 * ~present).argsort(1).argsort(1)
    return ranks < (present.sum(1, keepdim=True) + 1) // 2


def class_mask(labels: Tensor) -> Tensor:
    return choose_classes(labels).gather(1, labels.flatten(1)).view_as(labels)


def block_mask(images: Tensor, block: int, ratio: float) -> Tensor:
    """B×1×H×W flags, set in each block of about `block` pixels a side with probability `ratio`."""
    blocks = [max(1, round(side / block)) for side in images.shape[-2:]]
    return F.interpolate(torch.rand(len(images), 1, *blocks, device=images.device), images.shape[-2:]) <= ratio
