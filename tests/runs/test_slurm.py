"""The variables are those that SLURM 22.05 sets."""

import socket

import pytest
from helpers import finish, load_json, start, tiny_overrides
from omegaconf import OmegaConf

from daformer_pl.app.sweep import SweepCallback

BATCH = {
    "SLURM_JOB_ID": "1",
    "SLURM_JOB_NAME": "train",
    "SLURM_JOB_NUM_NODES": "1",
    "SLURM_NNODES": "1",
    "SLURM_NODELIST": "localhost",
    "SLURM_NODEID": "0",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NTASKS": "1",
    "SLURM_TASKS_PER_NODE": "1",
}


def task(rank):
    """Of `srun --ntasks=2`."""
    counts = dict.fromkeys(["NTASKS", "TASKS_PER_NODE", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE"], 2)
    step = counts | {"STEP_ID": 0, "STEP_NUM_NODES": 1, "PROCID": rank, "LOCALID": rank}
    return BATCH | {f"SLURM_{name}": str(value) for name, value in step.items()}


@pytest.mark.parametrize("tasks", [[BATCH], [task(0), task(1)]], ids=["sbatch", "srun"])
def test_two_devices_train_with_and_without_srun(folders, tasks):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = {"MASTER_PORT": str(free.getsockname()[1])}
    command = "-m", "daformer_pl.train", *tiny_overrides(folders, val=True), "trainer.devices=2"
    for process in [start(*command, env=variables | port) for variables in tasks]:
        finish(process)
    assert load_json("run/metrics.json")["images"] == 5 and len(load_json("run/run.json")["starts"]) == 1


@pytest.mark.parametrize(
    ("variables", "override", "remedy"),
    [
        (task(0), "trainer.devices=1", "Set trainer.devices"),
        (task(0), "trainer.num_nodes=2", "trainer.num_nodes=1"),
        (BATCH, "trainer.num_nodes=2", "with srun"),
    ],
)
def test_a_launch_that_would_hang_is_refused(run, folders, monkeypatch, variables, override, remedy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert remedy in run("train", *tiny_overrides(folders), override, fails=True)


@pytest.mark.parametrize(("given", "requeues"), [([], 100), (["hydra.launcher.max_num_timeout=0"], 0)])
def test_submitted_jobs_are_requeued_at_their_time_limit_unless_the_user_says_no(given, requeues):
    config = OmegaConf.create(
        {"hydra": {"launcher": {"max_num_timeout": 0}, "overrides": {"task": [], "hydra": given}}}
    )
    SweepCallback().on_multirun_start(config)
    assert config.hydra.launcher.max_num_timeout == requeues
