import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_bits, finish, load, load_json, save, start, tiny_overrides

from daformer_pl.core.run_folder import RunFolder

PLUGIN = Path(__file__).with_name("every_part.py")


@pytest.fixture
def command(folders):
    for part in ("source", "target"):
        for image in (folders / part / "images").iterdir():
            save(folders / part / "depth" / f"{image.stem}_depth.tif", load(image)[..., 0] / np.float32(255))
    maps = [f"data.{part}.maps={{depth:{folders / part}/depth}}" for part in ("source", "target")]
    settings = [f"plugins=[{PLUGIN}]", "method=adversarial", "schedule.steps=5", "loss.warm_share=0.4", *maps]
    return ["train", *tiny_overrides(folders, val=True), *settings, "trainer.log_every=1"]


def final_state(folder):
    checkpoint = torch.load(f"{folder}/checkpoints/last.ckpt", weights_only=True)
    return checkpoint["state_dict"], [part["state"] for part in checkpoint["optimizer_states"][0]["parts"]]


def losses(folder):
    rows = RunFolder(Path(folder)).history()
    return {row["step"]: {key: value for key, value in row.items() if key.startswith("loss/")} for row in rows}


def test_stages_make_one_run_that_resumes_to_the_same_bits_wherever_it_stops(run, command, monkeypatch):
    run(*command, "run_dir=whole")
    assert {step: "loss/depth" in row for step, row in losses("whole").items()} == {1: 0, 2: 0, 3: 1, 4: 1, 5: 1}
    assert [load_json(path)["step"] for path in Path("whole").rglob("metrics.json")] == [5]

    for place, step in {"warm 0": 1, "warm 1": 2, "adapt 1": 4}.items():  # within, between, and within the last
        monkeypatch.setenv("STOP_AT", place)
        assert f"Saved step {step}" in run(*command, fails=True)
        assert "other settings" in run(*command, "seed=1", fails=True)
    written = Path("run/stages/warm/last.ckpt").stat().st_mtime_ns
    monkeypatch.delenv("STOP_AT")
    assert "Stage warm" not in run(*command)
    assert Path("run/stages/warm/last.ckpt").stat().st_mtime_ns == written
    assert_same_bits(final_state("run"), final_state("whole"))
    assert losses("run") == losses("whole")


def test_a_stage_begins_with_the_student_of_the_one_before(run, command):
    run(*command, "loss.warm_share=0.8", "schedule.rate=1e-3")
    warm, last = (torch.load(f"run/{each}/last.ckpt")["state_dict"] for each in ("stages/warm", "checkpoints"))
    moved = (last["network.decoder.classifier.weight"] - warm["network.decoder.classifier.weight"]).abs()
    assert moved.median() == pytest.approx(0.01, rel=0.02)  # one step of Adam at the decoder's rate


@pytest.mark.ci
def test_a_head_and_a_second_optimiser_train_through_stages_on_two_ranks(command):
    arguments = "-m", "daformer_pl.train", *command[1:], "trainer.devices=2", "logger=wandb", "logger.offline=true"
    finish(start(*arguments, env={"STOP_AT": "adapt 0"}), 128 + signal.SIGUSR1)
    before, _ = final_state("run")
    assert len(list(Path("run/wandb").glob("offline-run-*"))) == 1
    finish(start(*arguments))
    after, _ = final_state("run")
    for name in ("method.head.weight", "method.critic.weight", "network.decoder.classifier.weight"):
        assert not torch.equal(before[name], after[name])


def test_a_later_stages_missing_map_is_found_before_the_first_step(run, command, folders):
    (folders / "target/depth/1_depth.tif").unlink()
    assert "1.png" in run(*command, fails=True)
    assert "maps={depth:DIR}" in run(*(each for each in command if "source.maps" not in each), fails=True)
    assert not Path("run").exists()
