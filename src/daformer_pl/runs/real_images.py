"""A sample of the images that a model is meant for."""

import zlib
from pathlib import Path

import cv2
import numpy as np

from daformer_pl.core.batch import PADDING
from daformer_pl.core.errors import UserError
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.description import ImageSet
from daformer_pl.data.reading import Reader
from daformer_pl.data.streams import TargetStream
from daformer_pl.data.survey import Survey
from daformer_pl.data.transforms import CropTransforms
from daformer_pl.inference.checkpoint import TRAINING_KEY, Card
from daformer_pl.runs.data_settings import DataSettings

COUNT, LARGEST_SIDE = 40, 1024


def _own_sets(card: Card) -> list[ImageSet]:
    if not card.data or "target" not in card.data:
        raise UserError("The model's file does not say where its images are.")
    data = DataSettings.parse({key: value for key, value in card.data.items() if key != TRAINING_KEY}, "data")
    return data.sets("target") or data.sets("val") or data.sets("source")


def real_images(card: Card, location: Path | None, least_side: int = 0) -> list[np.ndarray]:
    """Conformed images, or parts of large ones, from `location` or else from the run's target."""
    how = card.preprocessing
    sets = [ImageSet(images=location, resize=how.resize, pages=how.pages)] if location else _own_sets(card)
    survey = Survey.take(card.labels, (), sets, (), how.select)
    survey.require_sound()
    readers = [Reader(inventory, card.labels, how, ArrayCache(0)) for inventory in survey.target]
    stream = TargetStream(readers, max(how.resize or (LARGEST_SIDE, least_side)), CropTransforms([]), seed=0)
    images = {}  # by content, since small images are drawn again and again
    for index in range(COUNT):
        image, _, regions = stream.sample(index)
        left, top, width, height = cv2.boundingRect((regions != PADDING).view(np.uint8))
        if width:
            part = image[top : top + height, left : left + width].copy()
            images[zlib.crc32(part.data)] = part
    return list(images.values())
