"""One prediction as the contents of its files, by their paths below the output folder."""

from pathlib import Path

import numpy as np

from daformer_pl.core.drawing import encoded_picture, overlay
from daformer_pl.core.labels import IGNORE, Colour, LabelSet
from daformer_pl.data.geo import encoded_geotiff
from daformer_pl.data.storage import File
from daformer_pl.inference.batching import Frame
from daformer_pl.inference.predictor import Result

WORLD_FILES = ".wld", ".j2w", ".tfw", ".jgw", ".pgw"


def maps_of(result: Result) -> dict[str, np.ndarray]:
    """In bytes, by their subfolders."""
    maps = {"masks": result.mask}
    if result.confidence is not None:
        maps["confidence"] = (result.confidence * 255).round().astype(np.uint8)
    return maps


def legend(subfolder: str, labels: LabelSet) -> tuple[int, list[Colour]]:
    """A map's "no data" value, and its colour table."""
    return (IGNORE, labels.palette) if subfolder == "masks" else (0, [])


def world_files(name: str, source: File, suffix: str) -> dict[str, bytes]:
    """Those that lie beside `source`, for a mask whose own world file has `suffix`."""
    beside = {Path(str(source)).with_suffix(theirs): suffix for theirs in WORLD_FILES}
    beside[Path(str(source)).with_suffix(".prj")] = ".prj"
    return {f"masks/{name}{ours}": path.read_bytes() for path, ours in beside.items() if path.is_file()}


def map_files(name: str, frame: Frame, result: Result, labels: LabelSet) -> dict[str, bytes]:
    """The mask and the confidence as PNG and, for an image with a georeference, also as GeoTIFF."""
    files = {}
    for subfolder, values in maps_of(result).items():
        files[f"{subfolder}/{name}.png"] = encoded_picture(values, ".png")
        if frame.georeference:
            files[f"{subfolder}/{name}.tif"] = encoded_geotiff(values, frame.georeference, *legend(subfolder, labels))
    return files


def image_files(
    name: str, source: File, frame: Frame, result: Result, labels: LabelSet, overlays: bool
) -> dict[str, bytes]:
    """The maps, the world files that lie beside `source`, and an overlay."""
    name = name if frame.page is None else f"{name}/{frame.page:06}"
    files = map_files(name, frame, result, labels) | world_files(name, source, ".pgw")
    if overlays:
        files[f"overlays/{name}.jpg"] = encoded_picture(overlay(frame.pixels, result.mask, labels), ".jpg")
    return files
