"""`predict`, `evaluate` and `export`."""

import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import av
import numpy as np
import onnxruntime
import pytest
import rasterio
import torch
from helpers import authors_tensors, load, load_json, save, scene, tiny_overrides
from PIL import Image

from daformer_pl import ImageSet, Predictor, UserError
from daformer_pl.core.labels import CITYSCAPES, CITYSCAPES_IDS, LABEL_SETS
from daformer_pl.core.metrics import scores
from daformer_pl.data.pairing import find_pairs
from daformer_pl.inference.checkpoint import load_model


def test_a_tree_of_mixed_sizes_with_one_bad_file(run, trained):
    sizes = {"a.png": (333, 517), "a.jpg": (64, 80), "sub dir/é.v2.png": (1080, 1920), "tiny.png": (5, 9)}
    for name, size in sizes.items():
        save(f"in/{name}", scene(0, size)[0] if size[0] > 5 else np.zeros(size, np.uint8))
    Path("in/broken.png").write_text("not an image")
    text = run("predict", f"checkpoint={trained}", "input=in", "output=in/out", "confidence=true", fails=True)
    assert "broken.png cannot be read" in text and "4 of 5" in text
    for name, size in zip(("a.png", "a.jpg", "sub dir/é.v2", "tiny"), sizes.values(), strict=True):
        assert load(f"in/out/masks/{name}.png").shape == load(f"in/out/confidence/{name}.png").shape == size
        assert load(f"in/out/overlays/{name}.jpg").shape == (*size, 3)
    assert np.array_equal(load("in/out/masks/a.png.png"), Predictor.load(trained)("in/a.png"))
    assert "4 of 5" in run("predict", f"checkpoint={trained}", "input=in", "output=in/out", fails=True)


def test_labels_are_never_overwritten(run, trained, folders):
    source = folders / "source"
    (source / "classes.json").write_text("[]")
    assert "may be labels" in run(
        "predict", f"checkpoint={trained}", f"input={source}/images", f"output={source}", fails=True
    )


def test_only_untouched_predictions_are_replaced(run, trained, folders):
    command = ["predict", f"checkpoint={trained}", f"input={folders}/val/images", "output=out"]
    run(*command)
    run(*command, "flip=true")
    corrected = save("out/masks/3.png", scene(3)[1]).read_bytes()
    assert "3.png has been changed" in run(*command, fails=True)
    assert Path("out/masks/3.png").read_bytes() == corrected
    Path("out/masks/3.png").rename("out/masks/mine.png")
    assert "mine.png is not on record" in run(*command, fails=True)
    Path("out/masks/mine.png").rename("out/masks/notes.txt")
    run(*command)


def test_foreign_scores_and_reports_are_not_replaced(run, trained):
    for name, command in {
        "metrics.json": ["evaluate", f"checkpoint={trained}", "output=."],
        "report.csv": ["report", trained, "--output", "."],
    }.items():
        Path(name).write_text("mine")
        assert f"{name} is not from daformer_pl" in run(*command, fails=True)
        assert Path(name).read_text() == "mine"


def test_our_output_inside_a_data_folder_is_not_data(run, trained, folders):
    images = folders / "target/images"
    for output in (images, images / "sub/predicted"):
        assert "3 of 3" in run(
            "predict", f"checkpoint={trained}", f"input={images}", f"output={output}", "confidence=true"
        )
    run("evaluate", f"checkpoint={trained}", f"output={images}/scores")
    run("check", *tiny_overrides(folders), f"run_dir={images}/checked")
    shutil.copytree(trained, images / "run")
    save(images / "pictures/mine.jpg", scene(0)[0])
    for location in (images, shutil.make_archive("all", "zip", images)):
        names = [pair.name for pair in find_pairs(ImageSet(images=location), False, [])]
        assert names == ["0.png", "1.png", "2.png", "pictures/mine.jpg"]


def test_batched_prediction_python_and_validation_agree(run, trained):
    val = trained.parent / "data/val"
    run("predict", f"checkpoint={trained}", f"input={val}/images", "output=out", "batch_size=3", "precision=32")
    run("evaluate", f"checkpoint={trained}", "output=scored", "trainer.precision=32", "trainer.accelerator=cpu")
    predictor, confusion = Predictor.load(trained, precision="32"), np.zeros((3, 3), int)
    for path in (val / "images").iterdir():
        mask = load(f"out/masks/{path.name}")
        for image in (path, load(path), Image.open(path)):
            assert np.array_equal(predictor(image), mask)
        np.add.at(confusion, (load(val / "masks" / path.name), mask), 1)
    assert load_json("scored/metrics.json")["miou"] == pytest.approx(scores(confusion, predictor.labels)["miou"])


