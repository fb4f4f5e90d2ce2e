"""Evidence without labels of how well a model segments a sample of windows.

Self-training makes a model consistent even where it is wrong. So two of the three witnesses look at the image itself,
which no training of ours tunes a model to. Each is in points that are about as large as those of mIoU.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

WITNESSES = "steadiness", "likeness", "edges"
NEIGHBOURHOODS = 1, 3, 7, 15, 31  # cells a side
RANDOM_FEATURES, RIDGE, FOLDS = 128, 10.0, 4
EDGE_POINTS = 50  # for outlines that lie on e times the contrast
FEWEST_CELLS = 20  # of a class, in any model's predictions


class Window(NamedTuple):
    """A part of an image on a coarse grid: C×h×w values in [0, 1], and the h×w cells that have data."""

    image: Tensor
    real: Tensor


class Answer(NamedTuple):
    """A model's h×w class ids for a window: as it is, and from a mirrored, smaller view."""

    plain: Tensor
    disturbed: Tensor


def _looks(image: Tensor) -> Tensor:
    """h×w×F: the colours and the roughness around each cell."""
    grey = image.mean(0, keepdim=True)
    down, across = (grey.diff(dim=axis, prepend=grey.narrow(axis, 0, 1)).abs() for axis in (1, 2))
    planes = torch.cat([image[:8], down + across])
    maps = []
    for side in NEIGHBOURHOODS:
        rows = F.avg_pool2d(planes, (side, 1), 1, (side // 2, 0), count_include_pad=False)
        maps.append(F.avg_pool2d(rows, (1, side), 1, (0, side // 2), count_include_pad=False))
    return torch.cat(maps).permute(1, 2, 0)


def _sparse(maps: Tensor, window: Window) -> Tensor:
    return maps[::2, ::2][window.real[::2, ::2]]


class Jury:
    """Turns each model's answers into sums per window, so that any resampling of the windows can be scored."""

    def __init__(self, windows: Sequence[Window], classes: int) -> None:
        self.windows, self.classes = windows, classes
        looks = [_sparse(_looks(window.image), window) for window in windows]
        deviation, mean = torch.std_mean(torch.cat(looks), 0, correction=0)
        generator = torch.Generator().manual_seed(0)
        mixing = torch.randn(len(mean), RANDOM_FEATURES, generator=generator) / len(mean) ** 0.5
        offsets = torch.randn(RANDOM_FEATURES, generator=generator) / 2
        scaled = [(each - mean) / (deviation + 1e-5) for each in looks]
        self.features = [F.pad(torch.cat([x, (x @ mixing + offsets).relu()], 1), (0, 1), value=1.0) for x in scaled]
        self.products = torch.stack([(each.T @ each).double() for each in self.features])

    def sums(self, answers: Sequence[Answer]) -> np.ndarray:
        """Windows × 9 × classes, as `points` takes them."""
        parts = zip(self.windows, answers, self._errors(answers), strict=True)
        rows = [
            torch.cat([self._overlap(window, answer), errors, self._contrast(window, answer)])
            for window, answer, errors in parts
        ]
        return torch.stack(rows).double().numpy()

    def _counted(self, ids: Tensor, weights: Tensor | None = None) -> Tensor:
        return torch.bincount(ids, weights, self.classes).float()

    def _overlap(self, window: Window, answer: Answer) -> Tensor:
        plain, disturbed = (each[window.real] for each in answer)
        both, cells = self._counted(plain[plain == disturbed]), self._counted(plain)
        return torch.stack([cells, both, cells + self._counted(disturbed) - both])

    def _errors(self, answers: Sequence[Answer]) -> list[Tensor]:
        """Of a ridge regression from looks to classes that was fitted to other windows, with the classes' cells."""
        ids = [_sparse(answer.plain, window) for answer, window in zip(answers, self.windows, strict=True)]
        moments = torch.stack(
            [
                x.new_zeros(self.classes, x.shape[1]).index_add_(0, y, x).T
                for x, y in zip(self.features, ids, strict=True)
            ]
        ).double()
        folds, ridge = torch.arange(len(ids)) % FOLDS, RIDGE * torch.eye(self.products.shape[1])
        weights = [
            torch.linalg.solve(self.products[folds != fold].sum(0) + ridge, moments[folds != fold].sum(0)).float()
            for fold in range(FOLDS)
        ]
        return [
            torch.stack([self._counted(y), (x @ weights[fold] - F.one_hot(y, self.classes)).square().sum(0)])
            for x, y, fold in zip(self.features, ids, folds.tolist(), strict=True)
        ]

    def _contrast(self, window: Window, answer: Answer) -> Tensor:
        """The number of each class's outline cells and their contrast, and then the same for all cells."""
        smooth = F.avg_pool2d(window.image, 3, 1, 1, count_include_pad=False)
        sums = torch.zeros(4, self.classes)
        for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
            contrast = (smooth.permute(1, 2, 0)[one] - smooth.permute(1, 2, 0)[other]).norm(dim=2)
            real = window.real[one] & window.real[other]
            outline = real & (answer.plain[one] != answer.plain[other])
            for ids in (answer.plain[one][outline], answer.plain[other][outline]):
                sums[:2] += torch.stack([self._counted(ids), self._counted(ids, contrast[outline])])
            sums[2:] += torch.stack([real.sum(), contrast[real].sum()])[:, None]
        return sums


def points(totals: np.ndarray) -> np.ndarray:
    """Models × `WITNESSES`, from their sums over the windows. A class that only others find counts against a model.

    steadiness: the mIoU between the plain and the disturbed view.
    likeness: how much of the classes' variance their looks explain, in percent.
    edges: how much more contrast the outlines lie on than other places have.
    """
    cells, both, either, members, errors, outline, on_outline, everywhere, on_everywhere = totals.swapaxes(0, 1)
    found = cells.max(0) >= min(FEWEST_CELLS, cells.max())
    variance = members * (1 - members / members.sum(1, keepdims=True).clip(min=1))
    explained = (1 - errors / variance.clip(min=1e-9)).clip(min=0) * (variance > 0)
    sharpness = (on_outline / outline.clip(min=1)) / (on_everywhere / everywhere.clip(min=1)).clip(min=1e-9)
    steadiness, likeness, sharpness = (
        each[:, found].mean(1) for each in (both / either.clip(min=1), explained, sharpness)
    )
    return np.stack([100 * steadiness, 100 * likeness, EDGE_POINTS * np.log(sharpness.clip(min=0.5))], axis=1)
