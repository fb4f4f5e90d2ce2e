"""However one image and one mask are saved, the same arrays come back."""

import numpy as np
import pytest
import tifffile
from helpers import scene
from PIL import Image
from writers import folder_data, gdal, jpeg_2000, opencv, pages, paletted, pillow, shallow_png, tiff

from daformer_pl import LabelSet, UserError
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.data.decoding import read_image
from daformer_pl.data.masks import MaskReader
from daformer_pl.data.storage import File

COLOURS = np.array([[0, 0, 0], [200, 30, 30], [30, 30, 200], [9, 250, 9]], np.uint8)
LOSSLESS = {
    **{f"pillow {suffix}": pillow(suffix) for suffix in (".png", ".bmp", ".tif")},
    **{f"opencv {suffix}": opencv(suffix) for suffix in (".png", ".bmp", ".tiff")},
    **{f"{codec} tiff": tiff(compression=codec) for codec in (None, "lzw", "zstd", "packbits", "png")},
    "webp": pillow(".webp", lossless=True),
    "jpeg 2000": jpeg_2000(),
    "big-endian, tiled bigtiff": tiff(byteorder=">", tile=(16, 16), bigtiff=True),
    "imagej": tiff(imagej=True),
    "ome": tiff(ome=True),
    "turned tiff": tiff(np.rot90, extratags=[(274, "H", 1, 6)]),
    "gdal": gdal(compress="deflate"),
    "gdal by band, with overviews": gdal(interleave="band", overviews=True),
    "opaque alpha": pillow(".png", lambda image: image.convert("RGBA")),
    "tiff named png": pillow(".png", format="TIFF"),
    "png named tif": pillow(".tif", format="PNG"),
}
GREY = {
    "pgm": pillow(".pgm"),
    "gif": pillow(".gif"),
    "grey and alpha": pillow(".tif", lambda image: image.convert("LA")),
    "white is zero": tiff(np.invert, photometric="miniswhite"),
    "one band": tiff(lambda array: array[..., None]),
}
MANY_BANDS = {
    "bands last": tiff(),
    "bands first": tiff(lambda array: array.transpose(2, 0, 1)),
    "samples": tiff(photometric="minisblack", planarconfig="contig"),
    "imagej": tiff(lambda array: array.transpose(2, 0, 1), imagej=True),
    "ome": tiff(lambda array: array.transpose(2, 0, 1), ome=True),
    "pages": lambda stem, array: pages()(stem, array.transpose(2, 0, 1).copy()),
    "gdal": gdal(),
    "gdal by band": gdal(interleave="band"),
}
MASKS = {
    **LOSSLESS,
    **GREY,
    **{kind: tiff(lambda ids, kind=kind: ids.astype(kind)) for kind in ("u2", "i2", "i8", "f2", "f4", "f8")},
    **{f"palette {suffix}": paletted(suffix, COLOURS) for suffix in (".png", ".tif", ".bmp")},
    **{f"{bits}-bit png": shallow_png(bits) for bits in (2, 4)},
    **{f"{bits}-bit tiff": gdal(nbits=bits) for bits in (2, 4)},
    "palette gif": paletted(".gif", COLOURS, optimize=False),
    "palette with a clear ground": paletted(".png", COLOURS, transparency=0),
    "gdal palette": gdal(colours=COLOURS),
    "adaptive palette": lambda stem, ids: paletted(".png", [[3 - index] * 3 for index in range(4)])(stem, 3 - ids),
    "16-bit png": lambda stem, ids: opencv(".png")(stem, ids.astype(np.uint16)),
    "one-hot": tiff(lambda ids: np.eye(4, dtype=np.uint8)[ids]),
    "one-hot floats in pages": tiff(lambda ids: np.eye(4, dtype="f4")[ids].transpose(2, 0, 1), imagej=True),
}
COLOUR_MASKS = {
    **LOSSLESS,
    "cmyk": pillow(".tif", lambda image: image.convert("CMYK")),
    "adaptive palette": pillow(".gif"),
    "layer": lambda stem, rgb: pillow(".png")(stem, np.dstack([rgb, np.uint8(255) * rgb.any(2)])),
}


