"""Augmentation of single crops by albumentations, which is imported here alone."""

import os
import random
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daformer_pl.core.batch import PADDING
from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.labels import IGNORE

TransformSpec = str | Mapping[str, Mapping[str, Any]]

RESCALING = ("Normalize", "ToFloat", "FromFloat", "ToTensorV2", "ToTensor3D")


class CropTransforms:
    """Each spec is the name of an albumentations transform, or {name: its arguments}."""

    def __init__(self, specs: Sequence[TransformSpec]) -> None:
        self.compose = None
        if not specs:
            return
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it contacts PyPI
        import albumentations

        transforms = []
        for spec in specs:
            for name, arguments in ({spec: {}} if isinstance(spec, str) else spec).items():
                transform = getattr(albumentations, name, None)
                if not (isinstance(transform, type) and issubclass(transform, albumentations.BasicTransform)):
                    raise UserError(f"data.augment: albumentations has no transform {name!r}.")
                if name in RESCALING:
                    raise UserError(
                        f"data.augment: remove {name}. The network scales its input by itself, in training and in "
                        "prediction alike; data.value_range sets black and white."
                    )
                try:
                    with warnings.catch_warnings(action="error", category=UserWarning):  # of a misspelt argument
                        transforms.append(transform(**arguments))
                except (ValueError, TypeError, UserWarning) as error:
                    raise UserError(f"data.augment: {name}: {first_line(error)}") from error
        self.compose = albumentations.Compose(transforms, additional_targets={"regions": "mask", "maps": "mask"})

    def __call__(
        self,
        image: np.ndarray,
        labels: np.ndarray,
        regions: np.ndarray,
        rng: np.random.Generator,
        maps: Sequence[np.ndarray] = (),
    ) -> list[np.ndarray]:
        if self.compose is None:
            return [image, labels, regions, *maps]
        self.compose.set_random_state(rng, random.Random(int(rng.integers(1 << 62))))
        deep = image.dtype == np.uint16  # which albumentations takes only as floats
        given = image / np.float32(65535) if deep else image
        further = {"maps": np.dstack(maps)} if maps else {}
        result = self.compose(image=given, mask=labels, regions=regions, **further)
        if result["image"].dtype == np.float32 and not deep:
            raise UserError("data.augment must keep the scale of a crop's values. Remove what turns them to floats.")
        if result["image"].shape != image.shape:
            raise UserError("data.augment must keep the size of a crop. Set the size with data.crop.")
        image = (result["image"].clip(0, 1) * 65535).round().astype(np.uint16) if deep else result["image"]
        # Borders that a transform adds are 0 in both masks, which is a class, but is also PADDING.
        added = result["regions"] == PADDING
        moved = np.moveaxis(np.atleast_3d(result["maps"]), 2, 0) if maps else ()
        labels = np.where(added, np.uint8(IGNORE), result["mask"])
        return [image, labels, result["regions"], *(np.where(added, np.float32("nan"), each) for each in moved)]
