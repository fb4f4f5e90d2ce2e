"""Rare class sampling: which image to draw, and which class its crop should show."""

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from daformer_pl.core.options import Options, Share, Weight


class RareClassSampling(Options):
    """The defaults suit any data; `PAPER_SAMPLING` is the paper's.

    temperature: T in softmax((1 − f) / T), where f are the classes' pixel shares. Infinity is uniform over classes.
    min_pixels: an image counts for a class if it has more pixels of it. None picks, for each class, half of what its
        typical image has, at most 3,000. So does a number, for a class that never exceeds it.
    crop_ratio: a crop is redrawn until it has this multiple of `min_pixels`.
    uniform_share: the share of draws that take any image, so that none is starved.
    aim: place crops over a pixel of the class, which random ones would miss in large images.
    rare_below: a draw of a class with over this share of the pixels takes any image instead. Such a class needs no
        help, and a model that sees too much of it finds too much of it.
    """

    temperature: PositiveFloat = 0.1
    min_pixels: NonNegativeInt | None = None
    crop_ratio: Weight = 0.5
    uniform_share: Share = 0.5
    aim: bool = True
    rare_below: Share = 1.0


PAPER_SAMPLING = RareClassSampling(temperature=0.01, min_pixels=3000, uniform_share=0, aim=False)


def class_probabilities(pixels: np.ndarray, temperature: float) -> np.ndarray:
    """From each class's pixel count. A class without pixels is never drawn."""
    shares = pixels / max(pixels.sum(), 1)
    logits = np.where(pixels > 0, -shares / temperature, -np.inf)
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()


class ClassSampler:
    def __init__(self, class_pixels: np.ndarray, options: RareClassSampling) -> None:
        self.options = options
        pixels = class_pixels.sum(0, dtype=np.int64)
        probabilities, common = (
            class_probabilities(pixels, options.temperature),
            pixels > options.rare_below * pixels.sum(),
        )
        self.uniform_share = options.uniform_share + (1 - options.uniform_share) * float(probabilities[common].sum())
        self.probabilities = np.where(common, 0, probabilities)
        if common.any() and self.probabilities.any():
            self.probabilities /= self.probabilities.sum()
        elif common.any():
            self.uniform_share = 1.0  # whatever the rounding
        self.thresholds = [self._threshold(column) for column in class_pixels.T]
        self.images = [
            np.flatnonzero(column > least) for column, least in zip(class_pixels.T, self.thresholds, strict=True)
        ]

    def _threshold(self, pixels: np.ndarray) -> float:
        wanted = self.options.min_pixels
        if wanted is not None and pixels.max() > wanted:
            return wanted
        return min(3000, float(np.median(pixels[pixels > 0])) / 2) if pixels.any() else 0

    def draw(self, rng: np.random.Generator) -> tuple[int, int, float]:
        """An image, the class, and the pixels of it that the crop should exceed."""
        chosen = int(rng.choice(len(self.probabilities), p=self.probabilities))
        return int(rng.choice(self.images[chosen])), chosen, self.thresholds[chosen] * self.options.crop_ratio
