"""How large the network sees each domain."""

import math
from pathlib import Path

import numpy as np
import pytest
from helpers import LABELS, load, load_json, make_folders, save, tiny_data, tiny_overrides

from daformer_pl import DomainDataModule, ImageSet, Predictor
from daformer_pl.core.preprocessing import Preprocessing, rescale
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.inference.scale_search import best_scale
from daformer_pl.lightning.callbacks import scale_matching


@pytest.mark.parametrize(
    ("size", "crop", "scale"), [((64, 80), 66, 0.707), ((640, 800), 132, 0.206), ((32, 40), 96, 3)]
)
def test_objects_come_to_fit_a_crop_and_images_to_fill_one(size, crop, scale):
    data = tiny_data(make_folders(Path("data"), size=size), crop=crop, magnify=True)
    found = data.preprocessing.scale
    assert found == data.preprocessing.source_scale and found * size[0] >= 0.85 * crop
    assert found == pytest.approx(max(scale, crop / size[0]), abs=0.01) and data.streams()[0].scale == found


def test_a_rare_thin_class_is_not_shrunk_away():
    for index in range(100):
        image, mask = np.zeros((400, 400), np.uint8), np.zeros((400, 400), np.uint8)
        mask[:, 200:], mask[50:350, 100:103] = 1, 2 * (index == 1)
        save(f"i/{index:03}.png", image + index), save(f"m/{index:03}.png", mask)
    data = DomainDataModule(LABELS, [ImageSet(images="i", masks="m")], crop=132, magnify=True, holdout_megapixels=0)
    assert data.preprocessing.scale == 1


def squares(folder, side, count=3, change=lambda mask: mask):
    """The image's grey is the side, which tells the sets apart."""
    cells = np.arange(320) % (2 * side) < side
    for index in range(count):
        save(f"{folder}/images/{index}.png", np.full((320, 320), side, np.uint8))
        save(f"{folder}/masks/{index}.png", change(np.uint8(cells[:, None] & cells)))
    return {"images": f"{folder}/images", "masks": f"{folder}/masks"}


@pytest.mark.parametrize(("side", "scale"), [(32, 0.25), (4, 2), (10, 1)])
def test_labelled_images_of_the_target_are_seen_with_objects_of_the_sources_size(side, scale):
    sets = [ImageSet(**squares("source", 8)), ImageSet(**squares("few", side), of_target=True)]
    data = DomainDataModule(LABELS, sets, crop=64, match_scale=True, holdout_megapixels=0)
    assert data.preprocessing.source_scale == 1 and data.preprocessing.scale == pytest.approx(scale, rel=0.1)
    crops = data.streams()[0].batch(range(16))
    edges = (crops.labels.diff(dim=2) != 0).sum(2).amax(1).float()
    is_few = crops.images[:, 0, 0, 0] == side
    assert edges[is_few].mean() == pytest.approx(edges[~is_few].mean().item(), rel=0.25)


@pytest.mark.parametrize(
    "labels",
    [
        {"count": 2},
        {"change": np.zeros_like},
        {"change": lambda mask: np.where(np.arange(320) % 16 < 2, mask, 255).astype(np.uint8)},
    ],
    ids=["too few", "no object", "brush strokes"],
)
def test_labels_that_tell_no_size_leave_the_scale_to_the_search(labels):
    sets = [ImageSet(**squares("source", 8)), ImageSet(**squares("few", 32, **labels), of_target=True)]
    data = DomainDataModule(LABELS, sets, crop=64, match_scale=True, holdout_megapixels=0)
    assert data.preprocessing.scale == 1 and not data.labels_tell_scale


def test_the_scale_that_labels_tell_is_kept_for_prediction_unless_turned_off(run, folders):
    large = make_folders(Path("large"), size=(192, 240))
    few = [f"data.labelled_target.{kind}={large / 'val' / kind}" for kind in ("images", "masks")]
    command = *tiny_overrides(folders, experiment="folders"), *few, "data.crop=48", "data.magnify=false"
    assert "The target is scaled by 0.3" in run("check", *command)
    assert "images are scaled by 0.3" in run("train", *command)
    assert load_model("run").card.preprocessing.scale == pytest.approx(1 / 3, rel=0.2)
    assert "The target is scaled" not in run("check", *command, "data.match_scale=false")


def test_shrinking_skips_no_pixel():
    stripes = np.zeros((64, 64, 1), np.uint8)
    stripes[::8] = 200
    assert Preprocessing(scale=0.125).input_size((64, 64)) == (8, 8)
    assert rescale(stripes, 0.125).tolist() == np.full((8, 8, 1), 25).tolist()


@pytest.mark.parametrize(
    ("peak", "likely", "least", "expected"),
    [(1, 1, 0.1, 1), (0.35, 1, 0.1, 0.354), (0.25, 1, 0.45, 0.5), (2, 1, 0.1, 2), (0.06, 0.06, 0.01, 0.062)],
)
def test_the_search_finds_the_peak(peak, likely, least, expected):
    def score(scale):
        return 0.9 - min(0.05 * abs(math.log2(scale / peak)), 0.1)

    assert best_scale(score, 1, likely, least) == expected


def test_a_gain_as_small_as_chance_keeps_the_sources_scale():
    assert best_scale(lambda scale: 0.8 + 0.015 * (scale < 1), 1, 1, 0.01) == 1


def test_a_flat_score_keeps_the_sources_scale():
    assert best_scale(lambda scale: 0.8 + 0.001 * math.log2(scale), 0.5, 2, 0.01) == 0.5


def test_the_matched_scale_holds_in_scoring_and_prediction(run, folders, trained, monkeypatch):
    monkeypatch.setattr(scale_matching, "best_scale", lambda *_, **__: 0.625)
    command = *tiny_overrides(folders, True, "folders"), "data.crop=48", f"init={trained}"
    assert "Its scale is chosen before the stage adapt" in run("check", *command)
    assert "scaled by 0.62" in run("train", *command)
    how = load_model("run").card.preprocessing
    assert how.scale == 0.625 != how.source_scale == load_model("run/stages/source/last.ckpt").card.preprocessing.scale
    predictor, counts = Predictor.load("run"), np.zeros((3, 3))
    for image in (folders / "val/images").iterdir():
        np.add.at(counts, (load(folders / "val/masks" / image.name), predictor(image)), 1)
    ious = counts.diagonal() / (counts.sum(0) + counts.sum(1) - counts.diagonal())
    assert 100 * ious.mean() == pytest.approx(load_json("run/metrics.json")["miou"], abs=0.01)
    stage = "checkpoint=run/stages/source/last.ckpt"
    for name, arguments in {"own": [stage], "other": [stage, "scale=0.3"]}.items():
        run("evaluate", *arguments, f"output={name}")
        run("predict", *arguments, f"input={folders / 'val/images/0.png'}", f"output={name}/out")
    assert load_json("own/metrics.json")["miou"] != load_json("other/metrics.json")["miou"]
    assert not np.array_equal(load("own/out/masks/0.png"), load("other/out/masks/0.png"))
    assert "scaled by" not in run("train", *command, "data.target.resize=[80,64]", "run_dir=sized")
