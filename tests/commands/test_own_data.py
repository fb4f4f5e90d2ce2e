"""`experiment=folders` and `check` on what users bring."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_bits, load, load_json, make_folders, save, scene, tiny_overrides, training_state
from omegaconf import OmegaConf
from PIL import Image

from daformer_pl import Predictor
from daformer_pl.data.decoding import read_image
from daformer_pl.data.storage import File
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.inference.deployed import Deployed


def suggested(text):
    return re.search(r"'(data\.values=.*?)'", text)[1]


def test_three_folders_and_class_names_are_enough(run, folders):
    text = run("train", *tiny_overrides(folders))
    assert "Feature distance is off" in text and "mIoU (3 classes)" in text and "source_holdout" in text
    metrics, config = load_json("run/metrics.json"), OmegaConf.load("run/config.yaml")
    assert [metrics[key] for key in ("step", "split", "network", "classes_averaged")] == [
        2,
        "source_holdout",
        "student",
        3,
    ]
    assert (config.loss.self_training.ignored_rows, config.data.augment, config.data.max_class_share) == (
        [0, 0],
        [],
        None,
    )
    card = load_model("run").card
    assert (card.preprocessing.resize, card.labels.things) == (None, ())
    assert load_json("run/run.json")["starts"][0]["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert {path.name for path in Path("run/pictures").iterdir()} == {
        f"{kind}_000002.jpg" for kind in ("train", "val", "target")
    }


def test_a_single_pair_trains_without_a_score(run, tmp_path):
    assert "nothing is scored" in run("train", *tiny_overrides(make_folders(tmp_path / "d", count=1)))
    assert load_model("run").card.step == 2 and not Path("run/metrics.json").exists()


def test_two_classes_as_0_and_255(run, tmp_path):
    overrides = [
        *tiny_overrides(make_folders(tmp_path / "d", None, lambda mask: np.uint8(255) * (mask == 1))),
        "data.classes=[no,yes]",
    ]
    run("train", *overrides)
    assert load_json("run/metrics.json")["iou"]["yes"] is not None


def test_150_classes_and_a_mapping_that_extends_the_files(run, tmp_path):
    overrides = tiny_overrides(make_folders(tmp_path / "d", None, lambda mask: mask * 100), val=True)
    Path("my.yaml").write_text("data: {values: {0: c0, 100: c1}}")
    classes = ",".join(f"c{index}" for index in range(150))
    run("train", *overrides, "file=my.yaml", f"data.classes=[{classes}]", "data.values={200:c149}")
    metrics = load_json("run/metrics.json")
    assert len(metrics["iou"]) == 150 and metrics["iou"]["c149"] is not None
    run("export", "checkpoint=run", "output=slim.safetensors")
    val = [override for override in overrides if override.startswith(("data.val", "trainer"))]
    run("evaluate", "checkpoint=slim.safetensors", *val, "output=scored")
    assert load_json("scored/metrics.json") == metrics


def test_masks_that_count_from_one(run, tmp_path):
    overrides = tiny_overrides(make_folders(tmp_path / "d", None, lambda mask: mask + 1))
    text = run("train", *overrides, fails=True)
    assert "0.png has the unknown value 3" in text
    run("train", *overrides, suggested(text), "run_dir=mapped")
    run("train", *tiny_overrides(make_folders(tmp_path / "clean")))
    assert_same_bits(training_state("mapped"), training_state("run"))


@pytest.mark.parametrize(
    ("change", "suffix", "bands"),
    [
        (lambda image: image[..., 0], ".png", 3),
        (lambda image: image[..., 0].astype(np.uint16) * 16, ".png", 3),
        (lambda image: image / np.float32(10) - 7, ".tif", 3),
        (lambda image: np.dstack([np.zeros_like(image), image[..., 0]]), ".tif", 4),
    ],
    ids=["grey", "12 of 16 bits", "float", "all in the fourth band"],
)
def test_unusual_images_are_learnt_and_predicted_at_one_scale(run, tmp_path, change, suffix, bands):
    root = make_folders(tmp_path / "d", change, suffix=suffix)
    run("train", *tiny_overrides(root), "schedule.steps=50", "schedule.rate=3e-3", "data.augment=[HorizontalFlip]")
    predictor = Predictor.load("run")
    assert predictor.preprocessing.bands == bands
    assert (predictor(root / f"val/images/0{suffix}") == load(root / "val/masks/0.png")).mean() > 0.8
    if bands == 4 or predictor.preprocessing.value_range:
        raw = np.atleast_3d(read_image(File(str(root / f"val/images/0{suffix}"))))
        inputs = torch.tensor(np.broadcast_to(raw, (1, 64, 80, bands)).astype(np.float32)).permute(0, 3, 1, 2)
        exported = Deployed(load_model("run")).eval()(inputs)[1][0].numpy()
        assert (exported == Predictor.load("run", precision="32")(raw)).mean() > 0.999


def test_a_messy_folder_gives_the_same_bits_as_a_clean_one(run, folders, tmp_path):
    run("train", *tiny_overrides(folders), "data.things=[box]")
    messy = Path(shutil.copytree(folders, tmp_path / "données (été) d'Éric"))
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in list(messy.glob("*/images/*.png")):
        save(path.with_suffix(".PNG"), np.rot90(load(path)), exif=exif)
        path.unlink()
        for clutter in (".DS_Store", "._0.png", "Thumbs.db"):
            path.with_name(clutter).write_text("clutter")
    run("train", *tiny_overrides(messy), "data.things=[box]", "run_dir=2024_01")
    assert_same_bits(training_state("2024_01"), training_state("run"))


def test_several_folders_zips_and_sizes(run, folders, tmp_path):
    small, large = make_folders(tmp_path / "s", size=(21, 35)), make_folders(tmp_path / "l", size=(150, 301))
    archive = shutil.make_archive(tmp_path / "large", "zip", large)

    def both(role, kind, part):
        return f"data.{role}.{kind}=[{small}/{part}/{kind},{archive}/{part}/{kind}]"

    sets = [both(part, kind, part) for part in ("source", "val") for kind in ("images", "masks")]
    few = [f"data.labelled_target.{kind}={folders}/val/{kind}" for kind in ("images", "masks")]
    run(
        "train",
        *tiny_overrides(folders),
        *sets,
        *few,
        "data.source.weight=[1,2]",
        "data.val.name=[small,large]",
        "data.crop=64",
    )
    metrics = load_json("run/metrics.json")
    assert [(each["set"], each["images"]) for each in (metrics, *metrics["other_sets"])] == [("small", 5), ("large", 5)]


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def with_adaptive_palettes(root):
    for index, colours in enumerate(([0, 0, 0, 255, 0, 0], [255, 0, 0, 0, 0, 0])):
        mask = Image.fromarray(scene(index)[1] % 2)
        mask.putpalette(colours)
        save(root / f"source/masks/{index}.png", mask)


def with_nan(root):
    save(root / "target/images/nan.tif", np.full((64, 80), np.nan, np.float32))


@pytest.mark.parametrize(
    ("damage", "override", "message"),
    [
        (lambda root: truncate(root / "target/images/1.png"), "seed=0", r"target/images/1\.png cannot be read"),
        (lambda root: truncate(save(root / "target/images/a.jpg", scene(0)[0])), "seed=0", r"a\.jpg cannot be read"),
        (lambda root: truncate(save(root / "target/images/a.tif", scene(0)[0])), "seed=0", r"a\.tif cannot be read"),
        (
            lambda root: save(root / "val/masks/4.png", np.full((64, 80), 9, np.uint8)),
            "seed=0",
            r"val/masks/4\.png.*value 9",
        ),
        (
            lambda root: save(root / "val/masks/4.png", np.zeros((80, 64), np.uint8)),
            "seed=0",
            "is 64×80, but its image",
        ),
        (lambda root: (root / "source/masks/3.png").unlink(), "seed=0", r"3\.png has no mask"),
        (with_adaptive_palettes, "seed=0", "Read the masks by colour"),
        (None, "data.colours={box:[1,2,3],bar:[1,2,3]}", "the same colour"),
        (with_nan, "seed=0", r"nan\.tif holds NaN"),
        (None, "data.values={0:ignore,other:ignore}", "Every mask pixel"),
        (None, "data.values={0:ground,other:ignore}", "only the class 'ground'"),
        (None, "data.things=[bxo]", "Unknown class 'bxo'. Choose from: ground, box, bar"),
        (None, "data.source.images=nowhere", "no folder or file .*nowhere"),
        (None, "data.ignored_rows=[15,120]", "cover the whole 64-pixel crop"),
        (None, "data.augment=[Flop]", "no transform 'Flop'"),
        (None, "data.rcs.temperature=0", r"data\.rcs\.temperature: .* greater than 0"),
        (None, "schedule.step=5", r"schedule\.step"),
        (None, "+schedule.step=5", r"schedule\.step: there is no such setting"),
        (None, "decoder.name=unet", "Choose from: daformer"),
        (None, "trainer.precision=8", "Unknown precision"),
        (None, "regime=oracle", "need masks"),
        (None, "data.target.images=null", "needs target images"),
    ],
)
def test_mistakes_are_named_before_step_one(run, folders, damage, override, message):
    if damage:
        damage(folders)
    assert re.search(message, run("train", *tiny_overrides(folders, val=True), override, fails=True))
    assert not Path("run").exists()


def test_check_lists_every_problem_at_once(run, folders):
    truncate(folders / "source/images/0.png")
    save(folders / "source/masks/0.png", np.full((64, 80), 77, np.uint8))
    (folders / "source/masks/1.png").unlink()
    save(folders / "val/masks/2.png", np.zeros((5, 5), np.uint8))
    text = run("check", *tiny_overrides(folders, val=True), fails=True)
    for expected in ("0.png cannot be read", "unknown value 77", "1.png has no mask", "2.png is 5×5", "4 problem"):
        assert expected in text


def test_check_shows_sampling_and_crops_and_leaves_the_folder_usable(run, folders):
    text = run("check", *tiny_overrides(folders))
    chances = [float(chance) for chance in re.findall(r"\d% +\d +([\d.]+)%", text)]
    assert sum(chances) == pytest.approx(100, abs=0.02) and chances[2] == max(chances)
    assert load("run/check.jpg").std() > 20
    run("train", *tiny_overrides(folders))


SETTINGS = """# réglages
experiment: folders
decoder: segformer
data:
  classes: [no, forêt, 7]
  things: [forêt]
  colours:
    no: [0, 0, 9]
