"""Which pixels are real, and the scale on which they reach the network."""

import numpy as np
import pytest
from helpers import LABELS, scene
from writers import folder_data, gdal, pillow, tiff

from daformer_pl import UserError
from daformer_pl.core.batch import PADDING
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.data.decoding import read_image, read_raster
from daformer_pl.data.masks import MaskReader

IMAGE, IDS = scene(0, (64, 64))
REAL = np.broadcast_to(np.arange(64) >= 20, (64, 64))
KELVIN = IMAGE / np.float32(10) + 280
png = pillow(".png")


def with_border(image, value):
    return np.where(REAL[..., None], image, np.array(value, image.dtype))


def pair(write, source, target=None):
    write("i/a", source), png("m/a", IDS), write("t/a", source if target is None else target)
    return folder_data()


@pytest.mark.parametrize(
    ("write", "image"),
    [
        (gdal(nodata=0), with_border(IMAGE, 0)),
        (gdal(nodata=65535), with_border(IMAGE.astype(np.uint16), 65535)),
        (gdal(nodata=np.nan), with_border(KELVIN, np.nan)),
        (gdal(nodata=np.nan, compress="lerc"), with_border(KELVIN, np.nan)),
        (gdal(nodata=-3.4e38), with_border(KELVIN, -3.4e38)),
        (gdal(valid=REAL), IMAGE),
        (gdal(), np.dstack([IMAGE, REAL * np.uint8(255)])),
        (png, np.dstack([IMAGE, REAL * np.uint8(255)])),
        (pillow(".png", transparency=(0, 0, 0)), with_border(IMAGE, 0)),
        (tiff(), with_border(KELVIN, -9999)),
        (tiff(), with_border(KELVIN.astype(np.float64), np.finfo(np.float64).min)),
        (tiff(), with_border(IMAGE.astype(np.int16), -32768)),
    ],
)
def test_no_data_reaches_ranges_labels_and_regions(write, image):
    data = pair(write, image)
    source, target = data.streams()
    assert data.survey.class_pixels.tolist() == np.bincount(IDS[REAL]).tolist()
    if data.preprocessing.value_range:
        values = image[REAL]
        assert data.preprocessing.value_range[0] == pytest.approx((values.min(), values.max()), abs=1)
    for stream in (source, target):
        assert np.array_equal(stream.sample(0)[2] != PADDING, REAL)
    assert np.array_equal(source.sample(0)[1], np.where(REAL, IDS, 255))
    assert np.array_equal(source.readers[0].native_mask(0), np.where(REAL, IDS, 255))


def test_a_pixel_with_data_in_some_band_is_real():
    image = IMAGE.copy()
    image[:9, :, 1] = 0
    crop, _, regions = pair(gdal(nodata=0), image).streams()[0].sample(0)
    assert np.array_equal(crop, image) and regions.all()


def test_a_saturated_fourth_band_is_no_transparency():
    image = np.dstack([IMAGE, np.where(np.eye(64), 200, 255).astype(np.uint8)])
    assert np.array_equal(pair(gdal(), image).streams()[0].sample(0)[0], image)


def test_renderings_on_a_clear_ground_have_two_readings():
    data = pair(png, np.dstack([IMAGE, (IDS > 0) * np.uint8(255)]))
    with pytest.raises(UserError, match=r"transparent.*data\.bands=\[0,1,2\]"):
        data.streams()
    image, labels, _ = folder_data(preprocessing=Preprocessing(select=(0, 1, 2))).streams()[0].sample(0)
    assert np.array_equal(image, IMAGE) and np.array_equal(labels, IDS)


def test_a_measurement_that_looks_like_a_fill_value_is_real():
    hounsfield = IMAGE[..., 0].astype(np.int16) * 5 - 1099
    assert hounsfield.min() == -999
    hounsfield[0, 0] = -990
    assert pair(tiff(), hounsfield).streams()[0].sample(0)[2].all()


def test_empty_tiles_are_left_out_and_no_crop_is_empty():
    image = np.pad(KELVIN[:9, :9], ((0, 200), (200, 0), (0, 0)), constant_values=-9999)
    for name in "bc":
        tiff()(f"t/{name}", np.full_like(KELVIN, -9999))
    data = pair(tiff(), KELVIN, image)
    assert len(data.survey.target[0]) == 1
    assert all(data.streams()[1].sample(index)[2].any() for index in range(20))


