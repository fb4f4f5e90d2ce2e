import logging
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import LABELS, load, make_folders, save, scene, tiny_data

from daformer_pl import DomainDataModule, ImageSet, LabelSet, RareClassSampling
from daformer_pl.core.batch import MARGIN, PADDING, TRUSTED
from daformer_pl.data import cache, inventory
from daformer_pl.data.sampling import PAPER_SAMPLING, class_probabilities

CITYSCAPES_PIXELS = (
    "2036416525 336090793 1260636120 36199498 48454166 67789506 11477088 30448193 879783988 63949536 221979646 "
    "67326424 7463162 386328286 14772328 12990290 12863955 5449152 22861233"
)
CITYSCAPES_CHANCES = (
    "0 .0003 0 .0646 .0518 .0365 .1011 .0717 0 .0391 .0022 .0368 .1087 .0001 .0952 .0984 .0986 .1127 .0823"
)


def test_probabilities_on_cityscapes():
    pixels = np.array(CITYSCAPES_PIXELS.split(), np.int64)
    assert class_probabilities(pixels, 0.01) == pytest.approx(np.array(CITYSCAPES_CHANCES.split(), float), abs=6e-5)
    assert class_probabilities(np.array([5, 0, 1]), float("inf")).tolist() == [0.5, 0, 0.5]


def lesion_shares(side, rcs, crop=None, size=(250, 484)):
    """The share of crops with a lesion, and of crops from the healthy half of the images."""
    for index in range(4):
        mask = np.zeros(size, np.uint8)
        mask[150 : 150 + side, 200 : 200 + side] = index % 2
        save(f"m/{index}.png", mask)
        save(f"i/{index}.png", np.full(size, index % 2, np.uint8))
    labels, images = LabelSet(names=("healthy", "lesion")), ImageSet(images="i", masks="m")
    crops = DomainDataModule(labels, [images], rcs=rcs, crop=crop).streams()[0].batch(range(100))
    return (crops.labels == 1).any(1).any(1).float().mean(), (crops.images[:, 0, 0, 0] == 0).float().mean()


@pytest.mark.parametrize("side", [32, 7])
@pytest.mark.parametrize("rcs", [RareClassSampling(), PAPER_SAMPLING])
def test_small_classes_are_still_sampled(side, rcs):
    assert lesion_shares(side, rcs)[0] > 0.5


def test_empty_images_are_still_drawn():
    assert lesion_shares(32, RareClassSampling())[1] > 0.15


@pytest.mark.parametrize(("side", "is_sought"), [(32, True), (99, False)])
def test_only_a_class_below_the_limit_is_sought_out(side, is_sought):
    sought, plain = (lesion_shares(side, rcs, crop=32)[0] for rcs in (RareClassSampling(rare_below=0.03), None))
    assert (sought > plain + 0.2) == is_sought


def test_crops_find_a_small_class_in_a_large_image():
    assert lesion_shares(7, RareClassSampling(), crop=64, size=(1500, 1500))[0] > 0.35


def test_a_crop_depends_only_on_seed_and_index_whether_cached_or_not(folders):
    def samples(order, **options):
        source = tiny_data(folders, crop=32, augment=["HorizontalFlip", "RandomRotate90"], **options).streams()[0]
        return {index: source.sample(index)[0].tobytes() for index in order}

    expected = samples(range(8), cache_gb=0)
    assert len(set(expected.values())) == 8
    assert samples(reversed(range(8))) == samples(range(8)) == expected != samples(range(8), seed=1)


def test_padding_and_the_borders_of_a_rotation_are_ignored(folders):
    _, labels, regions = tiny_data(folders, crop=96).streams()[0].sample(0)
    assert (regions[:64, :80] == TRUSTED).all() and (regions == PADDING).sum() == 96 * 96 - 64 * 80
    assert np.array_equal(labels == 255, regions == PADDING)
    rotated = tiny_data(folders, crop=64, augment=[{"Rotate": {"limit": (45, 45), "p": 1}}]).streams()[0].sample(0)
    assert rotated[1][0, 0] == 255


