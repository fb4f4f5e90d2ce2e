"""The recipes of CBST, ProDA and CorDA, on files that are laid out as the public sets are."""

import shutil

import numpy as np
import pytest
import scipy.io
import timm
import torch
from helpers import ROOT, load_json, save, scene
from hydra import compose, initialize_config_dir

from daformer_pl.app.cli import plain
from daformer_pl.app.user_file import load_user_file
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.runs.settings import Settings

PRODA = [(62_412, 7.5e-4, 2.5e-3), (62_412, 1e-4, 1e-4), *[(62_412, 1.8e-3, 6e-3)] * 2]
STAGES = {  # steps, and the rates of the encoder and the head
    "gta2cs_cbst": [(100_000, 7.5e-4, 2.5e-3), *((steps, 1.5e-4, 5e-4) for steps in (1104, 1154, 1204))],
    "synthia2cs_cbst": [(100_000, 7.5e-4, 2.5e-3), *((steps, 1.5e-4, 5e-4) for steps in (693, 716, 740, 763))],
    "gta2cs_proda": PRODA,
    "synthia2cs_proda": PRODA,
    "gta2cs_corda": [(250_000, 7.5e-4, 2.5e-3)],
    "synthia2cs_corda": [(250_000, 7.5e-4, 2.5e-3)],
}


def settings(*overrides):
    load_user_file([], ROOT / "conf")  # or an earlier test's file still applies
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        return Settings.parse(plain(compose("train", list(overrides))))


@pytest.mark.parametrize("name", STAGES)
def test_the_stages_are_the_published_ones_also_as_a_row_of_the_comparison(name):
    found, (experiment, row) = settings(f"experiment={name}"), name.split("_")
    schedules = [stage.schedule for stage in found.stages]
    np.testing.assert_allclose([(s.steps, s.rate, s.rate * s.decoder_factor) for s in schedules], STAGES[name], 1e-5)
    in_sweep = settings(f"experiment={experiment}", f"row={row}", "sweep=comparison")
    assert in_sweep.model_copy(update={"name": name, "row": None, "sweep": None}) == found


@pytest.mark.parametrize("name", ["gta2cs_cbst", "synthia2cs_cbst"])
def test_cbst_labels_the_published_portions(name):
    found = settings(f"experiment={name}").chosen.settings
    assert (found.portion, found.portion_growth, found.largest_portion) == (0.2, 0.05, 0.5)


@pytest.fixture(scope="module")
def look_alike(tmp_path_factory):
    root = tmp_path_factory.mktemp("public")
    ids = {"gta": [7, 26, 23], "synthia": [3, 8, 1], "cityscapes": [7, 26, 23]}
    for index in range(3):
        for name, size in {"gta": (105, 191), "synthia": (76, 128), "cityscapes": (64, 128)}.items():
            folder, (image, mask) = root / "data" / name, scene(len(name) * 10 + index, size)
            labels, depth = np.uint8(ids[name])[mask], (mask.astype(np.uint16) + 1) * 1000
            if name == "gta":
                files = {"images": image, "labels": labels, "disparity": depth}
            elif name == "synthia":
                files = {"RGB": image, "GT/LABELS": np.dstack([labels, mask, mask]), "Depth/Depth": depth}
            else:
                split, key = "train" if index else "val", f"ulm_{index:06}_000019"
                save(folder / f"leftImg8bit/{split}/ulm/{key}_leftImg8bit.png", image)
                save(folder / f"gtFine/{split}/ulm/{key}_gtFine_labelIds.png", labels)
                (folder / f"depth/{split}/ulm").mkdir(parents=True, exist_ok=True)
                scipy.io.savemat(folder / f"depth/{split}/ulm/{key}_depth_stereoscopic.mat", {"depth_map": depth / 100})
                continue
            for part, array in files.items():
                save(folder / f"{part}/{index:05}.png", array)
    (root / "weights").mkdir()
    tensors = timm.create_model("resnet101", num_classes=0).state_dict()
    torch.save(
        tensors | {"layer5.conv2d_list.0.weight": torch.zeros(21, 2048, 3, 3)},
        root / "weights/resnet101COCO-41f33a49.pth",
    )
    torch.save({"state_dict": tensors}, root / "weights/r101_1x_sk0.pth")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("name", STAGES)
def test_every_stage_trains(run, look_alike, tmp_path, name):
    small = [f"data.root={look_alike / 'data'}", "data.scale=0.0625", "data.crop=32", "trainer.accelerator=cpu"]
    small += [f"schedule.steps={max(3, 2 * len(STAGES[name]))}", "trainer.log_every=1", "run_dir=run"]
    small += {"cbst": ["loss.source_share=0.2", "encoder.weights=null"], "proda": ["encoder.weights=null"]}.get(
        name.split("_")[1], []
    )
    if "cbst" not in name:
        assert "not downloaded for you" in run("train", f"experiment={name}", *small, fails=True)
    (tmp_path / "weights").symlink_to(look_alike / "weights")
    run("train", f"experiment={name}", *small)
    steps = load_json("run/metrics.json")["step"]
    assert [row["step"] for row in RunFolder(tmp_path / "run").history() if "train/rate" in row] == [
        *range(1, steps + 1)
    ]
    assert len(list((tmp_path / "run").rglob("last.ckpt"))) == len(STAGES[name])
    shutil.rmtree("run")
