"""python benchmarks/large_raster.py FOLDER [SIDE [SHARE]]

Checks, trains on and predicts one generated GeoTIFF of SIDE² pixels (40,000) with a tiny network, and prints each
command's time and peak memory. SHARE (1) of its rows have data. FOLDER needs 3 bytes for each such pixel.
"""

import os
import sys
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin
from rasterio.windows import Window
from run import command

from daformer_pl.data.geo import bounded_cache, map_writer

BLOCK = 1024
PLACE = {"crs": "EPSG:32633", "transform": from_origin(500_000, 6_000_000, 0.5, 0.5)}
NETWORK = ["encoder.name=test_resnet", "encoder.weights=null", "decoder=segformer", "decoder.width=8"]


def write(folder: Path, side: int, share: float) -> None:
    """Fields of three classes, whose colours give them away."""
    rng = np.random.default_rng(0)
    colours = np.array([[40, 90, 40], [200, 120, 60], [90, 160, 210]], np.uint8)
    noise = rng.integers(40, size=(3, BLOCK, BLOCK), dtype=np.uint8)
    layout = {"count": 3, "dtype": "uint8", "nodata": 0, "tiled": True, "sparse_ok": True, "bigtiff": "yes"}
    (folder / "masks").mkdir(parents=True, exist_ok=True)
    with (
        bounded_cache(),
        rasterio.open(folder / "scene.tif", "w", "GTiff", side, side, **layout, **PLACE) as image,
        map_writer(folder / "masks/scene.tif", (side, side), PLACE, 255) as mask,
    ):
        for top in range(0, round(side * share), BLOCK):
            for left in range(0, side, BLOCK):
                height, width = min(BLOCK, side - top), min(BLOCK, side - left)
                fields = rng.integers(3, size=(BLOCK // 128,) * 2, dtype=np.uint8)
                ids, pixels = (each.repeat(128, -1).repeat(128, -2) for each in (fields, colours.T[:, fields]))
                image.write((pixels + noise)[:, :height, :width], window=Window(left, top, width, height))
                mask.write(ids[:height, :width], 1, window=Window(left, top, width, height))


def main(folder: Path, side: int, share: float) -> None:
    os.environ["DAFORMER_CACHE"] = str(folder / "cache")
    scene = folder / "scene.tif"
    if not scene.exists():
        write(folder, side, share)
    data = [f"data.source.images={scene}", f"data.source.masks={folder}/masks", f"data.target.images={scene}"]
    settings = ["experiment=folders", *data, "data.classes=[grass,soil,water]", *NETWORK, f"run_dir={folder}/run"]
    schedule = ["data.crop=256", "schedule.steps=30", "schedule.warmup=0", "schedule.rate=3e-3"]
    print("check:", command("check", *settings), flush=True)
    print("train:", command("train", *settings, *schedule), flush=True)
    print("predict:", command("predict", f"checkpoint={folder}/run", f"input={scene}", f"output={folder}/predicted"))


if __name__ == "__main__":
    given = dict(enumerate(sys.argv[2:]))
    main(Path(sys.argv[1]), int(given.get(0, 40_000)), float(given.get(1, 1)))
