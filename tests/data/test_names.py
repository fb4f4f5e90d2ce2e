"""Pairing by the naming rules of real data sets, and listing folders and zips."""

import os
import re
import zipfile
from pathlib import Path

import pytest

from daformer_pl import ImageSet, UserError
from daformer_pl.data.pairing import find_pairs
from daformer_pl.data.storage import list_files

SCHEMES = {
    "nnU-Net": ("case_{n:04}_0000.png", "case_{n:04}.png"),
    "Cityscapes": ("ulm/ulm_{n:06}_000019_leftImg8bit.png", "ulm/ulm_{n:06}_000019_gtFine_labelTrainIds.png"),
    "IDD": ("7/frame{n}_leftImg8bit.jpg", "7/frame{n}_gtFine_labellevel3Ids.png"),
    "ACDC": ("GOPR0475_frame_{n}_rgb_anon.png", "GOPR0475_frame_{n}_gt_labelTrainIds.png"),
    "inner suffix": ("c{n}.JPG", "c{n}.JPG.png"),
    "DRIVE": ("training/{n:02}_training.tif", "training/{n:02}_manual1.gif"),
    "STARE": ("im{n:04}.png", "im{n:04}.ah.png"),
    "CHASE": ("Image_{n:02}L.jpg", "Image_{n:02}L_1stHO.png"),
    "CamVid": ("0001TP_{n:06}.png", "0001TP_{n:06}_L.png"),
    "KITTI road": ("um_{n:06}.png", "um_road_{n:06}.png"),
    "A2D2": ("s/camera/2018_camera_front_{n}.png", "s/label/2018_label_front_{n}.png"),
    "Cell Tracking": ("t{n:03}.tif", "man_seg{n:03}.tif"),
    "LiTS": ("volume-3_{n}.png", "segmentation-3_{n}.png"),
    "Sen1Floods11": ("Ghana_{n}_S1Hand.tif", "Ghana_{n}_LabelHand.tif"),
    "38-Cloud": ("red_patch_{n}_LC08.TIF", "gt_patch_{n}_LC08.TIF"),
    "BDD100K": ("a{n}f-3e.jpg", "a{n}f-3e_train_id.png"),
    "a folder per case": ("case{n}/flair.png", "case{n}/truth.png"),
    "SEN12MS": ("s2_7/spring_s2_7_p{n}.tif", "lc_7/spring_lc_7_p{n}.tif"),
    "LabelMe": ("{n}.jpg", "{n}_json/label.png"),
    "an ending without a separator": ("eye{n}L.jpg", "eye{n}Ltruth.png"),
    "other padding": ("{n}.jpg", "{n:05}.png"),
    "flat masks": ("city/{n}.jpg", "{n}.png"),
    "other languages": ("Bild {n}.png", "Maske {n}.png"),
    "a word of both sides": ("lab_{n}.png", "lab_{n}_lab.png"),
    "a constant number": ("{n}_10.png", "{n}.png"),
}


def paired(images, masks, folders=("i", "m"), labelled=True, /, **options):
    for folder, names in zip(folders, (images, masks), strict=True):
        for name in names:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).touch()
    problems = []
    pairs = find_pairs(ImageSet(**{"images": folders[0], "masks": folders[1], **options}), labelled, problems)
    return {pair.name: pair.mask and os.path.relpath(pair.mask.path, folders[1]) for pair in pairs}, problems


def named(scheme, numbers=range(12)):
    return {scheme[0].format(n=n): scheme[1].format(n=n) for n in numbers}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_rule_is_inferred(scheme):
    expected = named(SCHEMES[scheme])
    assert paired(expected, expected.values()) == (expected, [])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_missing_mask_is_not_made_up_for_by_a_spare_one(scheme):
    expected, (lonely,), (spare,) = (
        named(SCHEMES[scheme]),
        named(SCHEMES[scheme], [20]),
        named(SCHEMES[scheme], [21]).values(),
    )
    pairs, (problem,) = paired([*expected, lonely], [*expected.values(), spare])
    assert pairs == expected and f"{lonely} has no mask" in problem and spare in problem


def test_several_rules_in_one_folder():
    expected = {
        "case_0_0000.png": "case_0.png",
        "a1_leftImg8bit.png": "a1_gtFine_labelTrainIds.png",
        "b2.png": "b2_labelTrainIds.png",
        "c3.jpg": "c3.jpg.png",
        "c3.png": "c3.png.png",
    }
    assert paired(expected, expected.values()) == (expected, [])


