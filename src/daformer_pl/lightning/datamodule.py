"""The LightningDataModule: labelled source sets, unlabelled target sets, and sets to score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, DistributedSampler

from daformer_pl.core.batch import TrainingBatch, ValidationImage
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.consistency import usual_bands
from daformer_pl.data.description import ImageSet
from daformer_pl.data.inventory import Inventory
from daformer_pl.data.reading import Reader
from daformer_pl.data.sampling import RareClassSampling
from daformer_pl.data.streams import SourceStream, TargetStream
from daformer_pl.data.survey import Survey
from daformer_pl.data.transforms import CropTransforms, TransformSpec
from daformer_pl.data.value_range import bytes_are_8_bit, find_domains
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.lightning.loading import Shard, StepsFromNow, loader
from daformer_pl.core.preprocessing import Pages, Preprocessing
from daformer_pl.uda.method import Method

EXAMPLES = 4


class DomainDataModule(pl.LightningDataModule):
    """Feeds a `DAFormerModule`. Without `validation` sets, a part of the source is held out and scored.

    crop: the side of a training crop; None suits it to the images.
    batch_size: source crops per rank and step, and as many target crops.
    max_class_share: a source crop is redrawn while one class covers this much of it.
    augment: albumentations transforms for the crops of both domains.
    preprocessing: whatever it leaves unset is derived from the images.
    workers: loader processes; None is up to 8 beside a GPU, and none on a CPU.
    cache_gb: the limit of the disk cache of decoded images; 0 turns it off.
    """

    def __init__(
        self,
        labels: LabelSet,
        source: Sequence[ImageSet],
        target: Sequence[ImageSet] = (),
        validation: Sequence[ImageSet] = (),
        *,
        crop: int | None = None,
        batch_size: int = 2,
        rcs: RareClassSampling | None = RareClassSampling(),  # noqa: B008 (immutable)
        max_class_share: float | None = None,
        augment: Sequence[TransformSpec] = (),
        preprocessing: Preprocessing | None = None,
        workers: int | None = None,
        cache_gb: float = 100,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.labels, self.sets = labels, (source, target, validation)
        self.batch_size, self.rcs, self.max_class_share, self.augment = batch_size, rcs, max_class_share, augment
        self.workers, self.seed, self.cache = workers, seed, ArrayCache(cache_gb)
        self._crop, self._given = crop, preprocessing or Preprocessing()

    def take_survey(self, thorough: bool = False) -> Survey:
        source, target, validation = self.sets
        take = partial(Survey.take, self.labels, source, select=self._given.select, thorough=thorough)
        survey = take(target, validation)
        has_grey_stacks = _pages(survey.source) == "images" and usual_bands(survey.source) == 3
        if has_grey_stacks and _pages(survey.target) == "bands":  # without masks, only the source can tell
            survey = take([each.model_copy(update={"pages": each.pages or "images"}) for each in target], validation)
        return survey.with_holdout() if survey.source and not self.sets[2] else survey

    @cached_property
    def survey(self) -> Survey:
        survey = self.take_survey()
        survey.require_sound()
        return survey

    @cached_property
    def crop(self) -> int:
        return self._crop or self.survey.crop()

    @cached_property
    def preprocessing(self) -> Preprocessing:
        source, target, validation = self.sets
        tile = self._given.tile or 2 * self.crop
        given = self._given.model_dump(exclude_unset=True)
        bands = given.get("bands", self.survey.bands)
        derived = {"bands": bands, "tile": tile, "overlap": tile // 8, **self._reading("value_range" not in given)}
        return Preprocessing.parse({**derived, "resize": [*target, *validation, *source][0].box, **given}, "data")

    def _reading(self, measure: bool) -> dict[str, Any]:
        """How further images are to be read: above all, as the target's are."""
        survey = self.survey
        deployed = survey.target or survey.validation or survey.source
        domains = find_domains(survey.target + survey.source, survey.validation) if measure else []
        declared = {record.no_data for inventory in deployed for record in inventory.records}
        no_data = declared.pop() if len(declared) == 1 else None
        return {
            "value_range": domains[0].value_range if domains else None,
            "domains": domains if len(domains) > 1 else (),
            "pages": _pages(deployed) or _pages(survey.source),
            "no_data": no_data if no_data is not None and math.isfinite(no_data) else None,
            "bytes_are_8_bit": bytes_are_8_bit(deployed),
        }

    @cached_property
    def source_shares(self) -> list[float]:
        return (self.survey.class_pixels / self.survey.class_pixels.sum()).tolist()

    @property
    def validation_names(self) -> list[str]:
        return [inventory.image_set.title for inventory in self.survey.validation]

    def _readers(self, inventories: list[Inventory]) -> list[Reader]:
        return [Reader(inventory, self.labels, self.preprocessing, self.cache) for inventory in inventories]

    def streams(self) -> tuple[SourceStream, TargetStream | None]:
        settings = self.crop, CropTransforms(self.augment), self.seed
        source = SourceStream(self._readers(self.survey.source), *settings, self.rcs, self.max_class_share)
        return source, TargetStream(self._readers(self.survey.target), *settings) if self.survey.target else None

    def streams_for(self, method: Method) -> tuple[SourceStream, TargetStream | None]:
        """Those that `method` uses. Raises if they cannot serve it."""
        source, target = self.streams()
        if method.self_training is None:
            return source, None
        if target is None:
            raise UserError("Adaptation needs target images. Set data.target.images=DIR, or regime=source_only.")
        if sum(method.self_training.ignored_rows) >= self.crop:
            raise UserError(f"data.ignored_rows cover the whole {self.crop}-pixel crop. Lower them, or set [0,0].")
        return source, target

    def prepare_data(self) -> None:
        self.cache.make_room()

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        source, target = self.streams_for(module.method)
        shape = module.schedule.accumulate, self.trainer.world_size, self.batch_size
        make = partial(_batches_of_step, source, target, shape, self.trainer.global_rank)
        return self._loader(make, StepsFromNow(self.trainer))

    def val_dataloader(self) -> Any:
        assert self.trainer is not None
        inventories = [
            each if each.image_set.box or not self.sets[2] else _resized(each, self.preprocessing.resize)
            for each in self.survey.validation
        ]
        images = [(reader, index) for reader in self._readers(inventories) for index in range(len(reader))]
        if not images:
            return []
        # Each image counts once, yet all ranks take equally many steps.
        ranks = self.trainer.world_size
        shard = range(self.trainer.global_rank, -(-len(images) // ranks) * ranks, ranks)
        return self._loader(partial(_validation_image, images, shard[:: -(-len(shard) // EXAMPLES)]), Shard(shard))

    def _loader(self, make: Callable[[int], Any], sampler: DistributedSampler) -> DataLoader:
        assert self.trainer is not None
        return loader(make, sampler, self.trainer, self.workers)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, UserError):
            raise batch
        return batch


def _pages(inventories: list[Inventory]) -> Pages | None:
    """What the pages of these sets' files were taken for, if they have any."""
    whole = {record.page is None for each in inventories for record in each.records if record.pages > 1}
    return ("bands" if True in whole else "images") if whole else None


def _resized(inventory: Inventory, box: tuple[int, int] | None) -> Inventory:
    return replace(inventory, image_set=inventory.image_set.model_copy(update={"resize": box, "scale": 1}))


def _batches_of_step(
    source: SourceStream, target: TargetStream | None, shape: tuple[int, int, int], rank: int, step: int
) -> list[TrainingBatch]:
    """`shape` is batches × ranks × crops. A step has the same crops however they are divided."""
    indices = (step * np.prod(shape) + np.arange(np.prod(shape))).reshape(shape)[:, rank].tolist()
    return [TrainingBatch(source.batch(batch), target.batch(batch) if target else None) for batch in indices]


def _validation_image(images: list[tuple[Reader, int]], examples: range, position: int) -> ValidationImage:
    reader, index = images[position % len(images)]
    image, mask = (torch.tensor(array[None]) for array in (reader.image(index), reader.native_mask(index)))
    return ValidationImage(image, mask, reader.inventory.image_set.title, position in examples, position >= len(images))
