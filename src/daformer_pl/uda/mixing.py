"""Which pixels are pasted, and which MIC hides."""

import torch
import torch.nn.functional as F
from torch import Tensor

LABEL_VALUES = 256
BOX_SIDES = 0.4, 0.8  # of the crop's


def choose_classes(labels: Tensor) -> Tensor:
    """B×256 flags: a random half, rounded up, of each image's distinct label values, "ignored" being one of them."""
    present = torch.zeros(len(labels), LABEL_VALUES, dtype=torch.bool, device=labels.device)
    present.scatter_(1, labels.flatten(1), True)
    ranks = (torch.rand(present.shape, device=labels.device) + 2 * ~present).argsort(1).argsort(1)
    return ranks < (present.sum(1, keepdim=True) + 1) // 2


def class_mask(labels: Tensor) -> Tensor:
    return choose_classes(labels).gather(1, labels.flatten(1)).view_as(labels)


def box_mask(labels: Tensor) -> Tensor:
    """B×H×W flags of one box in each crop. Its outline, unlike that of a pasted thin class, gives no label away."""
    inside = []
    for side in labels.shape[1:]:
        share, place = torch.rand(2, len(labels), 1, device=labels.device)
        length = BOX_SIDES[0] + share * (BOX_SIDES[1] - BOX_SIDES[0])
        offsets = (torch.arange(side, device=labels.device) + 0.5) / side - place * (1 - length)
        inside.append((offsets >= 0) & (offsets < length))
    return inside[0][:, :, None] & inside[1][:, None]


def from_neighbour(pasted: Tensor, batch: Tensor) -> Tensor:
    """Each crop, with the `pasted` pixels of the one before it."""
    return torch.where(pasted, batch.roll(1, 0), batch)


def block_mask(images: Tensor, block: int, ratio: float) -> Tensor:
    """B×1×H×W flags, set in each block of about `block` pixels a side with probability `ratio`."""
    blocks = [max(1, round(side / block)) for side in images.shape[-2:]]
    return F.interpolate(torch.rand(len(images), 1, *blocks, device=images.device), images.shape[-2:]) <= ratio
