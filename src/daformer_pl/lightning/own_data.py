"""Batches of a user's own DataLoaders, as the module takes them. Those of our data modules pass unchanged."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from daformer_pl.core.batch import TRUSTED, Crops, Needs, TrainingBatch, ValidationImages
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import IGNORE, LabelSet

OVERSHOOT = 0.5  # of [0, 1], by resampling or added noise; normalised images go far beyond


class ImagesToPredict(NamedTuple):
    """B×H×W×C images at the training scale, and the size of their results. `real` is False where they have no data."""

    images: Tensor
    size: tuple[int, int]
    real: Tensor | None = None


def _parts(batch: object) -> Mapping[str, object]:
    if isinstance(batch, Mapping):
        return batch
    return dict(zip(("image", "mask"), batch if isinstance(batch, Sequence) else [batch], strict=False))


def _images(parts: Mapping[str, object]) -> Tensor:
    images = parts.get("image")
    if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] > min(images.shape[2:]):
        raise UserError("A sample is a C×H×W image, (image, mask), or a dict with the keys 'image' and 'mask'.")
    if images.is_floating_point() and (images.min() < -OVERSHOOT or images.max() > 1 + OVERSHOOT):
        raise UserError(
            f"The images hold values from {images.min():.3g} to {images.max():.3g}. Give uint8, or floats in [0, 1]: "
            "the network normalises them itself."
        )
    if not images.is_floating_point() and images.dtype not in (torch.uint8, torch.uint16):
        raise UserError(f"The images are {images.dtype}. Give uint8, or floats in [0, 1].")
    return images.permute(0, 2, 3, 1)


def _masks(parts: Mapping[str, object], labels: LabelSet) -> Tensor:
    masks = parts.get("mask")
    if not isinstance(masks, Tensor) or (masks := masks.squeeze(1)).ndim != 3:
        raise UserError("A labelled sample is (image, mask), with an H×W mask of class ids.")
    ids = masks.long()
    if len(wrong := masks[(ids != masks) | (ids < 0) | ((ids >= len(labels)) & (ids != IGNORE))]):
        raise UserError(
            f"A mask holds {wrong[0].item():g}, but the class ids are 0 to {len(labels) - 1}, and {IGNORE} is ignored."
        )
    return ids.to(torch.uint8)


def _crops(batch: object, maps: Sequence[str], labels: LabelSet | None) -> Crops:
    parts = _parts(batch)
    images = _images(parts)
    masks = _masks(parts, labels) if labels else images.new_full(images.shape[:3], IGNORE, dtype=torch.uint8)
    if masks.shape != images.shape[:3]:
        raise UserError(f"The masks are {tuple(masks.shape[1:])}, but their images {tuple(images.shape[1:3])}.")
    if lacking := [name for name in maps if not isinstance(parts.get(name), Tensor)]:
        raise UserError(f"The method needs the map {lacking[0]!r}. Give samples as dicts with that key.")
    return Crops(
        images,
        masks,
        torch.full_like(masks, TRUSTED),
        {name: torch.as_tensor(parts[name]).squeeze(1).float() for name in maps},
    )


def training_batch(source: object, target: object | None, needs: Needs, labels: LabelSet) -> TrainingBatch:
    """The target's masks, if it has any, are never looked at."""
    labelled = _crops(source, needs.maps, labels)
    if not needs.target:
        return TrainingBatch(labelled)
    if target is None:
        raise UserError("Adaptation needs target images. Give a target too, or method='supervised'.")
    unlabelled = _crops(target, needs.maps, None)
    if unlabelled.images.shape != labelled.images.shape:
        raise UserError(
            f"Source and target batches must have one shape, but have {tuple(labelled.images.shape)} and "
            f"{tuple(unlabelled.images.shape)}. Crop them alike, and give DataLoaders drop_last=True."
        )
    needs.require_crop(unlabelled.images.shape[1])
    return TrainingBatch(labelled, unlabelled)


def training_batches(batch: object, needs: Needs, labels: LabelSet) -> object:
    """From one DataLoader, or from {"source": …, "target": …}."""
    if isinstance(batch, list) and isinstance(batch[0], TrainingBatch):
        return batch
    if needs.batches > 1:
        raise UserError("Schedule.accumulate needs a data module. Give your Datasets to DatasetsDataModule.")
    if isinstance(batch, Sequence) and not isinstance(batch[0], Tensor):
        raise UserError('Give the Trainer one DataLoader, or {"source": …, "target": …}, whose images are tensors.')
    streams = batch if isinstance(batch, Mapping) and "source" in batch else {"source": batch}
    return [training_batch(streams["source"], streams.get("target"), needs, labels)]


def validation_images(batch: object, labels: LabelSet, set_name: str) -> ValidationImages:
    if isinstance(batch, ValidationImages):
        return batch
    return ValidationImages(_images(parts := _parts(batch)), _masks(parts, labels), set_name)


def images_to_predict(batch: object) -> ImagesToPredict:
    if isinstance(batch, ImagesToPredict):
        return batch
    images = _images(_parts(batch))
    return ImagesToPredict(images, (images.shape[1], images.shape[2]))
