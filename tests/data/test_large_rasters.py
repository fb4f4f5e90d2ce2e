"""Rasters that are read in windows. The limits are lowered, so that small files count as large."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from helpers import LABELS, TINY_NETWORK, load, load_json, scene
from rasterio.transform import from_origin

from daformer_pl import ImageSet, Predictor, UserError
from daformer_pl.core.preprocessing import Domain, Preprocessing
from daformer_pl.data import tiff, windows
from daformer_pl.data.decoding import read_raster
from daformer_pl.data.picture import picture_of
from daformer_pl.data.storage import File
from daformer_pl.data.survey import Survey
from daformer_pl.inference import large
from daformer_pl.inference.predictor import Result

PLACE = {"crs": "EPSG:32633", "transform": from_origin(500_000, 6_000_000, 0.5, 0.5)}
IMAGE, MASK = (np.vstack([np.hstack([scene(9 * y + x)[part] for x in range(7)]) for y in range(5)]) for part in (0, 1))


def geotiff(path, pixels, valid=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    height, width, count = np.atleast_3d(pixels).shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **PLACE, **options) as dataset:
        dataset.write(np.atleast_3d(pixels).transpose(2, 0, 1))
        if valid is not None:
            dataset.write_mask(valid)
    return File(str(path))


@pytest.fixture
def lowered(monkeypatch):
    def lower():
        monkeypatch.setattr(tiff, "MAX_PIXELS", 50_000)
        monkeypatch.setattr(windows, "SIDE", 100)
        monkeypatch.setattr(large, "SIDE", 256)

    return lower


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (IMAGE, {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "valid": MASK > 0}),
        (IMAGE.astype(np.uint16) * 9, {"interleave": "band", "compress": "lzw", "nodata": 360}),
        (np.where(MASK, IMAGE[..., 0], np.nan).astype(np.float32), {"nodata": np.nan}),
        (np.dstack([IMAGE, np.uint8(255) * (np.indices(MASK.shape)[1] > 250)]), {"alpha": "yes", "photometric": "rgb"}),
        (MASK % 2, {"nbits": 1}),
    ],
)
def test_windows_hold_what_the_whole_file_does(lowered, pixels, options):
    file = geotiff("a.tif", pixels, **options)
    whole = picture_of(read_raster(file))
    gaps = np.zeros(np.atleast_3d(whole.pixels).shape, bool) if whole.missing is None else whole.missing
    lowered()
    for page, box in enumerate(windows.training_windows(MASK.shape)):
        part = picture_of(read_raster(file, page))
        np.testing.assert_array_equal(gaps[box], False if part.missing is None else part.missing)
        found = np.atleast_3d(part.pixels)[..., : gaps.shape[2]]
        error = np.abs(found.astype(float) - np.atleast_3d(whole.pixels)[box])[~gaps[box]]
        assert error.sum() <= (
            5 * error.size if options.get("compress") == "jpeg" else 0
        )  # JPEG decoders smooth differently


def test_a_scan_counts_every_labelled_pixel_once_and_names_faults(lowered):
    lowered()
    mask = MASK.copy()
    mask[:, :120] = 255
    geotiff("images/a.tif", IMAGE)
    geotiff("masks/a.tif", mask)

    def survey(images="images", **options):
        return Survey.take(LABELS, [ImageSet(images=images, masks="masks", **options)], [], [])

    assert len(survey().source[0]) == 12
    assert survey().class_pixels.tolist() == np.bincount(mask.ravel())[:3].tolist()
    assert "Remove resize" in survey(resize=(64, 64)).problems[0]
    assert "Unpack it" in survey(shutil.make_archive("images", "zip", "images")).problems[0]
    geotiff("masks/a.tif", mask[:-1])
    assert "is 560×319, but its image" in survey().problems[0]


def test_a_raster_is_source_target_and_scored(run, lowered):
    lowered()
    geotiff("image.tif", IMAGE)
    geotiff("mask/image.tif", MASK)
    data = ["data.source.images=image.tif", "data.source.masks=mask", "data.target.images=image.tif"]
    settings = ["experiment=folders", *data, "data.classes=[ground,box,bar]", *TINY_NETWORK, "trainer.accelerator=cpu"]
    run("train", *settings, "schedule.steps=2", "schedule.warmup=0", "run_dir=run")
    run("evaluate", "checkpoint=run", "output=scored")
    assert load_json("scored/metrics.json")["iou"] == load_json("run/metrics.json")["iou"]


def test_a_prediction_in_windows_is_that_of_the_whole(run, trained, lowered, monkeypatch):
    def by_neighbourhood(self, images, size, confidence):
        return [Result(cv2.blur(image[..., 0], (15, 15)) // 86, np.ones(size, np.float32)) for image in images]

    monkeypatch.setattr(Predictor, "predict_prepared", by_neighbourhood)
    image = IMAGE.copy()
    image[:, :300] = 0
    geotiff("a.tif", image, nodata=0)
    command = "predict", f"checkpoint={trained}", "input=a.tif", "confidence=true"
    run(*command, "output=whole")
    lowered()
    run(*command, "output=out")
    for folder in ("whole", "out"):
        with rasterio.open(f"{folder}/masks/a.tif") as dataset:
            assert (dataset.crs, dataset.transform, dataset.nodata) == (PLACE["crs"], PLACE["transform"], 255)
            assert dataset.profile["tiled"] and dataset.compression
            assert dataset.colormap(1)[2][:3] == LABELS.palette[2]
    found, expected = load("out/masks/a.tif"), load("whole/masks/a.png")
    assert (found[:, :300] == 255).all() and np.array_equal(found, expected)
    assert np.array_equal(load("out/confidence/a.tif") > 0, found != 255)
    assert load("out/overlays/a.jpg").shape == image.shape
    with pytest.raises(UserError, match="in windows"):
        Predictor.load(trained)("a.tif")


def test_all_windows_get_the_value_range_of_the_nearest_set(lowered):
    lowered()
    pixels = IMAGE[..., :1].astype(np.uint16).repeat(3, 2) * 200
    pixels[:110] //= 16
    domains = [
        Domain(value_range=[(0, top)] * 3, least=[top / 4] * 3 + [0] * 3, most=[top * 0.7] * 3 + [top / 2] * 3)
        for top in (4095, 65535)
    ]
    how = Preprocessing(value_range=[(0, 4095)], domains=domains)
    assert large._value_range(how, geotiff("a.tif", pixels), MASK.shape) == ((0, 65535),) * 3


def test_windows_are_suggested_for_labelling(run, trained, lowered):
    lowered()
    geotiff("a.tif", IMAGE)
    run("suggest", f"checkpoint={trained}", "input=a.tif", "count=2", "output=out")
    survey = Survey.take(LABELS, [ImageSet(images="out/images", masks="out/labelme")], [], [])
    assert not survey.problems and len(survey.source[0]) == 2
