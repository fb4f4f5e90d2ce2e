"""How an exported graph does on real images: its agreement with PyTorch, and its speed."""

import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from statistics import median
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.metrics import confusion_of
from daformer_pl.core.preprocessing import Preprocessing, Size
from daformer_pl.core.tensors import to_unit_range
from daformer_pl.inference.deployed import Deployed

CALIBRATION_WINDOWS, CALIBRATION_SIDE = 32, 384
COMPARED_PIXELS = 2_000_000  # as the network sees them
NOTABLE_PIXELS = 200  # of a class; fewer may be all boundary


class Agreement(NamedTuple):
    """`confusion` has a row for each class of PyTorch's. `seconds` is the median for an image of `size`."""

    confusion: np.ndarray
    images: int
    size: Size
    seconds: float

    @property
    def share(self) -> float:
        return float(self.confusion.trace() / max(self.confusion.sum(), 1))

    def require(self, least: float, labels: LabelSet) -> None:
        """The share of all pixels does not show the loss of a small class."""
        remedy = "so nothing is saved. Choose a higher precision, or accept it with a lower min_agreement."
        if self.share < least:
            raise UserError(f"Only {self.share:.1%} of the pixels agree with PyTorch, not {least:.1%}, {remedy}")
        for name, kept, pixels in zip(labels.names, self.confusion.diagonal(), self.confusion.sum(1), strict=True):
            if pixels >= NOTABLE_PIXELS and kept < pixels * least / 2:
                raise UserError(f"The class {name!r} keeps only {kept / pixels:.0%} of PyTorch's pixels, {remedy}")


def _cut(image: np.ndarray, size: Size, rng: np.random.Generator) -> np.ndarray:
    """A random part of that size, of the image mirrored as far as that needs."""
    top, left = (rng.integers(max(now - wanted, 0) + 1) for now, wanted in zip(image.shape, size, strict=False))
    part = image[top : top + size[0], left : left + size[1]]
    return np.pad(part, [(0, size[0] - part.shape[0]), (0, size[1] - part.shape[1]), (0, 0)], mode="symmetric")


def calibration_windows(images: Sequence[np.ndarray], how: Preprocessing, size: Size | None) -> Iterator[np.ndarray]:
    rng, side = np.random.default_rng(0), min(how.tile or CALIBRATION_SIDE, CALIBRATION_SIDE)
    for image in islice(cycle(images), CALIBRATION_WINDOWS):
        window = _cut(how.fit(image), size or (side, side), rng)
        yield to_unit_range(torch.from_numpy(window)[None]).contiguous().numpy()


@torch.no_grad()
def compare(session: Any, deployed: Deployed, images: Sequence[np.ndarray], size: Size | None) -> Agreement:
    """On the last of these conformed images, since calibration begins with the first."""
    rng, classes = np.random.default_rng(1), deployed.classes
    confusion, pixels = np.zeros((classes, classes), np.int64), 0
    timings: list[tuple[Size, float]] = []
    for image in reversed(images):
        if size and deployed.how.resize:
            image = np.atleast_3d(cv2.resize(image, size[::-1]))
        image = _cut(image, size, rng) if size else image
        raw = deployed.raw(to_unit_range(torch.tensor(image)[None])).contiguous()
        started = time.perf_counter()
        (found,) = session.run(["classes"], {"image": raw.numpy()})
        timings.append((image.shape[:2], time.perf_counter() - started))
        confusion += confusion_of(torch.from_numpy(found).clamp(max=classes - 1), deployed(raw)[1], classes).numpy()
        pixels += int(np.prod(deployed.how.input_size(image.shape[:2])))
        if pixels >= COMPARED_PIXELS and len(timings) >= 3:
            break
    timed = timings[-1][0]
    return Agreement(confusion, len(timings), timed, median(seconds for each, seconds in timings if each == timed))