@pytest.mark.parametrize("seed", range(3))
def test_every_encoding_gives_the_same_arrays(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(33, 70, 2)
    image, ids = rng.integers(0, 256, (height, width, 3), np.uint8), rng.integers(0, 4, (height, width), np.uint8)
    deep, grey = rng.integers(0, 65536, (height, width, 5), np.uint16), image[..., 0].copy()
    labels = LabelSet(names=tuple("abcd"))

    def check(writers, saved, expected, read):
        for name, write in writers.items():
            assert np.array_equal(read(write("file", saved)), expected), name

    def as_rgb(file):
        return Preprocessing().conform(read_image(file), "")

    check(LOSSLESS | {"cmyk": COLOUR_MASKS["cmyk"]}, image, image, as_rgb)
    check(LOSSLESS | GREY, grey, np.dstack([grey] * 3), as_rgb)
    for bits in (1, 2, 4):
        top, values = 2**bits - 1, grey >> (8 - bits)
        shown = np.dstack([values * (255 // top)] * 3)
        check({"png": shallow_png(bits), "tiff": gdal(nbits=bits)}, values, shown, as_rgb)
        check({"white is zero": gdal(nbits=bits, photometric="miniswhite")}, top - values, shown, as_rgb)
    check(MANY_BANDS, deep, deep, read_image)
    check(MANY_BANDS, deep.astype(np.float32), deep, read_image)
    sixteen = {"png": opencv(".png"), "jp2": jpeg_2000(), "tiff": tiff(byteorder=">"), "gdal": gdal()}
    check(sixteen, deep[..., :3].copy(), deep[..., :3], read_image)
    check(sixteen | {"white is zero": GREY["white is zero"]}, deep[..., 0].copy(), deep[..., 0], read_image)
    check(MASKS, ids, ids, MaskReader(labels, None))
    table = {"-".join(map(str, colour)): index for index, colour in enumerate(COLOURS)}
    check(COLOUR_MASKS, COLOURS[ids], ids, MaskReader(labels, table))


@pytest.mark.parametrize(
    "write",
    [
        *(pillow(".tif", lambda image, mode=mode: image.convert(mode)) for mode in ("LAB", "YCbCr")),
        pillow(".jpg", lambda image: image.convert("CMYK"), quality=98),
        pillow(".tif", compression="jpeg", quality=98),
        gdal(compress="jpeg", photometric="ycbcr", jpeg_quality=98),
    ],
)
def test_other_colour_spaces_look_as_in_a_viewer(write):
    image = np.array(Image.fromarray(scene(0, (8, 10))[0]).resize((80, 64)))
    assert np.abs(read_image(write("a", image)).astype(int) - image).mean() < 2


def page_by_page(stem, stack):
    file = tiff()(stem, stack[0])
    for page in stack[1:]:
        tifffile.imwrite(file.path, page, append=True)
    return file


STACKS = {
    "imagej slices": tiff(imagej=True, metadata={"axes": "ZYX"}),
    "imagej by default": tiff(imagej=True),
    "ome frames": tiff(ome=True, metadata={"axes": "TYX"}, compression="zlib"),
    "imagej beyond 4 GB": tiff(imagej=True, truncate=True, byteorder=">", metadata={"axes": "ZYX"}),
    "array": tiff(),
    "array of one band": tiff(lambda stack: stack[..., None]),
    "opencv": pages(),
    "appended": page_by_page,
}


def scenes(first, count=6):
    return map(np.stack, zip(*map(scene, range(first, first + count)), strict=True))


@pytest.mark.parametrize("write", STACKS.values(), ids=STACKS)
def test_a_stack_is_so_many_images(write):
    images, masks = scenes(0)
    write("i/a", images[..., 0].copy()), write("m/a", masks), write("t/a", images[:5, ..., 1].copy())
    data = folder_data()
    source, target = (stream.readers[0] for stream in data.streams())
    (held_out,) = data.survey.validation[0].records
    kept = [page for page in range(6) if page != held_out.page]
    assert (len(source), len(target), data.preprocessing.bands) == (5, 5, 3)
    for index, page in enumerate(kept):
        assert np.array_equal(source.image(index)[..., 2], images[page, ..., 0])
        assert np.array_equal(source.mask(index), masks[page])
        assert np.array_equal(target.image(index)[..., 0], images[index, ..., 1])


@pytest.mark.parametrize(
    ("bands", "write"),
    [
        (3, tiff()),
        (5, tiff()),
        (2, tiff(lambda stack: stack.transpose(0, 3, 1, 2), imagej=True, metadata={"axes": "ZCYX"})),
        (2, tiff(lambda stack: stack.transpose(3, 0, 1, 2), ome=True, metadata={"axes": "CZYX"})),
    ],
)
def test_the_images_of_a_stack_keep_their_bands(bands, write):
    stack = np.random.default_rng(0).integers(0, 255, (6, 40, 50, bands), np.uint8)
    file = write("a", stack)
    assert np.array_equal([read_image(file, page) for page in range(6)], stack)
    with pytest.raises(UserError, match="stack of 6"):
        read_image(file)


def test_slices_with_one_mask_have_two_readings():
    images, masks = scenes(0)
    STACKS["imagej slices"]("i/a", images[..., 0].copy()), tiff()("m/a", masks[0])
    with pytest.raises(UserError, match=r"a\.tif is a stack.*mask for each slice.*data\.pages=bands"):
        folder_data(target=False).streams()
    assert folder_data(target=False, source={"pages": "bands"}).preprocessing.bands == 6


@pytest.mark.parametrize(
    ("array", "cause"), [(np.zeros((2, 5, 40, 50)), "two axes"), (np.zeros((9, 9), "c8"), "complex")]
)
def test_arrays_that_are_no_images_are_refused(array, cause):
    with pytest.raises(UserError, match=cause):
        read_image(tiff()("a", array), 0)


def test_pages_of_different_sizes_are_not_dropped():
    image = Image.fromarray(scene(0)[0])
    image.save("a.tif", save_all=True, append_images=[image.resize((8, 6))])
    assert np.array_equal(read_image(File("a.tif")), image)
    image.save("a.tif", save_all=True, append_images=[image.resize((70, 60))])
    with pytest.raises(UserError, match="pages of different sizes"):
        read_image(File("a.tif"))


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_an_animation_is_not_taken_for_its_first_frame(suffix):
    image, mask = scene(0)
    pillow(suffix, save_all=True, append_images=[Image.fromarray(scene(1)[0])])("i/a", image)
    pillow(".png")("m/a", mask)
    with pytest.raises(UserError, match=rf"a\{suffix} is an animation.*Save each frame"):
        folder_data(target=False).streams()


def test_a_photographs_preview_is_no_frame():
    file = pillow(".jpg", format="MPO", save_all=True, append_images=[Image.new("RGB", (8, 6))])("a", scene(0)[0])
    assert read_image(file).shape == (64, 80, 3)


def test_a_batch_of_one_is_that_image():
    image = np.random.default_rng(0).random((40, 50, 6), np.float32)
    assert np.array_equal(read_image(tiff()("a", image.transpose(2, 0, 1)[None])), image)
    assert np.array_equal(read_image(tiff()("b", image[None, None, ..., 0])), image[..., 0])


@pytest.mark.parametrize(("names", "values"), [("abc", None), ("ab", {0: 0, "other": 1})])
def test_class_ids_do_not_survive_jpeg(names, values):
    with pytest.raises(UserError, match=r"a\.jpg has classes whose values its compression.*PNG"):
        MaskReader(LabelSet(names=tuple(names)), values)(pillow(".jpg")("a", scene(1)[1].clip(0, 1)))
