"""One prediction as the contents of its files, by their paths below the output folder."""

from pathlib import Path

import numpy as np

from daformer_pl.core.drawing import encoded_picture, overlay
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.data.geo import encoded_geotiff
from daformer_pl.data.storage import File
from daformer_pl.inference.batching import Frame
from daformer_pl.inference.predictor import Result

WORLD_FILES = {**dict.fromkeys((".wld", ".j2w", ".tfw", ".jgw", ".pgw"), ".pgw"), ".prj": ".prj"}


def map_files(name: str, frame: Frame, result: Result) -> dict[str, bytes]:
    """The mask and the confidence as PNG and, for an image with a georeference, also as GeoTIFF."""
    maps = {"masks": result.mask}
    if result.confidence is not None:
        maps["confidence"] = (result.confidence * 255).round().astype(np.uint8)
    files = {}
    for subfolder, values in maps.items():
        files[f"{subfolder}/{name}.png"] = encoded_picture(values, ".png")
        if frame.georeference:
            no_data = IGNORE if subfolder == "masks" else 0
            files[f"{subfolder}/{name}.tif"] = encoded_geotiff(values, frame.georeference, no_data)
    return files


def image_files(name: str, source: File, frame: Frame, result: Result, overlay_in: LabelSet | None) -> dict[str, bytes]:
    """The maps, the world files that lie beside `source`, and an overlay in the colours of `overlay_in`."""
    name = name if frame.page is None else f"{name}/{frame.page:06}"
    files = map_files(name, frame, result)
    for suffix, ours in WORLD_FILES.items():
        if (beside := Path(str(source)).with_suffix(suffix)).is_file():
            files[f"masks/{name}{ours}"] = beside.read_bytes()
    if overlay_in:
        files[f"overlays/{name}.jpg"] = encoded_picture(overlay(frame.pixels, result.mask, overlay_in), ".jpg")
    return files
