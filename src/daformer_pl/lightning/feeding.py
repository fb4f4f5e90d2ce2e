"""What our data modules share: steps that resume exactly, and validation that counts each image once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pytorch_lightning as pl
from torch.utils.data import DataLoader, DistributedSampler

from daformer_pl.core.batch import Needs, TrainingBatch, ValidationImages
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.data.target_images import TargetImages
from daformer_pl.lightning.loading import Shard, StepsFromNow, loader

EXAMPLES = 4

MakeBatch = Callable[[list[int]], TrainingBatch]  # from the indices of its samples


class FeedingDataModule(pl.LightningDataModule, ABC):
    """`needs` is handed to it when a Trainer starts, and its properties from it."""

    labels: LabelSet

    def __init__(self, batch_size: int, workers: int | None) -> None:
        super().__init__()
        self.batch_size, self.workers, self.needs = batch_size, workers, Needs()

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        """None if it reads no files."""
        return None

    @property
    @abstractmethod
    def source_shares(self) -> list[float] | None: ...

    @property
    @abstractmethod
    def validation_names(self) -> list[str]: ...

    @abstractmethod
    def batch_maker(self) -> MakeBatch: ...

    @abstractmethod
    def validation_maker(self) -> tuple[Callable[[int], ValidationImages], int]:
        """A function of an image's index, and the number of images."""

    def target_images(self, needs: Needs) -> TargetImages | None:
        """None if it does not know its images whole."""
        return None

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        shape = self.needs.batches, self.trainer.world_size, self.batch_size
        make = partial(_batches_of_step, self.batch_maker(), shape, self.trainer.global_rank)
        return self._loader(make, StepsFromNow(self.trainer, self.needs.first_step))

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        assert self.trainer is not None
        make, count = self.validation_maker()
        if not count:
            return []
        # Each image counts once, yet all ranks take equally many steps.
        ranks = self.trainer.world_size
        shard = range(self.trainer.global_rank, -(-count // ranks) * ranks, ranks)
        return self._loader(
            partial(_validation_images, make, count, shard[:: -(-len(shard) // EXAMPLES)]), Shard(shard)
        )

    def prediction_loader(self, make: Callable[[int], object], count: int) -> DataLoader:
        assert self.trainer is not None
        if not count:
            raise UserError("There is no target to predict. Give `trainer.predict` a DataLoader.")
        return self._loader(make, Shard(range(self.trainer.global_rank, count, self.trainer.world_size)))

    def _loader(self, make: Callable[[int], object], sampler: DistributedSampler) -> DataLoader:
        assert self.trainer is not None
        return loader(make, sampler, self.trainer, self.workers)


def _batches_of_step(make: MakeBatch, shape: tuple[int, int, int], rank: int, step: int) -> list[TrainingBatch]:
    """`shape` is batches × ranks × crops. A step has the same crops however they are divided."""
    indices = (step * np.prod(shape) + np.arange(np.prod(shape))).reshape(shape)[:, rank].tolist()
    return [make(batch) for batch in indices]


def _validation_images(
    make: Callable[[int], ValidationImages], count: int, examples: range, position: int
) -> ValidationImages:
    return make(position % count)._replace(example=position in examples, filler=position >= count)
