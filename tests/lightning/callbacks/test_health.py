import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Hooks, load_json, quiet_trainer, tiny_data, tiny_module

from daformer_pl import Method
from daformer_pl.lightning.callbacks.health import fallen, missing

RECORDED = load_json(Path(__file__).with_name("recorded_shares.json"))  # real runs' logs, with their final target IoU


def test_only_a_lasting_fall_counts():
    shares = {
        "steady": [0.2, 0.2, 0.2, 0.21, 0.19, 0.2, 0.2],
        "high only at first": [0.3, 0.2, 0.01, 0.01, 0.01, 0.01, 0.01],
        "one odd window": [0.1, 0.1, 0.1, 0.9, 0.1, 0.1, 0.01],
        "absent": [0] * 7,
        "small, down to a third": [0.003] * 5 + [0.001] * 2,
        "large, down to a third": [0.3] * 5 + [0.1] * 2,
        "lost": [0.02, 0.02, 0.02, 0.02, 0.01, 0.004, 0.001],
    }
    table = np.array(list(shares.values())).T
    assert list(fallen(table, began_trained=False)) == [5, 6]
    assert list(fallen(table, began_trained=True)) == [1, 5, 6]


@pytest.mark.parametrize("name", RECORDED)
def test_real_runs_are_warned_of_exactly_the_classes_they_lost(name):
    record = RECORDED[name]
    shares = np.array(record["shares"])
    warned = missing(shares, np.array(record["source"]))
    for windows in range(1, len(shares) + 1):
        warned |= fallen(shares[:windows], record["began_trained"])
    assert sorted(warned) == [index for index, iou in enumerate(record["iou"].values()) if iou < 5]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_class_lost_at_once_and_one_never_found_are_each_named_once(folders, caplog, monkeypatch, resumed):
    monkeypatch.setattr("daformer_pl.lightning.callbacks.health.SHORTEST_WINDOW", 2)

    def set_teachers_favourite(trainer, module, *_):
        module.network.decoder.classifier.bias.data = 1e4 * torch.eye(3)[int(trainer.global_step < 2)]

    def fit(checkpoint=None, **options):
        data = tiny_data(folders)
        trainer = quiet_trainer(callbacks=[Hooks(on_train_batch_start=set_teachers_favourite)], **options)
        trainer.fit(tiny_module(data, Method(self_training={"momentum": 0}), steps=12), data, ckpt_path=checkpoint)
        return trainer

    if resumed:
        fit(max_steps=3).save_checkpoint("part.ckpt")
    fit("part.ckpt" if resumed else None)
    assert caplog.text.count("is vanishing") == 2
    assert "'box' is vanishing from the pseudo-labels at step 10: 0.000% of the pixels, down from 100" in caplog.text
    assert "'bar' is vanishing from the pseudo-labels at step 12: 0.000% of the pixels, against" in caplog.text


def test_the_report_repeats_the_warning(run, trained):
    with (shutil.copytree(trained, Path("run")) / "history.jsonl").open("a") as history:
        history.write('{"step": 60, "vanishing/box": 1.0}\n')
    assert "'box' had largely vanished from the pseudo-labels, or never appeared, by step 60" in run("report", "run")


@pytest.mark.slow
def test_the_demo_is_silent_until_a_second_stage_loses_its_signs(run):
    assert "is vanishing" not in run("train", "experiment=demo", "seed=10", "run_dir=first")
    unlabelled_signs = "data.source.values={0:0,1:1,2:2,3:3,4:4,5:5,6:6,7:ignore}"
    text = run("train", "experiment=demo", "init=first", "schedule.steps=400", unlabelled_signs, "run_dir=second")
    before, after = (load_json(f"{name}/metrics.json")["iou"]["traffic sign"] for name in ("first", "second"))
    assert before > 25 and after < 5
    assert text.count("is vanishing") == text.count("'traffic sign' is vanishing") == 1
