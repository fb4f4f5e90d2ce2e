import os
import signal
import time
from pathlib import Path

import pytest
import timm
import torch
from helpers import assert_same_bits, finish, load_json, start, tiny_overrides, training_state

from daformer_pl import DAFormerModule
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.runs import settings
from daformer_pl.uda import augment, mixing
from daformer_pl.uda.teacher import Teacher


def test_quick_trains_on_the_source_first_and_its_baseline_gets_the_same(run, folders):
    command = "train", *tiny_overrides(folders, True, "folders"), "preset=quick", "data.crop=48", "trainer.log_every=1"
    assert "Expected time: about" in run(*command, "schedule.steps=10", "safeguard=false")
    rows = RunFolder(Path("run")).history()
    assert ["loss/mixed" in row for row in rows] == [False] * 5 + [True] * 5
    assert [row["step"] for row in rows if "val/miou" in row] == [load_json("run/metrics.json")["step"]] == [10]
    assert rows[5]["train/rate"] == pytest.approx(0.6 * rows[0]["train/rate"])
    assert DAFormerModule.load_from_checkpoint("run").method.labeller.teacher.trained

    run(*command, "schedule.steps=5", "regime=source_only", "run_dir=baseline")
    assert [row["loss/source"] for row in RunFolder(Path("baseline")).history()] == [
        row["loss/source"] for row in rows[:5]
    ]


@pytest.mark.parametrize("batch", [1, 3])
def test_the_joined_pass_takes_any_batch_and_the_other_losses(run, folders, batch):
    losses = "loss.masked_consistency.weight=1", "data.things=[box]", "loss.distillation.weight=1"
    run("train", *tiny_overrides(folders, True, "folders"), "data.crop=48", f"data.batch_size={batch}", *losses)
    logged = {key.removeprefix("loss/") for key in RunFolder(Path("run")).history()[-1] if key.startswith("loss/")}
    assert logged == {"mixed", "mixed_dice", "masked", "feature_distance", "mixed_distillation"}


def test_a_trained_teacher_moves_slowly_from_the_start_and_uses_running_statistics():
    student = torch.nn.BatchNorm2d(1)
    teacher = Teacher(student, 0.9, trained=True).train()
    student.running_mean += 10
    student.bias.data += 20
    teacher.follow(student, step=0)
    assert teacher.network(torch.full((2, 1, 1, 1), 4.0)).flatten().tolist() == pytest.approx([4 - 1 + 2] * 2, abs=1e-3)


def test_a_pasted_box_spans_40_to_80_percent_of_each_side():
    torch.manual_seed(0)
    boxes = mixing.box_mask(torch.zeros(300, 100, 200))
    heights, widths = boxes.any(2).sum(1), boxes.any(1).sum(1)
    assert torch.equal(boxes.sum((1, 2)), heights * widths) and boxes.any(0)[1:-1, 2:-2].float().mean() > 0.99
    assert [heights.min(), heights.max(), widths.min(), widths.max()] == pytest.approx([40, 80, 80, 160], abs=2)


@pytest.mark.parametrize("bands", [1, 3, 5])
@pytest.mark.parametrize("change", ["gamma", "contrast", "tint", "noise"])
def test_each_further_colour_change_acts_on_half_of_the_images_in_any_bands(change, bands):
    torch.manual_seed(0)
    none = dict.fromkeys(["brightness", "gain", "saturation", "hue", "blur"], 0)
    images = torch.rand(200, bands, 4, 4)
    changed = augment.Augmentation(jitter=1, each=0.5, **none, **{change: 0.5})(images)
    assert ((changed - images).abs().amax((1, 2, 3)) > 1e-4).float().mean() == pytest.approx(0.5, abs=0.1)


def test_a_method_without_a_masked_pass_refuses_mics_weight(run, folders):
    assert "no masked pass" in run("train", *tiny_overrides(folders), "method=cbst", "loss=mic", fails=True)


@pytest.mark.parametrize(("things", "builds"), [("null", 1), ("[box]", 2)])
def test_the_second_stage_fetches_pretrained_weights_only_if_it_uses_them(run, folders, monkeypatch, things, builds):
    made, build = [], settings.build_segmentor
    monkeypatch.setattr(settings, "build_segmentor", lambda *given: made.append(build(*given)) or made[-1])
    run("train", *tiny_overrides(folders, True, "folders"), "data.crop=48", f"data.things={things}", "safeguard=false")
    assert len(made) == builds


def test_a_teacher_that_never_becomes_confident_is_named(run, folders):
    command = "train", *tiny_overrides(folders, True, "folders"), "data.crop=48", "safeguard=false"
    assert "never became confident" in run(*command, "loss.self_training.threshold=1")
    assert "never became confident" in run("report", "run")
    assert "never became confident" not in run(*command, "loss.self_training.threshold=0", "run_dir=other")


def test_a_shortened_vit_keeps_the_first_blocks_of_a_whole_ones_weights(run, folders):
    whole = timm.create_model("test_vit")
    torch.save(whole.state_dict(), "vit.pth")
    encoder = "encoder.name=test_vit", "encoder.weights=vit.pth", "encoder.blocks=4", "schedule.frozen_blocks=4"
    run("train", *tiny_overrides(folders), *encoder)
    assert_same_bits(load_model("run").network.encoder.model.blocks.state_dict(), whole.blocks[:4].state_dict())


@pytest.mark.slow
def test_on_two_ranks_the_recipe_resumes_after_a_kill_in_its_second_stage(folders):
    command = [
        "-m",
        "daformer_pl.train",
        *tiny_overrides(folders, True, "folders"),
        "data.crop=48",
        "trainer.devices=2",
    ]
    command += ["schedule.steps=40", "checkpoint.every=2"]
    assert "This run delivers its" in finish(start(*command, "run_dir=whole"))
    process = start(*command)
    while process.poll() is None and not RunFolder(Path("run")).checkpoint.exists():
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    assert "Stage source" not in finish(start(*command))
    assert_same_bits(training_state("run"), training_state("whole"))
    assert load_json("run/compare.json") == load_json("whole/compare.json")
