"""A model's masks as labels for people to correct: LabelMe's polygons, and COCO's run lengths, which CVAT imports."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np
import rasterio.features

from daformer_pl.core.drawing import encoded_picture
from daformer_pl.core.labels import IGNORE, LabelSet, is_background
from daformer_pl.core.options import Config

MARK = "model-labelled"
SPECK = 8  # pixels; nobody wants to delete smaller shapes one by one
TOLERANCE = 0.75  # pixels by which an outline may stray, so that a slope needs no corner at each step


def without_specks(mask: np.ndarray) -> np.ndarray:
    return rasterio.features.sieve(mask, SPECK, mask=mask != IGNORE, connectivity=8) if mask.size > SPECK else mask


def _simplified(ring: list[tuple[float, float]]) -> np.ndarray:
    corners = np.array(ring[:-1], np.float32)
    fewer = cv2.approxPolyDP(corners, TOLERANCE, closed=True)[:, 0]
    return fewer if len(fewer) >= 3 else corners


def _with_holes(outline: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    """LabelMe's polygons have no holes, so the outline goes in to each, round it, and back by the same line."""
    for hole in sorted(holes, key=lambda ring: ring[:, 1].min()):
        hole = np.roll(hole, -hole[:, 1].argmin(), axis=0)
        nearest = np.square(outline - hole[0]).sum(1).argmin()
        outline = np.concatenate([outline[: nearest + 1], hole, hole[:1], outline[nearest:]])
    return outline


def polygons(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """The N×2 corners (x, y) of each part of a binary mask. A pixel spans from its index to the next."""
    for shape, _ in rasterio.features.shapes(pixels.view(np.uint8), pixels, connectivity=8):
        outline, *holes = map(_simplified, shape["coordinates"])
        yield _with_holes(outline, holes)


def run_lengths(pixels: np.ndarray) -> list[int]:
    """COCO's: down the columns, beginning with a run of zeros."""
    changes = np.flatnonzero(np.diff(pixels.ravel("F"), prepend=False))
    return np.diff(changes, prepend=0, append=pixels.size).tolist()


def _drawn(mask: np.ndarray, labels: LabelSet) -> Iterator[tuple[int, np.ndarray]]:
    """Each class with its pixels. The background is what no shape covers."""
    for index in np.unique(mask).tolist():
        if index != IGNORE and not is_background(labels.names[index]):
            yield index, mask == index


def labelme_draft(mask: np.ndarray, labels: LabelSet, image_path: str, shown: np.ndarray | None = None) -> Config:
    """`shown` is an RGB picture to embed, for a file that LabelMe cannot show."""
    shapes = [
        {
            "label": labels.names[index],
            "points": corners.tolist(),
            "group_id": None,
            "description": MARK,
            "shape_type": "polygon",
            "flags": {},
        }
        for index, pixels in _drawn(mask, labels)
        for corners in polygons(pixels)
    ]
    return {
        "version": "5.5.0",
        "flags": {MARK: True},
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": None if shown is None else base64.b64encode(encoded_picture(shown, ".png")).decode(),
        "imageHeight": mask.shape[0],
        "imageWidth": mask.shape[1],
    }


@dataclass
class CocoDraft:
    """One mask for each class of each image."""

    labels: LabelSet
    images: list[Config] = field(default_factory=list)
    annotations: list[Config] = field(default_factory=list)

    def add(self, name: str, mask: np.ndarray) -> None:
        height, width = mask.shape
        self.images.append({"id": len(self.images) + 1, "file_name": name, "height": height, "width": width})
        for index, pixels in _drawn(mask, self.labels):
            self.annotations.append(
                {
                    "id": len(self.annotations) + 1,
                    "image_id": len(self.images),
                    "category_id": index + 1,
                    "segmentation": {"size": [height, width], "counts": run_lengths(pixels)},
                    "area": int(pixels.sum()),
                    "bbox": list(cv2.boundingRect(pixels.view(np.uint8))),
                    "iscrowd": 0,
                    "attributes": {MARK: True},
                }
            )

    def content(self) -> Config:
        names = enumerate(self.labels.names, 1)
        return {
            "info": {"description": f"Drafts, {MARK} by daformer_pl"},
            "licenses": [],
            "categories": [{"id": number, "name": name, "supercategory": ""} for number, name in names],
            "images": self.images,
            "annotations": self.annotations,
        }
