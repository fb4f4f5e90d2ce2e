"""Images, masks and names as users really have them."""

import os
import struct
import unicodedata
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
from helpers import LABELS, save, scene
from PIL import Image, ImageOps

from daformer_pl import ImageSet, LabelSet, UserError
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.data.decoding import plain_header, read_image
from daformer_pl.data.masks import MaskReader
from daformer_pl.data.pairing import find_pairs
from daformer_pl.data.storage import File

COLOURS = np.array([[10, 20, 30], [255, 0, 0], [0, 255, 255]], np.uint8)
TABLE = {"-".join(map(str, colour)): index for index, colour in enumerate(COLOURS)}
IMAGE, MASK = scene(0)


def saved(name, array, **options):
    return File(str(save(name, array, **options)))


def indexed(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    return image


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("grey.png", MASK),
        ("deep.png", MASK.astype(np.uint16)),
        ("float.tif", MASK.astype(np.float32)),
        ("palette.png", indexed(MASK, COLOURS)),
        ("reordered_palette.png", indexed(2 - MASK, COLOURS[::-1])),
        ("rgb.png", COLOURS[MASK]),
        ("rgb.tif", COLOURS[MASK]),
        ("rgba.png", np.dstack([COLOURS[MASK], np.full_like(MASK, 255)])),
    ],
)
def test_every_container_gives_the_same_ids(name, content):
    assert np.array_equal(MaskReader(LABELS, TABLE)(saved(name, content)), MASK)


def test_rgb_files_that_show_only_greys():
    assert np.array_equal(MaskReader(LABELS, None)(saved("ids.png", np.dstack([MASK] * 3))), MASK)
    reader, tile = MaskReader(LABELS, {"255-255-255": "ground", "other": "ignore"}), np.uint8(255) * (MASK > 0)
    for content in (np.dstack([tile] * 3), tile):
        assert np.array_equal(reader(saved("colours.png", content)), 255 - tile)


def test_an_unlabelled_set_leaves_out_the_masks_in_its_tree():
    for name in ("t/images/a.png", "t/masks/a.png", "t/b.png", "t/b_mask.png", "t/label_7.png"):
        save(name, MASK)
    assert [pair.name for pair in find_pairs(ImageSet(images="t"), False, [])] == [
        "b.png",
        "images/a.png",
        "label_7.png",
    ]


def test_images_may_lie_below_their_masks():
    assert paired(["m/i/a.png", "m/a.png"], images="m/i") == ({"m/i/a.png": "m/a.png"}, [])


def test_an_unknown_colour_or_value_is_named_with_its_remedy():
    with pytest.raises(UserError, match=r"a\.png has the unknown colour 252-0-0.*data\.values=\{252-0-0:ignore"):
        MaskReader(LABELS, TABLE)(saved("a.png", np.where(COLOURS[MASK] == (255, 1, 1), np.uint8(252), COLOURS[MASK])))
    with pytest.raises(UserError, match=r"b\.png has the unknown value 100, 200.*data\.values"):
        MaskReader(LABELS, None)(saved("b.png", MASK * 100))


def test_a_grey_mask_follows_a_table_of_greys_unless_it_is_ambiguous():
    reader = MaskReader(LABELS, {"0-0-0": "box", "255-255-255": "bar"})
    assert np.array_equal(reader(saved("a.png", np.uint8(255) * (MASK > 0))), 1 + (MASK > 0))
    with pytest.raises(UserError, match="both class ids and colours"):
        reader(saved("b.png", MASK * 0))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_as_viewers_do(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved("photo.JPG", IMAGE, exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open(file.path)))
    assert np.array_equal(read_image(file), expected)
    assert plain_header(file) == (*expected.shape[:2], orientation)


def test_deep_and_many_banded_files_keep_everything():
    deep = IMAGE.astype(np.uint16) * 16
    cv2.imwrite("deep.png", deep[..., ::-1])
    assert np.array_equal(read_image(File("deep.png")), deep)
    Path("deep.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep, reversible=True))
    assert np.array_equal(read_image(File("deep.jp2")), deep)
    five = np.dstack([deep, deep[..., :2]])
    assert np.array_equal(read_image(saved("a.tif", five, planarconfig="contig", compression="lzw")), five)
    assert np.array_equal(read_image(saved("b.tif", five.transpose(2, 0, 1))), five)


def test_only_an_empty_alpha_band_is_dropped():
    assert np.array_equal(Preprocessing().conform(np.dstack([IMAGE, np.full_like(MASK, 255)]), "a"), IMAGE)
    with pytest.raises(UserError, match="a has 4 bands"):
        Preprocessing().conform(np.dstack([IMAGE, MASK]), "a")


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(side):
    content = bytearray(save("a.png", IMAGE).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    with pytest.raises(UserError, match="150 megapixels"):
        read_image(File("a.png"))


def test_the_class_limit():
    assert len(LabelSet.parse({"names": list(range(255))})) == 255
    with pytest.raises(UserError, match="2 to 255 classes"):
        LabelSet.parse({"names": list(range(256))})


def paired(names, images="i", masks="m"):
    for name in names:
        save(name, MASK)
    problems = []
    pairs = find_pairs(ImageSet(images=images, masks=masks), True, problems)
    return {os.path.relpath(pair.image.path): os.path.relpath(pair.mask.path) for pair in pairs}, problems


@pytest.mark.parametrize(
    "expected",
    [
        {"i/a.jpg": "m/a.png", "i/B.JPG": "m/b.png", "i/x/a.jpg": "m/x/a.png"},
        {"i/a.jpg": "m/a_mask.png", "i/a_1.jpg": "m/a_1_mask.png", "i/10.jpg": "m/10-label.png"},
        {"i/img_1.png": "m/mask_1.png", "i/2_sat.jpg": "m/2_mask.png"},
        {"i/été 1.png": unicodedata.normalize("NFD", "m/été 1.png")},
    ],
)
def test_pairs_by_name(expected):
    assert paired([*expected, *expected.values()]) == (expected, [])


@pytest.mark.parametrize(("mask", "folder"), [("i/a.png", "i"), ("i/a_mask.png", "i"), ("i/masks/a.png", "i/masks")])
def test_masks_may_lie_among_the_images(mask, folder):
    assert paired(["i/a.jpg", mask], masks=folder) == ({"i/a.jpg": mask}, [])


def test_unpaired_and_ambiguous_files_are_reported(caplog):
    pairs, problems = paired(["i/a.png", "i/b.png", "i/c.png", "i/c.jpg", "m/a.png", "m/c.png", "m/z.png"])
    assert pairs == {"i/a.png": "m/a.png"}
    assert "c.jpg" in problems[0] and "b.png has no mask" in problems[1]
    assert "z.png" in caplog.text
