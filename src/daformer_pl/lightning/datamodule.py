"""The LightningDataModule: labelled source sets, unlabelled target sets, and sets to score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch.utils.data import DataLoader

from daformer_pl.core.batch import Crops, Needs, TrainingBatch, ValidationImages
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.options import Config
from daformer_pl.core.preprocessing import Pages, Preprocessing, rescale
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.consistency import usual_bands
from daformer_pl.data.description import ImageSet
from daformer_pl.data.inventory import Inventory
from daformer_pl.data.magnification import LEAST_FILLED, find_magnification, matching_scale, size_ratios, thicknesses
from daformer_pl.data.reading import Reader
from daformer_pl.data.sampling import RareClassSampling
from daformer_pl.data.stored import LabelledStream, LabelStore
from daformer_pl.data.streams import SourceStream, TargetStream
from daformer_pl.data.survey import Survey
from daformer_pl.data.symmetry import find_symmetries
from daformer_pl.data.target_images import TargetImages
from daformer_pl.data.transforms import CropTransforms, TransformSpec
from daformer_pl.data.value_range import bytes_are_8_bit, find_domains
from daformer_pl.lightning.feeding import FeedingDataModule, MakeBatch
from daformer_pl.lightning.own_data import ImagesToPredict


class DomainDataModule(FeedingDataModule):
    """Feeds a `DAFormerModule`. Without `validation` sets, a part of the source is held out and scored.

    crop: the side of a training crop; None suits it to the images.
    crop_range: the least and the most side of such a crop, which then follows the source's images alone.
    magnify: images are scaled so that the source's objects fit a crop and its images fill one, unless they are resized.
    match_scale: if a labelled set is `of_target`, the target is scaled so that its objects are the source's size.
    holdout_megapixels: the most that is held out; 0 for nothing.
    batch_size: source crops per rank and step, and as many target crops.
    max_class_share: a source crop is redrawn while one class covers this much of it.
    augment: albumentations transforms for the crops of both domains.
    zoom: crops are enlarged or shrunk by up to this many octaves.
    symmetries: crops are also flipped and turned, as far as the places of the source's classes allow, or as named.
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
        crop_range: tuple[int, int] | None = None,
        magnify: bool = False,
        match_scale: bool = False,
        holdout_megapixels: float | None = None,
        batch_size: int = 2,
        rcs: RareClassSampling | None = RareClassSampling(),  # noqa: B008 (immutable)
        max_class_share: float | None = None,
        augment: Sequence[TransformSpec] = (),
        zoom: float = 0,
        symmetries: bool | Sequence[str] = False,
        preprocessing: Preprocessing | None = None,
        workers: int | None = None,
        cache_gb: float = 100,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, workers)
        self.labels, self.sets = labels, (source, target, validation)
        self.rcs, self.max_class_share, self.augment = rcs, max_class_share, augment
        self.zoom, self._symmetries = zoom, symmetries
        self.seed, self.cache = seed, ArrayCache(cache_gb)
        self._crop_range, self._magnify, self._holdout_megapixels = crop_range, magnify, holdout_megapixels
        self._crop, self._given, self._match_scale = crop, preprocessing or Preprocessing(), match_scale

    def take_survey(self, thorough: bool = False) -> Survey:
        source, target, validation = self.sets
        take = partial(Survey.take, self.labels, source, select=self._given.select, thorough=thorough)
        survey = take(target, validation)
        has_grey_stacks = _pages(survey.source) == "images" and usual_bands(survey.source) == 3
        if has_grey_stacks and _pages(survey.target) == "bands":  # without masks, only the source can tell
            survey = take([each.model_copy(update={"pages": each.pages or "images"}) for each in target], validation)
        holds_out = survey.source and not self.sets[2] and self._holdout_megapixels != 0
        return survey.with_holdout(self._holdout_megapixels) if holds_out else survey

    @cached_property
    def survey(self) -> Survey:
        survey = self.take_survey()
        survey.require_sound()
        return survey

    @cached_property
    def crop(self) -> int:
        if self._crop_range and not self._crop:
            return int(np.clip(self.survey.short_side(self.survey.source or self.survey.target), *self._crop_range))
        return self._crop or self.survey.crop()

    @cached_property
    def _before_scaling(self) -> Preprocessing:
        source, target, validation = self.sets
        tile = self._given.tile or 2 * self.crop
        given = self._given.model_dump(exclude_unset=True)
        bands = given.get("bands", self.survey.bands)
        derived = {"bands": bands, "tile": tile, "overlap": tile // 8, **self._reading("value_range" not in given)}
        return Preprocessing.parse({**derived, "resize": [*target, *validation, *source][0].box, **given}, "data")

    @cached_property
    def preprocessing(self) -> Preprocessing:
        how, (source, few), side = self._before_scaling, self.survey.labelled_domains, self.survey.short_side
        if "scale" in self._given.model_fields_set:
            return how
        if self._magnify and not any(each.box for each in self.sets[0]):
            thinnest = thicknesses(self._readers(source, how)).min()
            scale = find_magnification(thinnest, side(self.survey.source), self.crop)
            how = how.changed(scale=scale, source_scale=scale)
        if not self.labels_tell_scale:
            return how
        least = LEAST_FILLED * self.crop / side(few)
        return how.changed(scale=matching_scale(self._size_ratios, how.source_scale, least))

    @cached_property
    def _size_ratios(self) -> np.ndarray:
        source, few = (self._readers(each, self._before_scaling) for each in self.survey.labelled_domains)
        return size_ratios(source, few)

    @property
    def labels_tell_scale(self) -> bool:
        """The target's, which then needs no search."""
        return self._match_scale and len(self._size_ratios) > 0

    def _reading(self, measure: bool) -> Config:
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
    def symmetries(self) -> list[str]:
        if self._symmetries is True:
            return find_symmetries(self._readers(self.survey.source))
        return list(self._symmetries or ())

    @property
    def source_shares(self) -> list[float] | None:
        if not self.survey.source:
            return None
        return (self.survey.class_pixels / self.survey.class_pixels.sum()).tolist()

    @property
    def validation_names(self) -> list[str]:
        return [inventory.image_set.title for inventory in self.survey.validation]

    def _readers(self, inventories: list[Inventory], how: Preprocessing | None = None) -> list[Reader]:
        return [Reader(inventory, self.labels, how or self.preprocessing, self.cache) for inventory in inventories]

    def streams(self, needs: Needs | None = None) -> tuple[TargetStream, TargetStream | None]:
        """Those that are needed, or else all. Raises if they cannot serve. Without a source, both are the target's."""
        needs = needs or Needs(target=bool(self.survey.target))
        settings = self.crop, CropTransforms([*self.symmetries, *self.augment]), self.seed
        readers = self._readers(self.survey.source)
        rcs = self.rcs if needs.rare_class_sampling else None
        source = SourceStream(
            readers,
            *settings,
            rcs,
            self.max_class_share,
            needs.maps,
            self.zoom,
            self.preprocessing.source_scale,
            needs.cropping,
            self.preprocessing.scale,
        )
        if not needs.target:
            return source, None
        if not self.survey.target:
            raise UserError("Adaptation needs target images. Set data.target.images=DIR, or regime=source_only.")
        needs.require_crop(self.crop)
        readers = self._readers(self.survey.target)
        target = TargetStream(readers, *settings, needs.maps, self.zoom, self.preprocessing.scale, needs.cropping)
        return source if self.survey.source else target, target

    def target_images(self, needs: Needs) -> TargetImages:
        source, target = self.streams(Needs(target=True, cropping=needs.cropping))
        assert target is not None
        batches = needs.stored.most_batches if needs.stored else None
        return TargetImages(target, source.readers, batches and batches * self.batch_size)

    def target_crops(self, scale: float, count: int) -> Crops:
        """Unaugmented ones, from the same images at any `scale`."""
        return TargetStream(self.target_readers(), self.crop, CropTransforms([]), self.seed, scale=scale).batch(
            range(count)
        )

    def target_readers(self) -> list[Reader]:
        return self._readers(self.survey.target)

    def prepare_data(self) -> None:
        self.cache.make_room()

    def batch_maker(self) -> MakeBatch:
        (source, target), needs = self.streams(self.needs), self.needs
        if target and needs.stored and needs.folder:
            images, store = self.target_images(needs), LabelStore(needs.folder)
            target = LabelledStream(target, images, needs.stored, store, self.preprocessing.tile or 0)
        return partial(_batch, source, target)

    def validation_maker(self) -> tuple[Callable[[int], ValidationImages], int]:
        inventories = [
            each if each.image_set.box or not self.sets[2] else _resized(each, self.preprocessing.resize)
            for each in self.survey.validation
        ]
        images = self._images(inventories)
        scale = self.preprocessing.scale if self.sets[2] else self.preprocessing.source_scale
        return partial(_validation_images, images, scale), len(images)

    def predict_dataloader(self) -> DataLoader:
        """The target's images, in the order of their names."""
        images = self._images(self.survey.target)
        return self.prediction_loader(partial(_images_to_predict, images, self.preprocessing.scale), len(images))

    def _images(self, inventories: list[Inventory]) -> list[tuple[Reader, int]]:
        return [(reader, index) for reader in self._readers(inventories) for index in range(len(reader))]


def _pages(inventories: list[Inventory]) -> Pages | None:
    """What the pages of these sets' files were taken for, if they have any."""
    whole = {record.page is None for each in inventories for record in each.records if record.pages > 1}
    return ("bands" if True in whole else "images") if whole else None


def _resized(inventory: Inventory, box: tuple[int, int] | None) -> Inventory:
    return replace(inventory, image_set=inventory.image_set.model_copy(update={"resize": box, "scale": 1}))


def _batch(source: TargetStream, target: TargetStream | None, indices: list[int]) -> TrainingBatch:
    return TrainingBatch(source.batch(indices), target.batch(indices) if target else None)


def _validation_images(images: list[tuple[Reader, int]], scale: float, position: int) -> ValidationImages:
    reader, index = images[position]
    image, mask = (
        torch.tensor(array[None]) for array in (rescale(reader.image(index), scale), reader.native_mask(index))
    )
    return ValidationImages(image, mask, reader.inventory.image_set.title)


def _images_to_predict(images: list[tuple[Reader, int]], scale: float, position: int) -> ImagesToPredict:
    reader, index = images[position]
    record, real = reader.inventory.records[index], reader.native_real(index)
    size = record.height, record.width
    image = torch.tensor(rescale(reader.image(index), scale)[None])
    return ImagesToPredict(image, size, None if real is None else torch.tensor(real))
