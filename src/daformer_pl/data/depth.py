"""Depth files of any unit, as the inverse depth that CorDA learns."""

from dataclasses import replace
from typing import Literal, NamedTuple

import cv2
import numpy as np

from daformer_pl.core.batch import INVERSE_DEPTH
from daformer_pl.core.errors import UserError, listed
from daformer_pl.data.demo import demo_folder
from daformer_pl.data.maps import MapReader, maps_in
from daformer_pl.data.pairing import public_files
from daformer_pl.data.reading import Reader
from daformer_pl.data.storage import File

# In metres. Inverse depth is 1 at the farthest distance that 16 bits of centimetres hold.
NEAREST, FARTHEST, STEP = 0.1, 655.35, 0.01
USUAL_DISTANCE = 20.0


class _Published(NamedTuple):
    """`pattern` is as a `PublicSet`'s."""

    pattern: str
    kind: Literal["distance", "disparity"]
    unit: float
    download: str


_PUBLISHED = {
    "gta": _Published(r"disparity/KEY\.png", "disparity", 1 / 256, "CorDA's disparity/ from https://qin.ee/depth"),
    "synthia": _Published(r"Depth/Depth/KEY\.png", "distance", 0.01, "the Depth folder of SYNTHIA-RAND-CITYSCAPES"),
    "cityscapes": _Published(
        r"depth/SPLIT/[^/]+/KEY_depth_stereoscopic\.mat", "distance", 1.0, "CorDA's depth/ from https://qin.ee/depth"
    ),
    "demo": _Published(r"SPLIT/depth/KEY\.png", "distance", 0.01, "nothing: it is generated"),
}


class DepthReader(MapReader):
    """NaN where the depth is unknown, or out of range. A set without a unit gets that of the usual distance."""

    def __init__(self, reader: Reader) -> None:
        image_set = reader.inventory.image_set
        self.folder = image_set.depth or image_set.maps.get("depth")
        self.published = None if self.folder else _PUBLISHED.get(image_set.dataset or "")
        super().__init__(reader, INVERSE_DEPTH)
        self.kind = image_set.depth_kind or (self.published.kind if self.published else "distance")
        self.interpolation = cv2.INTER_LINEAR if self.kind == "disparity" else self.interpolation
        if not (medians := [median for _, _, median in self.summaries if median]):
            raise UserError(f"The depth of {image_set.title}, such as {self.files[0]}, has no value above 0.")
        median = np.median(medians)
        usual = USUAL_DISTANCE if self.kind == "distance" else FARTHEST / USUAL_DISTANCE - 1
        self.unit = image_set.depth_unit or (self.published.unit if self.published else float(usual / median))
        if np.isnan(self._inverse(np.array([median], np.float32))).all():
            raise UserError(
                f"With a depth_unit of {self.unit:g}, the median distance in {image_set.title} is "
                f"{median * self.unit:g} metres, outside {NEAREST} to {FARTHEST}. Correct it, or leave it out."
            )

    def _files(self) -> list[File]:
        image_set, pairs = self.reader.inventory.image_set, self.reader.inventory.pairs
        if self.folder:
            return maps_in(self.folder, self.reader)
        if not (self.published and image_set.public):
            raise UserError(
                f"The method needs the depth of {image_set.title}. Give that set a folder with one file for each "
                "image, as in data.source.depth=DIR and data.target.depth=DIR."
            )
        if image_set.dataset == "demo":
            demo_folder(with_depth=True)
        _, files = public_files(image_set, replace(image_set.public, masks=self.published.pattern))
        if lacking := [str(pair.image) for pair in pairs if pair.name not in files]:
            raise UserError(
                f"These images of {image_set.title} have no depth:{listed(lacking, 3)}\nGet {self.published.download} "
                f"and put it into {image_set.root / image_set.public.folder}, or give that set a depth=DIR."
            )
        return [files[pair.name] for pair in pairs]

    def _inverse(self, values: np.ndarray) -> np.ndarray:
        values = values * np.float32(self.unit)
        if self.kind == "disparity":
            return np.where(np.isfinite(values) & (values > 0), values + 1, np.float32("nan"))
        in_range = (values >= NEAREST) & (values < FARTHEST - STEP / 2)
        return (FARTHEST + STEP) / (np.where(in_range, values, np.float32("nan")) + STEP)

    def crop(self, index: int, box: tuple[slice, slice]) -> np.ndarray:
        return self._inverse(super().crop(index, box))


def map_reader(reader: Reader, name: str) -> MapReader:
    return DepthReader(reader) if name == INVERSE_DEPTH else MapReader(reader, name)
