"""What `predict` writes for maps and stacks, and that the exported graph agrees with it."""

import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import rasterio
import rasterio.shutil
import tifffile
import torch
from helpers import load, scene, tiny_overrides
from PIL import Image
from rasterio.control import GroundControlPoint
from writers import PLACE, folder_data, gdal, pillow, tiff

from daformer_pl import Predictor, UserError
from daformer_pl.core.drawing import save_picture
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.inference.deployed import Deployed
from daformer_pl.inference.onnx_export import export_onnx

IMAGE, IDS = scene(0)


def test_georeference_and_no_data_survive(run, trained):
    image = IMAGE.copy()
    image[:, :30] = 0
    points = [GroundControlPoint(row, column, 9 + column, 50 - row) for row, column in ((0, 0), (0, 80), (64, 0))]
    tilted = PLACE | {"transform": PLACE["transform"] @ rasterio.Affine.rotation(30)}
    gdal(nodata=0, endianness="big")("in/big", image)
    gdal(place=tilted)("in/tilted", IMAGE)
    gdal(place={"crs": "EPSG:4326", "gcps": points})("in/points", IMAGE)
    tiff()("in/plain", IMAGE)
    rasterio.shutil.copy("in/tilted.tif", "in/wavelet.jp2", driver="JP2OpenJPEG")
    with zipfile.ZipFile("in.zip", "w") as archive:
        for path in Path("in").iterdir():
            archive.write(path, path.name)
    for source in ("in", "in.zip"):
        run("predict", f"checkpoint={trained}", f"input={source}", f"output=of_{source[-2:]}", "confidence=true")
        masks = Path(f"of_{source[-2:]}/masks")
        assert sorted(path.stem for path in masks.glob("*.tif")) == ["big", "points", "tilted", "wavelet"]
        for name, place in {"big": PLACE, "tilted": tilted}.items():
            with rasterio.open(masks / f"{name}.tif") as mask:
                assert (mask.crs, mask.transform, mask.nodata) == (place["crs"], place["transform"], 255)
        with rasterio.open(masks / "points.tif") as mask:
            assert [point.x for point in mask.gcps[0]] == [9, 89, 9] and mask.gcps[1] == "EPSG:4326"
        for mask in (load(masks / "big.tif"), load(masks / "big.png"), Predictor.load(trained)("in/big.tif")):
            assert np.array_equal(mask == 255, ~image.any(2))
    assert not load("of_in/confidence/big.png")[:, :30].any()


def test_a_stack_gets_a_mask_for_each_image(run, trained):
    stack = np.stack([scene(seed)[0][..., 0] for seed in range(5)])
    tiff(imagej=True, metadata={"axes": "ZYX"})("in/slices", stack), tiff()("in/array", stack)
    command = "predict", f"checkpoint={trained}", "input=in", "output=out", "precision=32"
    assert "array.tif has 5 pages" in run(*command, fails=True)
    run(*command, "pages=images")
    predictor = Predictor.load(trained, precision="32")
    for page, image in enumerate(stack):
        for name in ("slices", "array"):
            assert np.array_equal(load(f"out/masks/{name}/{page:06}.png"), predictor(image))
    with pytest.raises(UserError, match="stack of 5"):
        predictor("in/slices.tif")


def test_an_overlay_too_long_for_jpeg_is_shrunk():
    save_picture(Path("a.jpg"), np.zeros((2, 65_920, 3), np.uint8))
    assert Image.open("a.jpg").size == (65_500, 2)


def test_the_graph_takes_the_files_own_values(trained):
    def five_bands(image, factor):
        return np.dstack([image[..., 2], image[..., 0] * 0, image[..., 1], image[..., 0], image[..., 0]]) * factor

    target = five_bands(IMAGE, np.uint16(257))
    target[:9] = 0
    tiff()("i/a", five_bands(IMAGE, np.uint16(16))), pillow(".png")("m/a", IDS), gdal(nodata=0)("t/a", target)
    filled = five_bands(IMAGE, np.float32(16))
    filled[:, :9] = -9999
    files = ["i/a.tif", "t/a.tif", tiff()("b", five_bands(IMAGE, np.uint8(1))).path, tiff()("c", filled).path]
    model = load_model(trained)
    given = model.card.preprocessing.parse({"select": (3, 2, 0), "resize": (96, 72)})
    preprocessing = folder_data(preprocessing=given).preprocessing
    model = model._replace(card=model.card.model_copy(update={"preprocessing": preprocessing}))
    export_onnx(model, Path("model.onnx"))
    session, predictor = (
        onnxruntime.InferenceSession("model.onnx"),
        Predictor(model.network, model.card.labels, preprocessing, "32"),
    )
    for file in files:
        values = tifffile.imread(file).transpose(2, 0, 1)[None].astype(np.float32)
        (classes,), expected = session.run(["classes"], {"image": values})[0], predictor(file)
        assert (classes == expected).mean() > 0.998 and (expected == IDS)[9:, 9:].mean() > 0.8, file
    assert (classes[:, :9] == 255).all()


@pytest.mark.parametrize("select", [(2, 1, 0), (1,), (0, 0, 2)])
def test_selected_bands_reach_the_graph_as_they_reach_predict(trained, select):
    model, predictor = load_model(trained), Predictor.load(trained, precision="32", select=select)
    model = model._replace(card=model.card.model_copy(update={"preprocessing": predictor.preprocessing}))
    classes = Deployed(model).eval()(torch.tensor(IMAGE).permute(2, 0, 1)[None].float())[1][0]
    assert (classes.numpy() == predictor(IMAGE)).mean() > 0.999


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("val: {image: a, mask: b}", "data.val: there is no setting 'image'"),
        ("val: {images:a,masks:b}", "space after each colon"),
        ("labelled_target: {imgs: a, labels: b}", "no setting 'imgs'"),
        ("target: {scale: 2}", "no setting 'scale'"),
    ],
)
def test_a_misspelt_set_is_not_dropped(run, folders, block, message):
    Path("my.yaml").write_text(f"data:\n  {block}")
    assert message in run("check", "file=my.yaml", *tiny_overrides(folders), fails=True)
