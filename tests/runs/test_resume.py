import os
import random
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from helpers import assert_same_bits, finish, load_json, start, tiny_overrides, training_state

from daformer_pl.core.run_folder import RunFolder
from daformer_pl.inference.checkpoint import read_card
from daformer_pl.lightning.callbacks.checkpointing import Checkpointing
from daformer_pl.lightning.module import DAFormerModule

RUN = RunFolder(Path("run"))
EVERYTHING = ["data.things=[box]", "data.augment=[HorizontalFlip]", "data.crop=48", "encoder.drop_path=0.1"]
OFTEN = ["checkpoint.every=2", "trainer.log_every=1", "trainer.validate_every=4"]


def logged(folder):
    """Without the timings."""
    return [
        {key: value for key, value in row.items() if "second" not in key and "loading" not in key}
        for row in RunFolder(Path(folder)).history()
    ]


def assert_same_run(folder, other):
    assert_same_bits(training_state(folder), training_state(other))
    assert load_json(f"{folder}/metrics.json") == load_json(f"{other}/metrics.json")


def signal_at(step, number, monkeypatch):
    save = Checkpointing.on_train_batch_end

    def signalled(self, trainer, *arguments):
        if trainer.global_step == step:
            os.kill(os.getpid(), number)
        save(self, trainer, *arguments)

    monkeypatch.setattr(Checkpointing, "on_train_batch_end", signalled)


@pytest.mark.parametrize(
    ("step", "number", "extra"),
    [
        (3, signal.SIGTERM, []),
        (4, signal.SIGUSR1, ["hrda.detail=32", "loss=mic", "loss.self_training.policy=prototypes"]),
        (6, signal.SIGINT, []),
    ],
)
def test_a_signal_saves_and_the_same_command_continues(run, folders, monkeypatch, step, number, extra):
    command = ["train", *tiny_overrides(folders, val=True), *EVERYTHING, *OFTEN, "schedule.steps=6", *extra]
    run(*command, "run_dir=straight")
    with monkeypatch.context() as patch:
        signal_at(step, number, patch)
        assert f"Saved step {step}" in run(*command, fails=True)
    assert read_card(RUN.checkpoint).step == step and not RUN.metrics_file.exists()
    run(*command)
    assert_same_run("run", "straight")
    assert logged("run") == logged("straight")
    assert [row["step"] for row in logged("run") if "val/miou" in row] == [4, 6]


def test_a_finished_or_different_run_is_never_overwritten(run, folders):
    run("train", *tiny_overrides(folders))
    before = {path: path.read_bytes() for path in RUN.path.rglob("*.*")}
    assert "finished already" in run("train", *tiny_overrides(folders), "data.workers=1")
    assert "seed: 0 → 1" in run("train", *tiny_overrides(folders), "seed=1", fails=True)
    assert "each: 1.0 → 0.1" in run("train", *tiny_overrides(folders), "+loss.augmentation.each=0.1", fails=True)
    assert "is a training run" in run("evaluate", "checkpoint=run", "output=run", fails=True)
    assert {path: path.read_bytes() for path in RUN.path.rglob("*.*")} == before


def test_a_folder_in_use_or_with_foreign_files_is_refused(run, folders, monkeypatch):
    monkeypatch.setattr("daformer_pl.runs.claim.LOCK_PATIENCE", 0)
    RUN.path.mkdir()
    with FileLock("run/.lock"):
        assert "Another process" in run("train", *tiny_overrides(folders), fails=True)
    RUN.config_file.write_text("mine")
    assert "would be overwritten" in run("train", *tiny_overrides(folders), fails=True)


@pytest.mark.parametrize(
    ("fault", "message"), [("disk", "Is the disk full?"), ("nan", "source loss became NaN or infinite at step 3")]
)
def test_a_fault_leaves_the_last_good_checkpoint(run, folders, monkeypatch, fault, message):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def strike(module, *_):
        if module.global_step == 2 and fault == "disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
        elif module.global_step == 2:
            module.network.decoder.classifier.bias.data.fill_(torch.nan)

    command = ["train", *tiny_overrides(folders), "schedule.steps=6", "checkpoint.every=2"]
    with monkeypatch.context() as patch:
        patch.setattr(DAFormerModule, "on_train_batch_start", strike)
        try:
            assert message in run(*command, fails=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in RUN.checkpoint.parent.iterdir()] == ["last.ckpt"]
    assert read_card(RUN.checkpoint).step == 2
    run(*command)


def wait_for_a_new_step(process):
    """Returns once this start has logged a step of its own."""
    starts = len(RUN.record().get("starts", []))
    while process.poll() is None:
        record = RUN.record().get("starts", [])
        if len(record) > starts and RUN.history() and RUN.history()[-1]["step"] == record[-1]["step"] + 1:
            return
        time.sleep(0.005)
    pytest.fail(process.stdout.read())


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("kills", "workers", "ranks"), [(2, 2, 1), slow(20, 0, 1), slow(20, 2, 1), slow(20, 0, 2)])
def test_killed_at_random_moments_it_ends_with_the_same_bits(folders, kills, workers, ranks):
    command = ["-m", "daformer_pl.train", *tiny_overrides(folders, val=True), *EVERYTHING, *OFTEN]
    command += [f"schedule.steps={15 * kills}", f"trainer.devices={ranks}"]
    finish(start(*command, "run_dir=straight", "data.workers=0"))
    moments = random.Random(0)
    for _ in range(kills):
        process = start(*command, f"data.workers={workers}")
        wait_for_a_new_step(process)
        time.sleep(moments.uniform(0, 0.4))
        os.killpg(process.pid, signal.SIGKILL)
        finish(process, -signal.SIGKILL)
    finish(start(*command, f"data.workers={workers}"))
    assert len(RUN.record()["starts"]) == kills + 1
    assert_same_run("run", "straight")
    assert logged("run") == logged("straight")


@pytest.mark.parametrize("receiver", ["rank 1", "all processes"])
def test_a_signal_to_any_process_stops_all_cleanly(folders, receiver):
    extra = ["trainer.devices=2"] if receiver == "rank 1" else ["data.workers=2"]
    process = start(
        "-m", "daformer_pl.train", *tiny_overrides(folders), "schedule.steps=500", "trainer.log_every=1", *extra
    )
    try:
        wait_for_a_new_step(process)
        if receiver == "rank 1":
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            (rank,) = (each for each in children if "schedule.steps" in Path(f"/proc/{each}/cmdline").read_text())
            os.kill(int(rank), signal.SIGTERM)
        else:
            os.killpg(process.pid, signal.SIGTERM)
        assert "Traceback" not in finish(process, 128 + signal.SIGTERM)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert read_card(RUN.checkpoint).step == RUN.history()[-1]["step"]