@pytest.mark.parametrize(
    ("scheme", "image", "mask"),
    [
        (("a_{n}.png", "a_{n}.png"), "cat_70.png", "dog_70.png"),
        (("a_{n}.png", "a_{n}.png"), "a_70_flipped.png", "a_70.png"),
        (("a_{n}.png", "a_{n}.png"), "a_70_2.png", "a_70.png"),
        (("a_{n}.png", "a_{n}.png"), "a_70_0001.png", "a_70.png"),
        (("p_img{n}.png", "p_truth{n}.png"), "p_img70.png", "p_truth71.png"),
        (SCHEMES["Cityscapes"], "bonn/bonn_1_19_leftImg8bit.png", "jena/jena_1_19_gtFine_labelTrainIds.png"),
    ],
)
def test_names_that_only_resemble_each_other_are_not_paired(scheme, image, mask):
    expected = named(scheme)
    pairs, (problem,) = paired([*expected, image], [*expected.values(), mask])
    assert pairs == expected and f"{image} has no mask" in problem


@pytest.mark.parametrize(
    ("scheme", "masks"),
    [
        (("train_{n}.png", "val_{n}_mask.png"), 12),
        (("train/{n}.png", "test/{n}.png"), 12),
        (("2019_{n}.png", "2020_{n}.png"), 12),
        (("seq1_{n}.png", "seq2_{n}_mask.png"), 12),
        (("bonn_{n}.png", "jena_{n}.png"), 30),
    ],
)
def test_the_masks_of_another_set_are_not_taken(scheme, masks):
    pairs, problems = paired(named(scheme), named(scheme, range(masks)).values())
    assert pairs == {} and len(problems) == 12


def test_several_masks_of_an_image_are_shown_and_can_be_chosen_from():
    kinds = [
        named(("{n}_leftImg8bit.png", f"{{n}}_gtFine_{kind}.png")) for kind in ("labelIds", "color", "instanceIds")
    ]
    pairs, (problem,) = paired(kinds[0], [mask for kind in kinds for mask in kind.values()])
    assert pairs == {} and "0_gtFine_color.png" in problem and "'masks=m/*_labelIds.png'" in problem
    assert paired([], [], masks="m/*_labelIds.png") == (kinds[0], [])


@pytest.mark.parametrize(
    "kinds", [("manual1", "manual2"), ("fov", "manual1"), ("1stHO", "2ndHO"), ("rater_1", "rater_2")]
)
def test_no_mask_is_preferred_to_another(kinds):
    first, second = (named(("{n}_training.tif", f"{{n}}_{kind}.png")) for kind in kinds)
    pairs, (problem,) = paired(first, [*first.values(), *second.values()])
    assert pairs == {} and "Several masks" in problem and all(f"0_{kind}.png" in problem for kind in kinds)
    assert paired([], [], masks=re.findall("'masks=(.*?)'", problem)[1]) == (second, [])


def test_several_channels_of_a_case_are_shown_and_can_be_chosen_from():
    first, second = (named((f"case_{{n:04}}_000{channel}.png", "case_{n:04}.png")) for channel in (0, 1))
    pairs, (problem,) = paired([*first, *second], first.values())
    assert pairs == {} and "case_0000_0001.png" in problem and "'match=*_0000.png'" in problem and "bands" in problem
    assert paired([], [], match="*_0001.png") == (second, [])


@pytest.mark.parametrize("scheme", ["Cityscapes", "inner suffix", "DRIVE", "CamVid", "CHASE", "A2D2", "Sen1Floods11"])
def test_a_shared_folder(scheme):
    expected = named(SCHEMES[scheme])
    assert paired(expected, expected.values(), ("d", "d")) == (expected, [])


def test_a_shared_folder_that_leaves_the_roles_open():
    expected = named(SCHEMES["a folder per case"])
    with pytest.raises(UserError, match=r"(?s)cannot be told apart.*case0/flair\.png.*masks=d/\*"):
        paired(expected, expected.values(), ("d", "d"))
    assert paired([], [], ("d", "d"), masks="d/*truth.png") == (expected, [])


@pytest.mark.parametrize("scheme", ["Cityscapes", "inner suffix", "A2D2"])
def test_an_unlabelled_set_leaves_out_masks_of_any_rule(scheme):
    files = named(SCHEMES[scheme])
    assert paired(files, files.values(), ("d", "d"), False, masks=None) == (dict.fromkeys(files), [])


@pytest.mark.parametrize("spelling", ["d\\i\\{}", "./d/i/{}", "/d/i/{}", ".\\d\\i\\{}", "d//i/{}"])
def test_a_zip_however_its_members_are_spelt(spelling):
    with zipfile.ZipFile("d.zip", "w") as archive:
        for name in ("", "a.png", "._a.png"):
            archive.writestr(spelling.format(name), name)
    ((name, file),) = list_files(Path("d.zip/d/i")).items()
    assert (name, file.open().read(), str(file)) == ("a.png", b"a.png", os.path.abspath("d.zip/d/i/a.png"))
