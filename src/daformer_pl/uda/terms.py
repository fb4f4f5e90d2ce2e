"""Loss terms. Each maps one student pass to named scalars, their weights included."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from daformer_pl.core.batch import Prediction
from daformer_pl.core.collectives import mean_over_ranks
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.tensors import recomputed, resize
from daformer_pl.uda.mixing import LABEL_VALUES
from daformer_pl.uda.strips import enlarged, strips
from daformer_pl.uda.teacher import Frozen


class View(NamedTuple):
    """What the student sees in one pass, and what it should answer."""

    images: Tensor
    labels: Tensor
    weights: Tensor | None = None


Losses = dict[str, Tensor]
Term = Callable[[Prediction, View], Losses]


def summed_by_name(results: Sequence[Losses], pass_name: str) -> Losses:
    """What the terms of one pass returned, which may be a plugin's."""
    entries = [entry for each in results for entry in each.items()] if all(isinstance(r, dict) for r in results) else []
    if not entries or not all(isinstance(value, Tensor) and value.ndim == 0 for _, value in entries):
        raise UserError(f"The terms of the pass {pass_name!r} must return scalars by name, as in {{'mine': x.mean()}}.")
    losses: Losses = {}
    for name, value in entries:
        losses[name] = losses[name] + value if name in losses else value
    return losses


def _sums(logits: Tensor, labels: Tensor, weights: Tensor | None, rows: slice, with_dice: bool) -> tuple[Tensor, ...]:
    """Over `rows`: the cross-entropy and, per class, the weight of the hits, of the guesses and of the truth."""
    log_probabilities = enlarged(logits, labels.shape[-2:], rows).log_softmax(1)
    labels, weight = labels[:, rows], 1.0 if weights is None else weights[:, rows]
    entropy = (F.nll_loss(log_probabilities, labels, ignore_index=IGNORE, reduction="none") * weight).sum()
    if not with_dice:
        return (entropy,)
    counted = ((labels != IGNORE) * weight)[:, None]
    truth = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)[:, None, None]
    guess = log_probabilities.exp() * counted
    return entropy, *(each.sum((0, 2, 3)) for each in (guess * truth, guess, counted * truth))


def _dice(sums: Sequence[Tensor], classes: Tensor | None) -> Tensor:
    both, guessed, true = sums
    losses = (1 - (2 * both + 1) / (guessed + true + 1)) * (true > 0)
    losses = losses if classes is None else losses * classes
    return losses.sum() / (true > 0).sum().clamp(min=1)


def pixel_losses(
    prediction: Prediction, view: View, with_dice: bool = False, dice_classes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The cross-entropy and, if wanted, the Dice loss, which share their work at the labels' size.

    The former is averaged over all pixels, the ignored ones counting as zero. The latter is one minus the soft Dice
    score of the weighted pixels, averaged over the classes in the batch's labels.
    """
    entropy = dice = view.images.new_zeros(())
    for logits, head_weight, box in prediction.heads:
        labels, weights = view.labels[:, *box], None if view.weights is None else view.weights[:, *box]
        parts = [
            partial(_sums, labels=labels, weights=weights, rows=rows, with_dice=with_dice)
            for rows in strips(logits, labels.shape[-2:])
        ]
        sums = [part(logits) if len(parts) == 1 else recomputed(part, logits) for part in parts]
        total, *per_class = (reduce(torch.add, kind) for kind in zip(*sums, strict=True))
        entropy = entropy + head_weight * total / labels.numel()
        dice = dice + head_weight * _dice(per_class, dice_classes) if with_dice else dice
    return entropy, dice


@dataclass(frozen=True)
class Supervision:
    """The cross-entropy with the view's labels, and a Dice loss of weight `dice`.

    over_labelled: the former is a mean over the labelled pixels, where otherwise the ignored ones count as zero.
    dice_classes: flags of the classes that have a Dice loss, if not all do.
    """

    name: str
    weight: float = 1.0
    dice: float = 0.0
    over_labelled: bool = False
    dice_classes: Tensor | None = None

    def __call__(self, prediction: Prediction, view: View) -> Losses:
        entropy, dice = pixel_losses(prediction, view, bool(self.dice), self.dice_classes)
        if self.over_labelled:
            entropy = entropy * view.labels.numel() / (view.labels != IGNORE).sum().clamp(min=1)
        return {self.name: self.weight * entropy} | ({f"{self.name}_dice": self.dice * dice} if self.dice else {})


def mean_where(values: Tensor, counted: Tensor) -> Tensor:
    """0 if none is counted."""
    return (values * counted).sum() / counted.sum().clamp(min=1)


def distance_from_uniform(logits: Tensor, counted: Tensor) -> Tensor:
    """MRKLD (Zou et al., ICCV 2019): −log p, averaged over the classes and over the B×H×W pixels that are counted."""
    return mean_where(-resize(logits, counted.shape[-2:]).log_softmax(1).mean(1), counted)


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

    def __call__(self, prediction: Prediction, view: View) -> Losses:
        return {"feature_distance": self._loss(prediction, view)}

    def _loss(self, prediction: Prediction, view: View) -> Tensor:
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


@dataclass(frozen=True)
class DistillationTerm:
    """The cosine distance from the frozen encoder's features, over all cells."""

    name: str
    reference: Frozen
    weight: float

    def __call__(self, prediction: Prediction, view: View) -> Losses:
        expected = _reference_features(self.reference, prediction.encoder_input)
        similarity = F.cosine_similarity(prediction.features.float(), expected, dim=1)
        return {self.name: self.weight * (1 - similarity).mean()}
