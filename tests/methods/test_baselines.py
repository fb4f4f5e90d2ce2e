"""CBST, ProDA and CorDA as commands."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_bits,
    finish,
    load,
    load_json,
    quiet_trainer,
    save,
    scene,
    start,
    tiny_data,
    tiny_module,
    tiny_overrides,
)

from daformer_pl import DAFormerModule, UserError
from daformer_pl.core.run_folder import RunFolder

STOPPING = Path(__file__).with_name("stopping.py")
STAGES = {
    "cbst": ["source", "round_1", "round_2", "round_3"],
    "proda": ["warm_up", "denoising", "distilling_1", "distilling_2"],
    "corda": [],
}
LOSSES = {
    "cbst": {"source", "pooled", "mrkld"},
    "proda": {"source", "critic", "adversarial", "target", "reverse", "uniform", "structure", "distillation"},
    "corda": {"source", "source_depth", "mixed", "mixed_depth"},
}


@pytest.fixture
def command(folders):
    for part in ("source", "target"):
        for image in (folders / part / "images").iterdir():
            save(folders / part / "depth" / image.name, load(image)[..., 0].astype(np.uint16) * 100)
    options = {
        "cbst": [
            "loss.rounds=3",
            "loss.target_images=2",
            "loss.spatial_prior=true",
            "loss.mrkld=0.01",
            "loss.rare_share=0.3",
        ],
        "proda": [
            "loss.flip=true",
            "loss.denoising.length=0.2",
            "loss.warm_up.length=0.2",
            "loss.distilling.length=0.2",
        ],
        "corda": [f"data.{part}.depth={folders / part}/depth" for part in ("source", "target")],
    }
    common = ["train", *tiny_overrides(folders, val=True), "data.crop=48", "data.tile=64", "trainer.log_every=1"]
    return lambda method: [*common, "schedule.steps=8", f"method={method}", *options[method]]


def exit_code(arguments, kill_at=""):
    """Of training in a process that has its imports already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["daformer_pl.runs.training"])
    code = "import os, sys, runpy; os.environ.update(env); sys.argv = argv; runpy.run_module(name, {}, '__main__')"
    names = {"env": {**os.environ, "KILL_AT": kill_at}, "argv": arguments, "name": "daformer_pl.train"}
    process = context.Process(target=exec, args=(code, names))
    process.start()
    process.join(600)
    process.kill()
    return process.exitcode


def final_state(folder):
    checkpoint = torch.load(f"{folder}/checkpoints/last.ckpt", weights_only=True)
    losses = [{key: each for key, each in row.items() if "loss/" in key} for row in RunFolder(Path(folder)).history()]
    return checkpoint["state_dict"], checkpoint["optimizer_states"][0]["state"], losses


@pytest.mark.parametrize("method", STAGES)
def test_it_trains_from_the_quick_preset_and_predicts_from_images_alone(run, command, folders, method):
    text = run(*command(method), "preset=quick")
    assert [line.split()[1][:-1] for line in text.splitlines() if line.startswith("Stage ")] == STAGES[method]
    assert {key[5:] for row in final_state("run")[2] for key in row if "dice" not in key} == LOSSES[method]
    assert load_json("run/metrics.json")["step"] == 8
    run("predict", "checkpoint=run", f"input={folders / 'val/images'}", "output=out")
    run("report", "run")
    assert DAFormerModule.load_from_checkpoint("run").labels.names == ("ground", "box", "bar")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "places"),
    [
        ("cbst", ["step 2", "label 2", "step 5", "stage", "label 1", "step 7"]),
        ("proda", ["step 1", "label 2", "step 3", "label 3", "step 5", "stage", "step 7"]),
        ("corda", ["step 1", "step 5"]),
    ],
)
def test_killed_in_a_stage_while_labelling_and_between_stages_it_resumes_to_the_same_bits(command, method, places):
    arguments = [*command(method), f"plugins=[{STOPPING}]", "checkpoint.every=1"]
    arguments += ["loss.source_share=0.25"] * (method == "cbst")
    assert exit_code([*arguments, "run_dir=whole"]) == 0
    for place in places:
        assert exit_code(arguments, place) == -signal.SIGKILL, place
    for labels in Path("run/stages").glob("*/labels"):  # which are made again, by the model that first made them
        shutil.rmtree(labels)
    assert exit_code(arguments) == 0
    assert_same_bits(final_state("run"), final_state("whole"))


@pytest.mark.slow
@pytest.mark.parametrize("method", STAGES)
def test_it_trains_on_two_ranks_with_wandb_and_exports(run, command, method):
    finish(
        start(
            "-m", "daformer_pl.train", *command(method)[1:], "trainer.devices=2", "logger=wandb", "logger.offline=true"
        )
    )
    assert load_json("run/metrics.json")["step"] == 8
    run("export", "checkpoint=run", "output=model.onnx")


def test_faults_of_later_stages_are_found_before_the_first_step(run, command, monkeypatch):
    assert "microsoft/ProDA" in run(*command("proda"), "loss.distilling.student.weights=r101_1x_sk0.pth", fails=True)
    assert "loss.round_schedule.powr" in run(*command("cbst"), "loss.round_schedule.powr=0", fails=True)
    assert "init=MODEL" in run(*command("cbst"), "loss.source_share=0", fails=True)
    assert "4 stages" in run(*command("cbst"), "schedule.steps=3", fails=True)
    assert "belongs to cbst" in run(*command("proda"), "loss.rounds=2", fails=True)
    assert "data.target.depth=DIR" in run(*command("corda"), "data.target.depth=null", fails=True)
    assert "hrda.detail" in run(*command("corda"), "hrda.detail=32", fails=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 * 2 * 64 * 80 - 1))
    assert "GB free" in run(*command("cbst"), fails=True)
    assert not Path("run").exists()


def test_a_trained_model_can_stand_for_the_first_stage(run, command, trained, folders):
    run(
        *command("cbst"),
        f"init={trained}",
        "loss.source_share=0",
        "loss.rounds=1",
        "loss.portion=0.5",
        "schedule.steps=1",
    )
    for entry in load_json("run/stages/round_1/labels/index.json")["images"]:
        labels = np.load(f"run/stages/round_1/labels/{entry['number']:06}.npy")
        truth = scene(100 + int(Path(entry["image"]).stem))[1]
        assert 0.3 < (labels != 255).mean() < 0.7 and (labels == truth)[labels != 255].mean() > 0.95
    run(*command("corda"), f"init={trained}", "schedule.steps=1", "schedule.rate=1e-9", "run_dir=corda")
    key = "network.decoder.classifier.weight"
    torch.testing.assert_close(final_state("corda")[0][key], final_state(trained)[0][key])


def test_in_a_users_trainer_they_say_what_they_lack(folders):
    data = tiny_data(folders)
    with pytest.raises(UserError, match="folder"):
        quiet_trainer().fit(tiny_module(data, "cbst"), data)
    with pytest.raises(UserError, match="tasks="):
        tiny_module(data, "corda")