def test_evaluate_repeats_the_runs_own_metrics(run, folders):
    run("train", *tiny_overrides(folders))
    run("evaluate", "checkpoint=run/checkpoints/last.ckpt", "output=scored", "trainer.accelerator=cpu")
    assert load_json("scored/metrics.json") == load_json("run/metrics.json")


def test_flip_and_scales_keep_the_answer(trained):
    image, mask = scene(1)
    result = Predictor.load(trained, flip=True, scales=(0.75, 1, 1.5)).predict(image, confidence=True)
    assert (result.mask == mask).mean() > 0.8 and 1 / 3 <= result.confidence.min() <= result.confidence.max() <= 1


def test_an_8_bit_model_asks_for_the_range_of_a_deep_image(trained):
    image = scene(1)[0]
    with pytest.raises(UserError, match="value_range"):
        Predictor.load(trained)(image.astype(np.uint16) * 16)
    deep = Predictor.load(trained, value_range=(0, 255 * 16))(image.astype(np.uint16) * 16)
    assert np.array_equal(deep, Predictor.load(trained)(image))


def test_a_geotiff_keeps_its_place(run, trained):
    keys = (1, 1, 0, 1, 3072, 0, 1, 32633)
    tags = [(33550, "d", 3, (0.05, 0.05, 0)), (33922, "d", 6, (0, 0, 0, 367000, 5808000, 0)), (34735, "H", 8, keys)]
    save("tile.tif", scene(0)[0], extratags=[*tags, (34737, "s", 0, "Réseau|".encode())])
    Path("tile.tfw").write_text("0.05")
    run("predict", f"checkpoint={trained}", "input=tile.tif", "output=out")
    with rasterio.open("tile.tif") as image, rasterio.open("out/masks/tile.tif") as mask:
        assert (mask.crs, mask.transform) == (image.crs, image.transform) and mask.transform.c == 367000
        assert np.array_equal(mask.read(1), load("out/masks/tile.png"))
    assert Path("out/masks/tile.pgw").read_text() == "0.05"


def test_a_video(run, trained):
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 10, width=80, height=64)
        for index in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene(index)[0], format="rgb24")))
        container.mux(stream.encode())
    Path("bad.mp4").write_text("no video")
    assert "bad.mp4 cannot be read" in run("predict", f"checkpoint={trained}", "input=.", "output=out", fails=True)
    predictor = Predictor.load(trained, precision="32")
    with av.open("clip.mp4") as container:
        for index, frame in enumerate(container.decode(video=0)):
            assert (load(f"out/masks/clip/{index:06}.png") == predictor(frame.to_image())).mean() > 0.98
    with av.open("out/overlays/clip.mp4") as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "h264"), ("a.avi", "mpeg4"), ("a.mkv", "h264")])
def test_a_video_with_reordered_frames(run, trained, name, codec):
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 10, {"bf": "2"}, width=80, height=64)
        for index in range(12):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene(0)[0] + index, format="rgb24")))
        container.mux(stream.encode())
    run("predict", f"checkpoint={trained}", f"input={name}", "output=out")
    assert len(os.listdir("out/masks/a")) == 12
    with av.open("out/overlays/a.mp4") as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(np.arange(12) / 10)


def test_exports_predict_like_the_checkpoint(run, trained):
    run("export", f"checkpoint={trained}", "output=model.onnx")
    run("export", f"checkpoint={trained}", "output=model.safetensors")
    image, session = scene(3, (75, 111))[0], onnxruntime.InferenceSession("model.onnx")
    expected = Predictor.load(trained, precision="32")(image)
    (classes,) = session.run(["classes"], {"image": image.transpose(2, 0, 1)[None].astype(np.float32)})
    assert (classes[0] == expected).mean() > 0.999
    assert np.array_equal(Predictor.load("model.safetensors", precision="32")(image), expected)
    assert json.loads(session.get_modelmeta().custom_metadata_map["daformer_pl"])["labels"]["names"][1] == "box"
    for name in ("model.onnx", "model.safetensors"):
        assert (
            str(trained.parent).encode() not in Path(name).read_bytes()
            and b"site-packages" not in Path(name).read_bytes()
        )
    val = [f"data.val.{kind}={trained.parent}/data/val/{kind}" for kind in ("images", "masks")]
    run("evaluate", "checkpoint=model.safetensors", *val, "output=scored", "trainer.accelerator=cpu")
    assert load_json("scored/metrics.json") == load_json(trained / "metrics.json")


