"""The LightningDataModule for a user's own `torch` Datasets."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from daformer_pl.core.batch import Needs, TrainingBatch, ValidationImages
from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.tensors import derive_seed
from daformer_pl.lightning import own_data
from daformer_pl.lightning.feeding import FeedingDataModule, MakeBatch


class Samples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


class DatasetsDataModule(FeedingDataModule):
    """Feeds a `DAFormerModule` with uniform draws, which depend only on the seed and the step, as do their transforms.

    A sample is a C×H×W image (uint8, or floats in [0, 1]), (image, mask), or a dict with "image", "mask" and any maps.
    Training samples have one size.
    source_shares: each class's share of the labelled pixels, which the policy `aligned` needs.
    """

    def __init__(
        self,
        labels: LabelSet,
        source: Samples,
        target: Samples | None = None,
        validation: Samples | None = None,
        *,
        batch_size: int = 2,
        source_shares: Sequence[float] | None = None,
        workers: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, workers)
        for name, samples in {"source": source, "target": target, "validation": validation}.items():
            if samples is not None and not (hasattr(samples, "__len__") and len(samples)):
                raise UserError(f"The {name} must be a Dataset with a length and at least one sample.")
        self.labels, self.source, self.target, self.validation, self.seed = labels, source, target, validation, seed
        self._shares = None if source_shares is None else list(source_shares)

    @property
    def source_shares(self) -> list[float] | None:
        return self._shares

    @property
    def validation_names(self) -> list[str]:
        return [] if self.validation is None else ["val"]

    def batch_maker(self) -> MakeBatch:
        target = self.target if self.needs.target else None
        return partial(_batch, self.source, target, self.needs, self.labels, self.seed)

    def validation_maker(self) -> tuple[Callable[[int], ValidationImages], int]:
        samples = self.validation or []
        return partial(_validation_images, samples, self.labels), len(samples)

    def predict_dataloader(self) -> DataLoader:
        """The target's images, in order."""
        samples = self.target or []
        return self.prediction_loader(partial(_alone, samples), len(samples))


def _alone(samples: Samples, index: int) -> object:
    return default_collate([samples[index]])


def _drawn(samples: Samples, seed: int) -> object:
    """Transforms draw from the global generators."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        sample = samples[random.randrange(len(samples))]
    random.setstate(states[0])
    np.random.set_state(states[1])
    return sample


def _batch(
    source: Samples, target: Samples | None, needs: Needs, labels: LabelSet, seed: int, indices: list[int]
) -> TrainingBatch:
    def collated(samples: Samples, stream: int) -> object:
        drawn = [_drawn(samples, derive_seed(seed, stream, index)) for index in indices]
        try:
            return default_collate(drawn)
        except (RuntimeError, TypeError) as error:
            raise UserError(f"The samples must be tensors of one size ({first_line(error)}). Crop them.") from error

    return own_data.training_batch(collated(source, 0), None if target is None else collated(target, 1), needs, labels)


def _validation_images(samples: Samples, labels: LabelSet, index: int) -> ValidationImages:
    return own_data.validation_images(_alone(samples, index), labels, "val")
