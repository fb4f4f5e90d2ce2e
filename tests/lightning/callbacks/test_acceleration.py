import os
import signal
import time

import pytest
import torch
from helpers import finish, load_json, start, tiny_overrides, training_state

from daformer_pl.core.run_folder import RunFolder
from daformer_pl.lightning.callbacks.acceleration import Compilation
from daformer_pl.lightning.cuda_graphs import CudaGraphs

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
VIT = ["encoder.name=test_vit", "data.things=[box]", "trainer.precision=32", "trainer.log_every=1"]


def train(folders, *overrides, code=0, **options):
    return finish(start("-m", "daformer_pl.train", *tiny_overrides(folders), *VIT, *overrides, **options), code)


def assert_same_gradients(folder, other):
    """Adam's first moments are running means of the gradients."""
    ours, theirs = (
        torch.cat([each["exp_avg"].flatten() for each in training_state(name)["optimizer"].values()])
        for name in (folder, other)
    )
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()


def test_by_default_a_run_asks_for_graphs_and_compiles_only_a_long_one_on_cuda(run, folders, monkeypatch):
    devices = []
    monkeypatch.setattr(CudaGraphs, "recorder_for", lambda _, device: devices.append(device.type))
    run("train", *tiny_overrides(folders))
    assert devices == ["cpu"]
    cases = ("cuda", 40_000), ("cuda", 4000), ("cpu", 40_000)
    assert [Compilation(False).is_wanted(torch.device(name), steps) for name, steps in cases] == [True, False, False]


def test_activation_checkpointing_changes_nothing(run, folders):
    command = ["train", *tiny_overrides(folders), "encoder.name=mit_b0", "trainer.precision=32"]
    run(*command, "run_dir=plain")
    run(*command, "trainer.activation_checkpointing=true")
    assert_same_gradients("run", "plain")


@pytest.mark.parametrize(
    ("device", "mode"),
    [
        pytest.param("cpu", "true", marks=pytest.mark.slow),
        *(pytest.param("cuda", mode, marks=GPU) for mode in ("true", "auto")),
    ],
)
def test_a_compiled_run_resumes_and_has_the_eager_gradients(folders, device, mode):
    ranks = 2 if device == "cpu" else min(2, torch.cuda.device_count())
    settings = [f"trainer.accelerator={device}", f"trainer.devices={ranks}", "schedule.steps=20", "schedule.rate=1e-7"]
    train(folders, *settings, "run_dir=plain", "trainer.compile=false")
    process = start("-m", "daformer_pl.train", *tiny_overrides(folders), *VIT, *settings, f"trainer.compile={mode}")
    while process.poll() is None and not RunFolder(folders.parent / "run").history():
        time.sleep(0.02)
    os.kill(process.pid, signal.SIGUSR1)
    finish(process, 128 + signal.SIGUSR1)
    assert "Training without" not in train(folders, *settings, f"trainer.compile={mode}")
    assert_same_gradients("run", "plain")


@pytest.mark.slow
def test_a_machine_without_a_compiler_still_trains(folders, tmp_path):
    train(folders, "trainer.compile=true", env={"CXX": "none", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")})
    assert load_json("run/metrics.json")["step"] == 2