@pytest.fixture
def streets():
    """The authors' kind of checkpoint, and a little of each street set, which are scored at 96×48."""
    torch.save({"meta": {}, "state_dict": authors_tensors("mit_b0+daformer")}, "authors.pth")
    rng = np.random.default_rng(0)
    for index in range(3):
        image = rng.integers(0, 255, (8, 16, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        ids = rng.integers(0, 30, (8, 16), np.uint8).repeat(8, 0).repeat(8, 1)
        for split in ("train", "val", "test"):
            save(f"data/cityscapes/leftImg8bit/{split}/ulm/ulm_{index}_leftImg8bit.png", image)
            save(f"data/cityscapes/gtFine/{split}/ulm/ulm_{index}_gtFine_labelIds.png", ids)
            save(f"data/acdc/rgb_anon/fog/{split}/G/f_{index}_rgb_anon.png", image)
            save(f"data/acdc/gt/fog/{split}/G/f_{index}_gt_labelTrainIds.png", ids % 19)
            save(f"data/dark_zurich/rgb_anon/{split}/night/G/f_{index}_rgb_anon.png", image)
    return ["checkpoint=authors.pth", "data.resize=[96,48]", "trainer.accelerator=cpu"]


def test_our_miou_is_that_of_cityscapesscripts(run, streets, monkeypatch):
    monkeypatch.setattr(np, "in1d", lambda *args, **options: np.isin(*args, **options).ravel(), raising=False)
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    run("evaluate", *streets, "data.val.dataset=[cityscapes,acdc]", "output=scored")
    run("evaluate", *streets, "data.val.dataset=cityscapes", "submission=true", "output=scored")
    zipfile.ZipFile("scored/cityscapes_test.zip").extractall("ids")
    official.args.quiet, official.args.evalInstLevelScore, official.args.exportFile = (
        True,
        False,
        "scored/official.json",
    )
    files = (sorted(map(str, Path().glob(pattern))) for pattern in ("ids/*", "data/cityscapes/gtFine/val/*/*"))
    expected, metrics = official.evaluateImgLists(*files, official.args), load_json("scored/metrics.json")
    assert metrics["miou"] == pytest.approx(100 * expected["averageScoreClasses"], abs=1e-9) and metrics["miou"] > 0
    for name, iou in metrics["iou"].items():
        assert (np.nan if iou is None else iou) == pytest.approx(100 * expected["classScores"][name], nan_ok=True)
    assert [each["set"] for each in metrics["other_sets"]] == ["acdc val"]


def test_submission_archives(run, streets):
    run("evaluate", *streets, "data.val.dataset=[cityscapes,acdc,dark_zurich]", "submission=true", "output=out")

    def entry(server, name):
        return load(io.BytesIO(zipfile.ZipFile(f"out/{server}_test.zip").read(name)))

    train_ids = entry("acdc", "labelTrainIds/f_0_rgb_anon.png")
    assert train_ids.shape == (64, 128)
    assert np.array_equal(entry("cityscapes", "ulm_0_leftImg8bit.png"), np.array(CITYSCAPES_IDS)[train_ids])
    assert np.array_equal(entry("dark_zurich", "labelTrainIds_invalid/f_0_rgb_anon.png"), train_ids)
    assert entry("dark_zurich", "confidence/f_0_rgb_anon.png").dtype == np.uint16
    assert "dummies" in run("evaluate", *streets, "experiment=gta2cs", "data.val.split=test", "output=out", fails=True)


def test_the_authors_checkpoint_predicts_exports_and_starts_a_run(run, streets):
    run("predict", streets[0], "input=data/acdc/rgb_anon/fog/val", "output=out", "resize=[96,48]")
    assert load_json("out/classes.json")[13]["name"] == "car" and len(os.listdir("out/masks/G")) == 3
    run("export", streets[0], "output=slim.safetensors")
    small = ["data.crop=32", "data.ignored_rows=[1,2]", "schedule.steps=1", "run_dir=run"]
    run("train", "experiment=cs2acdc", "init=authors.pth", *streets[1:], *small)
    assert load_model("run").card.architecture == load_model("slim.safetensors").card.architecture


def test_synthia_is_perfect_on_its_16_classes():
    absent = CITYSCAPES.ids(["terrain", "truck", "train"])
    confusion = np.diag(np.full(19, 10))
    confusion[absent, absent] = 0
    confusion[absent[0], absent[1]] = 7
    result = scores(confusion, LABEL_SETS["synthia"])
    assert (result["miou"], result["classes_averaged"], result["iou"]["train"]) == (100, 16, None)
    assert result["extra_means"] == [{"miou": 100, "classes_averaged": 13}]
