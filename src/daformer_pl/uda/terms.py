"""Loss terms. Each maps one student pass to a scalar, its weight included."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from daformer_pl.batch import Prediction
from daformer_pl.labels import IGNORE
from daformer_pl.tensors import resize
from daformer_pl.uda.mixing import LABEL_VALUES
from daformer_pl.uda.ranks import mean_over_ranks
from daformer_pl.uda.teacher import Frozen


class View(NamedTuple):
    """What the student sees in one pass, and what it should answer."""

    images: Tensor
    labels: Tensor
    weights: Tensor | None = None


Term = Callable[[Prediction, View], Tensor]


def _heads(prediction: Prediction, view: View) -> Iterator[tuple[float, Tensor, Tensor, Tensor | float]]:
    """Each head's weight, and its logits, labels and pixel weights at full size."""
    for logits, weight, (rows, columns) in prediction.heads:
        labels = view.labels[:, rows, columns]
        weights = 1.0 if view.weights is None else view.weights[:, rows, columns]
        yield weight, resize(logits.contiguous(), labels.shape[-2:]), labels, weights


def cross_entropy(prediction: Prediction, view: View, weight: float = 1.0) -> Tensor:
    """Averaged over all pixels, the ignored ones counting as zero."""
    total = view.images.new_zeros(())
    for head_weight, logits, labels, weights in _heads(prediction, view):
        losses = F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
        total = total + weight * head_weight * (losses * weights).mean()
    return total


def dice(prediction: Prediction, view: View, weight: float) -> Tensor:
    """One minus the soft Dice score of the weighted pixels, averaged over the classes in the batch's labels."""
    total = view.images.new_zeros(())
    for head_weight, logits, labels, weights in _heads(prediction, view):
        counted = ((labels != IGNORE) * weights)[:, None]
        truth = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)[:, None, None]
        guess = logits.softmax(1) * counted
        both, guessed, true = (each.sum((0, 2, 3)) for each in (guess * truth, guess, counted * truth))
        losses = (1 - (2 * both + 1) / (guessed + true + 1)) * (true > 0)
        total = total + weight * head_weight * losses.sum() / (true > 0).sum().clamp(min=1)
    return total


def dominated_cells(labels: Tensor, size: Sequence[int], classes: Tensor, ratio: float) -> Tensor:
    """B×h×w flags for the cells of a grid of `size` in which one of `classes` covers at least `ratio` of the pixels."""
    rows, columns = (
        torch.arange(pixels, device=labels.device) * cells // pixels
        for pixels, cells in zip(labels.shape[-2:], size, strict=True)
    )
    slots = ((rows[:, None] * size[1] + columns) * LABEL_VALUES + labels).flatten(1)
    counts = torch.zeros(len(labels), size[0] * size[1] * LABEL_VALUES, device=labels.device)
    counts = counts.scatter_add_(1, slots, counts.new_ones(()).expand_as(slots)).view(-1, *size, LABEL_VALUES)
    return counts[..., classes].amax(-1) >= ratio * counts.sum(-1)


@torch.no_grad()
def _reference_features(reference: Frozen, images: Tensor) -> Tensor:
    return reference.network(images)[-1].float()


class FeatureDistanceTerm:
    """λ_FD × the mean L2 distance from the frozen encoder's features, over thing cells, or all if `things` is None."""

    def __init__(
        self, reference: Frozen, weight: float, things: Sequence[int] | None, ratio: float, pool_ranks: bool
    ) -> None:
        self.reference, self.weight, self.ratio, self.pool_ranks = reference, weight, ratio, pool_ranks
        self.things = None if things is None else torch.tensor(things)
        self.cells: Tensor | None = None  # of the latest batch, for pictures

    def __call__(self, prediction: Prediction, view: View) -> Tensor:
        features, images = prediction.features, prediction.encoder_input
        if self.things is None:
            return self.weight * self._distances(features, images).mean()
        self.things = self.things.to(features.device)
        self.cells = cells = dominated_cells(view.labels, features.shape[-2:], self.things, self.ratio)
        count = cells.sum().float()
        count = mean_over_ranks(count) if self.pool_ranks else count
        if cells.is_cpu:  # where it costs no wait to see which crops need the frozen pass
            needed = cells.any(dim=(1, 2))
            if not needed.any():
                return count.new_zeros(())
            features, images, cells = features[needed], images[needed], cells[needed]
        return self.weight * (self._distances(features, images) * cells).sum() / torch.where(count > 0, count, 1)

    def _distances(self, features: Tensor, images: Tensor) -> Tensor:
        difference = features.float() - _reference_features(self.reference, images)
        return torch.linalg.vector_norm(difference, dim=1)  # its gradient at 0 is 0


def distillation(prediction: Prediction, view: View, reference: Frozen, weight: float) -> Tensor:
    """The cosine distance from the frozen encoder's features, over all cells."""
    expected = _reference_features(reference, prediction.encoder_input)
    similarity = F.cosine_similarity(prediction.features.float(), expected, dim=1)
    return weight * (1 - similarity).mean()
