from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import LABELS, load, load_json, make_folders, save, scene

from daformer_pl import LabelSet
from daformer_pl.inference.checkpoint import load_model, save_slim
from daformer_pl.inference.evidence import Answer, Jury, Window, points


def altered(trained, name, noise=0.0, **card):
    model = load_model(trained)
    torch.manual_seed(0)
    for parameter in model.network.decoder.parameters():
        parameter.data += noise * parameter.data.abs().mean() * torch.randn_like(parameter)
    save_slim(model._replace(card=model.card.model_copy(update=card)), Path(name))
    return name


def test_a_damaged_model_surely_ranks_last_and_a_copy_leaves_it_open(run, trained):
    images = make_folders(Path("data"), count=12) / "source/images"
    (images / "0.png").rename(images / "<b>0.png")
    good, bad = altered(trained, "good.safetensors"), altered(trained, "<i>bad.safetensors", 3)
    assert f"Sure: {good}" in run("compare", f"checkpoints=['{bad}',{good}]", f"input={images}", "output=out")
    result, page = load_json("out/compare.json"), Path("out/compare.html").read_text()
    assert (result["ranking"], result["sure"], result["windows"]) == ([good, bad], True, 12)
    truth = np.bincount(np.concatenate([load(each).ravel() for each in Path("data/source/masks").iterdir()]))
    assert list(result["models"][good]["shares"].values()) == pytest.approx(truth / truth.sum(), abs=0.05)
    assert "&lt;i&gt;bad" in page and "<i>bad" not in page and "<b>0" not in page and page.count("<img") == 8 * 3

    assert "too close" in run("compare", f"checkpoints=[{trained},{good}]", f"input={images}", "output=out")
    assert load_json("out/compare.json")["sure"] is False


def test_models_may_see_the_images_at_different_sizes(run, trained):
    save("one.png", scene(0, (128, 160))[0])
    how = load_model(trained).card.preprocessing
    boxed = altered(trained, "boxed.safetensors", preprocessing=how.changed(resize=(80, 64)))
    halved = altered(trained, "halved.safetensors", preprocessing=how.changed(scale=0.5))
    run("compare", f"checkpoints=[{boxed},{halved}]", "input=one.png", "windows=4")
    one, other = load_json("compared/compare.json")["models"].values()
    assert one == other and not load_json("compared/compare.json")["sure"]


def test_mistakes_are_named(run, trained, folders):
    other = altered(trained, "other.safetensors", labels=LabelSet(names=LABELS.names[::-1]))
    save("kept/compare.png", scene(0)[0]).rename("kept/compare.html")
    for arguments, message in [
        ([f"checkpoints=[{trained}]"], "give 2 to"),
        ([f"checkpoints=[{trained},{trained}]"], "named twice"),
        ([f"checkpoints=[{trained},{other}]"], "same classes"),
        ([f"checkpoints=[{trained},gone.ckpt]"], "gone.ckpt"),
        ([f"checkpoints=[{trained},{other}]", "output=kept"], "would be overwritten"),
    ]:
        assert message in run("compare", *arguments, f"input={folders / 'target/images'}", fails=True)


def test_answers_that_are_steady_but_wrong_lose_with_the_other_witnesses():
    images, masks = zip(*((torch.tensor(a), torch.tensor(b).long()) for a, b in map(scene, range(8))), strict=True)
    jury = Jury([Window(each.permute(2, 0, 1) / 255, torch.ones(64, 80, dtype=bool)) for each in images], 3)
    moved = [mask.roll((7, 6), (0, 1)) for mask in masks]
    right, wrong = points(np.stack([jury.sums([Answer(m, m) for m in each]).sum(0) for each in (masks, moved)]))
    assert right[0] == wrong[0] == 100 and (right[1:] > wrong[1:] + 10).all()
