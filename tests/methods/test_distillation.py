"""`teacher=MODEL`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_bits, finish, load_json, start, tiny_overrides, training_state

from daformer_pl import DAFormerModule, Predictor, UserError
from daformer_pl.core.tensors import resize
from daformer_pl.inference.checkpoint import load_model, save_slim
from daformer_pl.methods.distillation import Distillation


def without(overrides, *starts):
    return [each for each in overrides if not each.startswith(starts)]


def changed_teacher(trained, **preprocessing):
    model = load_model(trained)
    card = model.card.model_copy(update={"preprocessing": model.card.preprocessing.changed(**preprocessing)})
    save_slim(model._replace(card=card), Path("teacher.safetensors"))
    return "teacher=teacher.safetensors"


def test_a_student_learns_from_the_teacher_alone(run, trained, folders):
    overrides = without(tiny_overrides(folders, val=True), "data.source", "data.classes", "decoder", "schedule")
    command = *overrides, f"teacher={trained}", "preset=edge", "data.crop=64", "schedule.steps=100", "schedule.warmup=5"
    assert "No problems" in run("check", *command)
    run("train", *command, "teaching.flip=true")
    assert load_json("run/metrics.json")["miou"] > 0.8 * load_json(trained / "metrics.json")["miou"]
    assert list(load_model("run").method_state) == ["teacher_checksum"]
    assert DAFormerModule.load_from_checkpoint("run").network.architecture.decoder == "light"


@pytest.mark.parametrize(
    ("preprocessing", "seen"),
    [
        ({"resize": (160, 128), "tile": 200}, (128, 160)),
        ({"resize": (160, 128), "tile": 100}, (100, 100)),
        ({"scale": 0.75}, (48, 60)),
    ],
)
def test_the_teacher_labels_once_at_its_own_scale_and_window(run, trained, folders, monkeypatch, preprocessing, seen):
    calls, label = [], Distillation.label

    def watched(method, target):
        method.lesson.teacher.register_forward_pre_hook(lambda module, inputs: calls.append((module.training, *inputs)))
        label(method, target)
        calls.append(None)

    monkeypatch.setattr(Distillation, "label", watched)
    run("train", *tiny_overrides(folders), changed_teacher(trained, **preprocessing), "data.crop=40")
    assert calls.pop() is None
    assert max((training, images.shape[2:]) for training, images in calls) == (False, seen)
    assert load_model("run").card.preprocessing.scale == preprocessing.get("scale", 1)


def test_the_stored_labels_are_the_teachers_prediction(run, trained, folders):
    run("train", *tiny_overrides(folders), f"teacher={trained}", "data.crop=48")
    (store,) = Path("run").rglob("labels")
    first = load_json(store / "index.json")["images"][0]["image"]
    expected = torch.tensor(Predictor.load(trained, precision="32").predict(folders / "target/images" / first)[0])
    stored = torch.tensor(np.load(store / "000000.npy")).float().permute(2, 0, 1)
    assert len(expected.unique()) > 1
    assert (resize(stored[None], expected.shape)[0].argmax(0) == expected).float().mean() > 0.97


def test_it_resumes_exactly_and_only_with_its_teacher(run, trained, folders, monkeypatch):
    command = *tiny_overrides(folders), changed_teacher(trained), "schedule.steps=4", "checkpoint.every=2"
    run("train", *command, "run_dir=whole")

    def stop(method, step):
        if step == 2:
            raise UserError("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(Distillation, "begin_step", stop)
        run("train", *command, fails=True)
    other = load_model(trained)
    torch.nn.init.zeros_(other.network.decoder.classifier.bias)
    save_slim(other, Path("teacher.safetensors"))
    assert "teacher has changed" in run("train", *command, fails=True)
    changed_teacher(trained)
    assert "from step 2" in run("train", *command)
    assert_same_bits(training_state("run"), training_state("whole"))


def test_mistakes_are_named(run, trained, folders):
    overrides = tiny_overrides(folders)
    assert "Pass teacher=MODEL" in run("train", *overrides, "method=distillation", fails=True)
    assert "run: ground" in run("train", *overrides, f"teacher={trained}", "data.classes=[a,b,c]", fails=True)
    assert "data.target" in run("train", *without(overrides, "data.target"), f"teacher={trained}", fails=True)
    assert "no file" in run("train", *overrides, "teacher=nowhere.ckpt", fails=True) and not Path("run").exists()


@pytest.mark.slow
def test_two_ranks_teach_and_score_each_image_once(trained, folders):
    overrides = without(tiny_overrides(folders, val=True), "data.source")
    finish(start("-m", "daformer_pl.train", *overrides, f"teacher={trained}", "trainer.devices=2"))
    tables = []
    for ranks in (1, 2):
        options = f"output=scored{ranks}", f"trainer.devices={ranks}", "trainer.accelerator=cpu"
        finish(start("-m", "daformer_pl.evaluate", "checkpoint=run", *options))
        tables.append([Path(f"scored{ranks}", name).read_text() for name in ("images.csv", "scores.html")])
    assert tables[0] == tables[1] and tables[0][0].count(".png") == 5
