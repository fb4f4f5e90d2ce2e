"""LabelMe's files, one for each image. AnyLabeling writes them too."""

import base64
import math
from functools import partial
from pathlib import PureWindowsPath

import numpy as np

from daformer_pl.core.options import Config
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.annotations.shapes import (
    Drawing,
    Export,
    Patch,
    Shape,
    clean,
    ellipse,
    painted,
    placed,
    png_values,
    polygons,
    rectangle,
)
from daformer_pl.data.storage import File

_WITHOUT_AREA = "point", "points", "line", "linestrip"
_OUTLINES = "polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral"


def read_labelme(file: File, content: Config) -> Export:
    entries = [entry for entry in content["shapes"] if entry.get("shape_type") not in _WITHOUT_AREA]
    height, width = content.get("imageHeight"), content.get("imageWidth")
    # A file that is renamed with its image still holds the old name.
    own, stated = PureWindowsPath(str(file)), PureWindowsPath(content.get("imagePath") or "")
    names = (stated.as_posix(), own.name) if stated.stem == own.stem else (own.name, stated.as_posix())
    size = (int(height), int(width)) if height and width else None
    return Export([Drawing(file, names, list(map(_shape, entries)), size, lines=len(content["shapes"]) - len(entries))])


def _shape(entry: Config) -> Shape:
    label, kind = clean(entry["label"]), entry.get("shape_type") or "polygon"
    points = np.array(entry["points"], float).reshape(-1, 2)
    if kind == "mask":
        left, top = map(int, points.min(0))
        return Shape(label, partial(_mask, base64.b64decode(entry["mask"]), top, left))
    if kind == "circle":
        points = ellipse(points[0], [math.dist(*points)] * 2)
    elif kind == "rectangle" and len(points) == 2:
        points = rectangle(*points)
    elif kind not in _OUTLINES:
        raise ValueError(f"the shape type {kind!r} is unknown")
    return Shape(label, partial(polygons, [points]))


def _mask(content: bytes, top: int, left: int, size: Size) -> Patch:
    return placed(painted(png_values(content)), top, left, size)