def test_margins_follow_the_image_through_crop_and_flip(folders):
    image = np.full((64, 80, 3), 255, np.uint8)
    image[:5] = image[-20:] = image[:, :9] = 0
    target = ImageSet(images=save("t/a.png", image).parent, margins=(5, 20, 9, 0))
    data = DomainDataModule(LABELS, tiny_data(folders).sets[0], [target], crop=48, augment=["HorizontalFlip"])
    crops = data.streams()[1].batch(range(20))
    assert np.array_equal(crops.images[..., 0] == 0, crops.regions == MARGIN)


def test_sets_are_drawn_by_weight(folders):
    targets = [
        ImageSet(images=save(f"{value}/a.png", np.full((32, 32), value, np.uint8)).parent, weight=weight)
        for value, weight in ((0, 3), (1, 1))
    ]
    crops = DomainDataModule(LABELS, tiny_data(folders).sets[0], targets).streams()[1].batch(range(400))
    assert crops.images.float().mean() == pytest.approx(0.25, abs=0.06)


def test_statistics_are_cached_elsewhere_and_notice_changes(folders, monkeypatch):
    before, first = sorted(folders.rglob("*")), tiny_data(folders).survey.class_pixels
    assert sorted(folders.rglob("*")) == before
    with monkeypatch.context() as patch:
        patch.setattr(inventory.Inspector, "__call__", None)  # a second scan would fail
        assert np.array_equal(tiny_data(folders).survey.class_pixels, first)

    assert tiny_data(folders).streams()[0].readers[0].mask(0).min() == 0
    save(folders / "source/masks/0.png", np.full((64, 80), 2, np.uint8))
    assert tiny_data(folders).survey.source[0].class_pixels[0].tolist() == [0, 0, 64 * 80]
    assert tiny_data(folders).streams()[0].readers[0].mask(0).min() == 2
    for part, array in zip(("images", "masks"), scene(9), strict=True):
        (folders / f"source/{part}/1.png").rename(f"{part}.png")
        save(folders / f"source/{part}/new.png", array)
    assert [pair.name for pair in tiny_data(folders).survey.source[0].pairs] == [
        f"{n}.png" for n in (0, 2, 3, 4, 5, "new")
    ]


def test_the_holdout_is_disjoint_and_leaves_a_rare_class_in_training(tmp_path, caplog):
    root = make_folders(tmp_path / "d", change_mask=lambda mask: mask % 2, count=20)
    with caplog.at_level(logging.WARNING):
        held = DomainDataModule(LABELS, tiny_data(root).sets[0]).survey.validation[0].pairs
    assert "no training pixels, so cannot be learnt: bar" in caplog.text
    save(held[0].mask.path, scene(0)[1])
    survey = DomainDataModule(LABELS, tiny_data(root).sets[0]).survey
    source, validation = ({pair.name for pair in each[0].pairs} for each in (survey.source, survey.validation))
    assert (len(source), len(validation), source & validation) == (18, 2, set())
    assert held[0].name in source


def test_the_image_cache_keeps_its_limits_and_heals(monkeypatch, tmp_path):
    monkeypatch.setenv("DAFORMER_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "KEEP_FREE", 0)
    store = cache.ArrayCache(3200e-9)

    def get(key, value):
        return store.get(key, lambda: np.full(1000, value, np.uint8))[0]

    assert [get(key, 1) for key in "abcd"] + [get(key, 2) for key in "abcd"] == [1, 1, 1, 1, 1, 1, 1, 2]
    os.utime(store.folder / "a.npy", (0, 0))
    store.make_room()
    assert sorted(path.stem for path in store.folder.glob("*.npy")) == ["b", "c"]
    os.truncate(store.folder / "b.npy", 500)
    assert get("b", 3) == 3
    monkeypatch.setattr(cache, "KEEP_FREE", 10**18)
    cache.ArrayCache(1).get("e", lambda: np.zeros(1))
    assert not Path(store.folder / "e.npy").exists()


def test_one_file_with_hot_pixels_does_not_set_the_value_range(tmp_path, caplog):
    root = make_folders(tmp_path / "d", lambda image: image[..., 0].astype(np.uint16) * 16)
    clean, hot = tiny_data(root).preprocessing.value_range, load(root / "target/images/0.png")
    hot[0, :9] = 65535
    save(root / "target/images/hot.png", hot)
    assert tiny_data(root).preprocessing.value_range == clean
    save(root / "target/images/far.png", scene(0)[0][..., 0].astype(np.uint16) * 250)
    assert tiny_data(root).preprocessing.value_range[0][1] < 4096 and "far.png" in caplog.text