loss:
  feature_distance:
    weight: 5e-3
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_settings_file_as_people_save_it(run, folders, encoding, newline):
    Path("my settings.yaml").write_text(SETTINGS, encoding, newline=newline)
    overrides = [
        each for each in tiny_overrides(folders) if not each.startswith(("experiment", "data.classes", "decoder="))
    ]
    run("train", "file=my settings.yaml", *overrides)
    config, card = OmegaConf.load("run/config.yaml"), load_model("run").card
    assert (card.labels.names, card.labels.palette[0]) == (("no", "forêt", "7"), (0, 0, 9))
    assert (config.loss.feature_distance.weight, card.architecture.decoder) == (0.005, "segformer")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SETTINGS.encode("cp1252"), "Save it as UTF-8"),
        (SETTINGS.replace("  things", "\tthings").encode(), "line 6"),
        (SETTINGS.replace("things", "thing").encode(), "data.thing: there is no such setting"),
        (SETTINGS.replace("7]", "true]").encode(), "Put quotes round"),
    ],
)
def test_an_ambiguous_settings_file_names_the_cause(run, content, message):
    Path("settings.yaml").write_bytes(content)
    assert message in run("train", "file=settings.yaml", "data.source.images=a", fails=True)


@pytest.mark.parametrize("classes", ["[ground,box,bar]", "[a,b,c,d]"])
def test_fine_tuning_is_one_override(run, folders, trained, classes):
    run(
        "train",
        *tiny_overrides(folders),
        f"init={trained}",
        "schedule.rate=1e-12",
        f"data.classes={classes}",
        "decoder=danet",
    )
    before, after = load_model(trained).network, load_model("run").network
    torch.testing.assert_close(dict(after.encoder.named_parameters()), dict(before.encoder.named_parameters()))
    assert torch.allclose(after.decoder.classifier.weight[:3], before.decoder.classifier.weight) == ("box" in classes)


@pytest.mark.parametrize("command", ["train", "check", "evaluate", "predict", "export", "report", "dashboard"])
def test_help_does_not_wait_for_torch(command):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", f"daformer_pl.{command}", "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0 and f"daformer_pl.{command}" in result.stdout
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)
