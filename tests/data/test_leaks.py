"""No scored image is trained on with its labels, under whatever name."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import LABELS, load, make_folders, save, scene

from daformer_pl import DomainDataModule, ImageSet, UserError
from daformer_pl.data.fingerprints import FIRST_PART


def labelled(folder, **options):
    return ImageSet(images=f"{folder}/images", masks=f"{folder}/masks", **options)


def survey(source=("source",), val=("val",), target="target/images"):
    sets = [list(map(labelled, folders)) for folders in (source, val)]
    return DomainDataModule(LABELS, sets[0], [ImageSet(images=target)], sets[1]).survey


def names(inventory):
    return {pair.name for pair in inventory.pairs}


@pytest.fixture(autouse=True)
def data():
    make_folders(Path(), count=20)


@pytest.mark.parametrize(
    ("suffix", "options"), [(".png", {}), (".png", {"compress_level": 0}), (".bmp", {}), (".tif", {})]
)
def test_a_copy_is_found_in_any_lossless_format(suffix, options):
    save(f"val/images/other{suffix}", load("source/images/7.png"), **options)
    shutil.copy("source/masks/7.png", "val/masks/other.png")
    with pytest.raises(
        UserError, match=rf"(?s)6 scored images.* 1 would.*other\{suffix} is a copy of \S*images/7\.png"
    ):
        survey()


def test_a_copy_with_other_labels_in_a_zip_is_found():
    shutil.copy("source/images/7.png", "val/images/0.png")
    save("val/masks/0.png", np.ones((64, 80), np.uint8))
    shutil.make_archive("val", "zip", "val")
    with pytest.raises(UserError, match=r"val\.zip/images/0\.png is a copy"):
        survey(val=["val.zip"])


def test_a_set_cannot_be_both_trained_on_and_scored():
    with pytest.raises(UserError, match="Of the 5 scored images in val/images, 5 would"):
        survey(source=["source", "val"])


def test_what_is_no_leak():
    """Scored images as the unlabelled target, blank tiles, and large files that only begin alike."""
    for number, part in enumerate(("source", "val")):
        save(f"{part}/images/blank.png", np.zeros((64, 80, 3), np.uint8))
        save(f"{part}/masks/blank.png", np.zeros((64, 80), np.uint8))
        image, mask = scene(0, (256, 256))
        image[-1, -1] = number
        assert save(f"{part}/images/large.png", image, compress_level=0).stat().st_size > 2 * FIRST_PART
        save(f"{part}/masks/large.png", mask)
    assert [len(each) for each in survey(target="val/images").inventories] == [22, 7, 7]


def test_copies_of_held_out_images_are_not_trained_on():
    held = names(survey(val=()).validation[0])
    shutil.copytree("source", "again")
    found = survey(source=["source", "again"], val=())
    assert names(found.validation[0]) == held and len(held) == 2
    assert [names(each) for each in found.source] == [{f"{index}.png" for index in range(20)} - held] * 2

    for path in list(Path("source").glob("*/*.png")):
        save(path.with_name(f"{path.stem}_again.bmp"), load(path))
    found = survey(val=())
    scored, trained = (
        {name.split(".")[0].split("_")[0] for name in names(each[0])} for each in (found.validation, found.source)
    )
    assert len(found.validation[0]) == 4 and not scored & trained and len(scored | trained) == 20
