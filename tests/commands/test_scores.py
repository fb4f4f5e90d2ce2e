"""What `evaluate` writes for people."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import load_json, save, scene

from daformer_pl import LabelSet
from daformer_pl.core.metrics import scores
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.runs.results import print_scores


def test_each_image_is_scored_and_the_worst_is_shown_first(run, trained):
    names = ["=1+1", "a", "z<img src=x onerror=alert(1)>"]
    for seed, name in enumerate(names):
        image, mask = scene(900 + seed)
        save(f"images/{name}.png", image)
        save(f"masks/{name}.png", (mask + 1) % 3 if seed == 2 else mask)
    command = "evaluate", f"checkpoint={trained}", "data.val.images=images", "data.val.masks=masks", "output=out"
    assert "95% interval" in run(*command)
    rows = list(csv.DictReader(Path("out/images.csv").read_text("utf-8-sig").splitlines()))
    assert [row["image"] for row in rows] == ["'=1+1.png", "a.png", f"{names[2]}.png"]
    assert float(rows[2]["miou"]) < 20 < 60 < float(rows[1]["dice/box"]) and rows[0]["pixels"] == str(64 * 80)
    page, metrics = Path("out/scores.html").read_text(), load_json("out/metrics.json")
    assert "<img src=x" not in page and page.index("z&lt;img") < page.index(">a.png") and "Confusion" in page
    assert metrics["miou_interval"][0] < metrics["miou"] < metrics["miou_interval"][1]
    run(*command)
    Path("out/images.csv").write_text("mine")
    assert "images.csv is not from daformer_pl" in run(*command, fails=True)


@pytest.mark.parametrize("names", [("background", "lesion"), ("lesion", "background")])
def test_of_two_classes_the_foreground_comes_first(capsys, names):
    result = scores(np.array([[90, 1], [3, 6]]), LabelSet(names=names))
    print_scores({"step": 1, "network": "student", "set": "a", "split": "val", "images": 1, "other_sets": [], **result})
    text = capsys.readouterr().out
    assert text.startswith(f"lesion: IoU {result['iou']['lesion']:.1f}") and text.rindex("lesion") < text.rindex(
        "backg"
    )


def test_the_scores_of_an_earlier_release_are_read(run, trained, capsys):
    folder = RunFolder(Path(shutil.copytree(trained, "run")))
    keys = "format_version step network set split images miou classes_averaged iou extra_means other_sets"
    old = {key: folder.metrics()[key] for key in keys.split()}
    folder.metrics_file.write_text(json.dumps(old))
    print_scores(folder.metrics())
    assert f"mIoU (3 classes) {old['miou']:.1f}" in capsys.readouterr().out
    assert f"{old['miou']:.1f}" in run("report", "run")
