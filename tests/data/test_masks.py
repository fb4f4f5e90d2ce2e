"""Masks that need no setting are read rightly, and those with two readings are refused with a remedy that works."""

import re

import cv2
import numpy as np
import pytest
from helpers import LABELS, scene
from PIL import Image
from writers import folder_data, gdal, paletted, pillow, tiff

from daformer_pl import DomainDataModule, ImageSet, LabelSet, UserError
from daformer_pl.core.labels import CITYSCAPES
from daformer_pl.data.masks import MaskReader

TWO = LabelSet(names=("ground", "box"))
IMAGE, IDS = scene(0)
DISC = cv2.circle(np.zeros((64, 80), np.uint8), (40, 30), 17, 1, -1)
WHITE_DISC = DISC * np.uint8(255)
BLACK, WHITE, RED, BLUE = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 0, 255)
png = pillow(".png")


def layer(colour, hidden, opacity=WHITE_DISC):
    return np.dstack([np.array([hidden, colour], np.uint8)[DISC], opacity])


@pytest.mark.parametrize(
    ("write", "content"),
    [
        (png, WHITE_DISC),
        (png, DISC.astype(bool)),
        (png, DISC * np.uint16(65535)),
        (png, cv2.GaussianBlur(WHITE_DISC, (3, 3), 0.6)),
        (pillow(".gif"), WHITE_DISC),
        (pillow(".tif", compression="group4"), DISC.astype(bool)),
        (pillow(".jpg"), WHITE_DISC),
        (pillow(".jpg", quality=50), np.dstack([WHITE_DISC] * 3)),
        (pillow(".webp"), WHITE_DISC),
        (tiff(), WHITE_DISC.astype(np.float32)),
        (tiff(), np.eye(2, dtype=np.uint8)[DISC]),
        (tiff(), np.stack([DISC == 0, DISC == 1])),
        (tiff(photometric="minisblack", planarconfig="contig"), np.eye(2, dtype=np.uint8)[DISC] * 255),
        (gdal(nodata=0), DISC),
        (paletted(".png", [WHITE, RED]), DISC),
        (png, layer(RED, RED)),
        (png, layer(BLACK, BLACK)),
        (png, layer(WHITE, WHITE)),
        (png, layer(WHITE, BLACK)),
        (png, layer(BLACK, BLACK, DISC)),
        (png, np.dstack([DISC * 0, WHITE_DISC])),
    ],
)
def test_two_plain_classes_need_no_setting(write, content):
    assert np.array_equal(MaskReader(TWO, None)(write("a", content)), DISC)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({0: "ground", 255: "box"}, DISC),
        ({0: "ground", "other": "box"}, DISC),
        ({0: "box", 255: "ground"}, 1 - DISC),
        ({"0-0-0": "ground", "255-255-255": "box"}, DISC),
    ],
)
def test_jpeg_noise_is_never_a_class(values, expected):
    for content in (WHITE_DISC, np.dstack([WHITE_DISC] * 3)):
        assert np.array_equal(MaskReader(TWO, values)(pillow(".jpg")("a", content)), expected)


@pytest.mark.parametrize(
    ("write", "content"),
    [
        (png, cv2.GaussianBlur(WHITE_DISC, (0, 0), 4)),
        (tiff(), cv2.GaussianBlur(DISC.astype(np.float32), (0, 0), 1)),
        (pillow(".jpg"), DISC * 100),
        (pillow(".jpg", subsampling=0), np.dstack([WHITE_DISC, DISC * 0, DISC * 0])),
    ],
)
def test_the_threshold_that_is_suggested_gives_the_true_mask(write, content):
    file = write("a", content)
    with pytest.raises(UserError) as refusal:
        MaskReader(TWO, None)(file)
    threshold = float(re.search(r"pass 'data\.threshold=([\d.]+)'", str(refusal.value))[1])
    reader = MaskReader(TWO, None, threshold=threshold)
    assert (reader(file) != DISC).sum() < 0.07 * DISC.sum()
    assert np.array_equal(reader(png("ids", DISC)), DISC)


@pytest.mark.parametrize("write", [png, pillow(".jpg")])
def test_a_third_grey_is_not_taken_for_a_soft_edge(write):
    with pytest.raises(UserError, match="unknown value"):
        MaskReader(TWO, None)(write("a", np.array([0, 128, 255], np.uint8)[IDS]))


@pytest.mark.parametrize(
    ("write", "content"),
    [
        (paletted(".png", [WHITE, BLACK]), 1 - DISC),
        (paletted(".bmp", [WHITE, BLACK, RED]), 1 - DISC),
        (tiff(photometric="miniswhite"), DISC == 0),
        (tiff(photometric="miniswhite"), ~WHITE_DISC),
    ],
)
def test_white_first_has_two_readings(write, content):
    file = write("a", content)
    with pytest.raises(UserError, match=r"by value or by what a viewer shows.*ground:\[0,0,0\].*box:\[0,0,0\]"):
        MaskReader(TWO, None)(file)
    assert np.array_equal(MaskReader(TWO, {"0-0-0": "ground", "255-255-255": "box"})(file), DISC)
    assert np.array_equal(MaskReader(TWO, {"0-0-0": "box", "255-255-255": "ground"})(file), 1 - DISC)
    assert np.array_equal(MaskReader(TWO, {0: "ground", 255: "box"})(file), DISC)