@pytest.mark.parametrize(("offset", "fill"), [(0, 65535), (30000, 0)])
def test_an_undeclared_border_far_from_the_values_does_not_set_the_range(offset, fill):
    image = IMAGE.astype(np.uint16) * 16 + offset
    value_range = pair(tiff(), with_border(image, fill)).preprocessing.value_range
    assert value_range[0] == pytest.approx((image.min(), image.max()), abs=20)


@pytest.mark.parametrize(
    ("write", "fill", "kind"),
    [(gdal(nodata=-9999), -9999, "i2"), (gdal(nodata=np.nan), np.nan, "f4"), (gdal(valid=REAL), 0, "u1")],
)
def test_a_masks_own_no_data_is_ignored(write, fill, kind):
    file = write("a", np.where(REAL, IDS.astype(float), fill).astype(kind))
    for values in (None, {0: 0, 1: 1, "other": 2}):
        assert np.array_equal(MaskReader(LABELS, values)(file), np.where(REAL, IDS, 255))


def test_no_data_that_is_a_class_id_has_two_readings():
    file = gdal(nodata=0)("a", IDS)
    with pytest.raises(UserError, match=r"'no data'.*\{0:0,1:1,2:2\}.*\{0:ignore,1:1,2:2\}"):
        MaskReader(LABELS, None)(file)
    assert np.array_equal(MaskReader(LABELS, {0: 0, 1: 1, 2: 2})(file), IDS)


def spans(stream):
    return np.ptp(stream.sample(0)[0], axis=(0, 1)) / 65535


def test_bands_in_unlike_units_each_fill_the_range():
    assert spans(pair(tiff(), (IMAGE / 255 * [2, 90, 4000] - [1, 0, 0]).astype("f4")).streams()[0]).min() > 0.99


def test_like_bands_and_a_dimmer_target_keep_their_proportions():
    deep = IMAGE.astype(np.uint16) * 16
    preprocessing = pair(tiff(), deep, deep // 2).preprocessing
    assert len(set(preprocessing.value_range)) == 1 and not preprocessing.domains


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (IMAGE * np.uint16(16), IMAGE * np.uint16(257)),
        (IMAGE * np.uint16(64), IMAGE * np.uint16(16)),
        (IMAGE / np.float32(255), IMAGE * np.uint16(40)),
        (KELVIN, KELVIN - 273),
    ],
)
def test_domains_on_unlike_scales_look_alike_in_training_and_prediction(source, target):
    data = pair(tiff(), source, target)
    crops = [stream.sample(0)[0] for stream in data.streams()]
    assert np.abs(crops[0].astype(int) - crops[1]).max() < 5 and np.ptp(crops[0]) == 65535
    for crop, image in zip(crops, (source, target), strict=True):
        assert np.array_equal(data.preprocessing.conform(image, ""), crop)
    resumed = folder_data(preprocessing=data.preprocessing)
    assert np.array_equal(resumed.streams()[0].sample(0)[0], crops[0])


def test_a_dark_tile_keeps_its_domains_scale():
    dark = tiff()("t/b", IMAGE * np.uint16(8))
    data = pair(tiff(), IMAGE * np.uint16(16), IMAGE * np.uint16(257))
    trained = data.streams()[1].readers[0].image(1)
    assert trained.max() < 3000 and np.array_equal(data.preprocessing.conform(read_image(dark), ""), trained)


@pytest.mark.parametrize("name", ["Normalize", "ToFloat"])
def test_augmentation_cannot_change_the_scale(name):
    pair(png, IMAGE)
    with pytest.raises(UserError, match=f"remove {name}"):
        folder_data(augment=[name]).streams()


@pytest.mark.parametrize("rim", [-9000, -3000])
def test_a_fill_that_resampling_has_blended_sets_no_range(rim):
    image, mask = scene(0)
    image = image[..., 0] / np.float32(255)
    image[:, :6], image[:, 6] = -9999, rim
    tiff()("i/a", image), pillow(".png")("m/a", mask)
    expected = image[:, 7:].min(), image[:, 7:].max()
    assert folder_data(target=False).preprocessing.value_range[0] == pytest.approx(expected, abs=0.01)


def test_no_data_with_a_decimal_comma():
    image = np.float32([[-1.5, 2], [3, 4]])
    raster = read_raster(tiff(extratags=[(42113, "s", 0, "-1,5")])("a", image))
    assert np.array_equal(raster.declared_empty(), image < 0)
