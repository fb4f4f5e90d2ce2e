"""Each class's mean embedding, and how near a cell lies to it."""

import torch
import torch.nn.functional as F
from torch import Tensor

FEWEST_CELLS = 10  # of a class in an image, to count toward its prototype


def class_sums(embedding: Tensor, logits: Tensor, counted: Tensor) -> Tensor:
    """B×K×(C + 1): the summed embeddings of the cells predicted as each class, and last their number."""
    with torch.autocast(embedding.device.type, enabled=False):
        members = (F.one_hot(logits.argmax(1), logits.shape[1]) * counted[..., None]).flatten(1, 2).mT.float()
        return torch.cat([members @ embedding.flatten(2).mT.float(), members.sum(2, keepdim=True)], dim=2)


def summed_means(sums: Tensor) -> Tensor:
    """K×(C + 1), from `class_sums`: the summed means of the images that show enough of a class, and their number."""
    counts = sums[..., -1:]
    return (sums / counts.clamp(min=1) * (counts >= FEWEST_CELLS)).sum(0)


def nearness(embedding: Tensor, prototypes: Tensor) -> Tensor:
    """B×K×h×w: minus the distance of each cell from each prototype."""
    with torch.autocast(embedding.device.type, enabled=False):
        cells = embedding.float().permute(0, 2, 3, 1)
        distances = torch.cdist(cells.flatten(0, 2), prototypes, compute_mode="use_mm_for_euclid_dist")
        return -distances.view(*cells.shape[:3], -1).permute(0, 3, 1, 2)