def test_a_blank_white_is_zero_tile_is_the_first_class():
    for stored in (0, 255):
        assert not MaskReader(LABELS, None)(tiff(photometric="miniswhite")("a", np.full_like(IDS, stored))).any()


def test_a_resumed_run_keeps_the_stored_values():
    png("i/a", IMAGE), tiff()("m/a", DISC.astype(bool))
    with pytest.raises(UserError, match="white-is-zero"):
        folder_data(2, target=False).streams()
    assert np.array_equal(folder_data(2, False, source={"settled": True}).streams()[0].readers[0].mask(0), DISC)


def test_255_beside_1_may_be_unlabelled():
    png("i/a", IMAGE), png("m/a", DISC), png("i/b", IMAGE[::-1]), png("m/b", WHITE_DISC)
    with pytest.raises(UserError, match=r"b\.png holds 0 and 255.*255:1.*255:ignore"):
        folder_data(2, target=False).streams()


def test_layers_with_colours():
    reader = MaskReader(TWO, {"0-0-0": "ground", "255-0-0": "box"})
    for content in (layer(RED, RED), layer(RED, WHITE), layer(RED, BLACK, DISC * 128)):
        assert np.array_equal(reader(png("a", content)), DISC)
    assert not reader(png("a", layer(RED, RED, DISC * 0))).any()


def test_transparency_beside_a_painted_ground_has_two_readings():
    opacity = np.where(np.arange(80) < 9, 0, np.full_like(IDS, 255))
    file = png("a", np.dstack([IDS, opacity]))
    with pytest.raises(UserError, match=r"transparent:NAME.*transparent:ignore"):
        MaskReader(LABELS, None)(file)
    assert np.array_equal(MaskReader(LABELS, {"transparent": "ignore"})(file), np.where(opacity, IDS, 255))


def test_planes_that_are_not_surely_one_hot_are_refused():
    with pytest.raises(UserError, match=r"one-hot.*BGR.*box:\[0,1,0\]"):
        MaskReader(LABELS, None)(png("a", np.eye(3, dtype=np.uint8)[IDS]))
    with pytest.raises(UserError, match=r"2 bands.*one-hot planes of the 3 classes"):
        MaskReader(LABELS, None)(tiff()("a", np.eye(3, dtype=np.uint8)[IDS][..., 1:]))


def test_palettes_must_agree_between_sets():
    png("i/a", IMAGE), paletted(".png", [BLACK, RED, BLUE])("m/a", IDS)
    png("vi/a", IMAGE[::-1]), paletted(".png", [BLACK, BLUE, RED])("vm/a", np.array([0, 2, 1], np.uint8)[IDS])
    with pytest.raises(UserError, match=r"vm/a\.png has the colour .* palette index.*data\.colours"):
        folder_data(target=False, val=True).streams()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return pillow(".png", exif=tags)


@pytest.mark.parametrize(("orientation", "turns", "size"), [(3, 2, (64, 80)), (6, 1, (64, 64))])
def test_a_rotation_that_no_size_shows_has_two_readings(orientation, turns, size):
    image, ids = scene(0, size)
    exif(orientation)("i/a", np.rot90(image, turns))
    for drawn, content in {"upright": ids, "stored": np.rot90(ids, turns)}.items():
        png("m/a", content)
        with pytest.raises(UserError, match=r"a\.png is turned by an EXIF tag.*=upright.*=stored"):
            folder_data(target=False).streams()
        reader = folder_data(target=False, source={"mask_orientation": drawn}).streams()[0].readers[0]
        assert np.array_equal(reader.image(0), image) and np.array_equal(reader.mask(0), ids)
    exif(orientation)("m/a", np.rot90(ids, turns))
    assert np.array_equal(folder_data(target=False).streams()[0].readers[0].mask(0), ids)


def test_one_oblong_photo_shows_how_all_masks_were_drawn():
    exif(3)("i/a", np.rot90(IMAGE, 2)), exif(6)("i/b", np.rot90(IMAGE)), png("m/a", IDS), png("m/b", IDS)
    assert np.array_equal(folder_data(target=False).streams()[0].readers[0].mask(0), IDS)


def test_bdd100k_is_scored_without_its_portrait_images(caplog):
    for name, image in {"a": IMAGE, "b": np.rot90(IMAGE)}.items():
        pillow(".jpg")(f"data/bdd100k/10k/val/{name}", image), png(f"data/bdd100k/labels/val/{name}_train_id", IDS)
    data = DomainDataModule(CITYSCAPES, [], [], [ImageSet(dataset="bdd100k", split="val")])
    assert [pair.name for pair in data.survey.validation[0].pairs] == ["a.png"] and "b.jpg" in caplog.text
