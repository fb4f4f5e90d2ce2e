"""Six steps of the authors' implementation, through the real module and Trainer."""

import json
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from helpers import authors_tensors, quiet_trainer, unit_images
from parity import recipe
from torch.utils.data import DataLoader

from daformer_pl import DAFormerModule, Method, Schedule
from daformer_pl.core.batch import TRUSTED, Crops, TrainingBatch
from daformer_pl.core.labels import CITYSCAPES
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.models.authors import convert, import_segmentor
from daformer_pl.uda import mixing
from daformer_pl.uda.augment import NO_AUGMENTATION

EXPECTED = json.loads((Path(__file__).parent / "training.json").read_text())
CASE = "mit_b0+daformer"


def batch(step):
    labels = torch.from_numpy(recipe.labels(f"labels{step}", 2, 128, 160))
    source, target = (
        Crops(unit_images(f"{name}{step}", 2, 128, 160).permute(0, 2, 3, 1), labels, torch.full_like(labels, TRUSTED))
        for name in ("source", "target")
    )
    return [TrainingBatch(source, target)]


class Recorder(pl.Callback):
    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.global_step == 0:
            self.gradients = {name: each.grad.norm().item() for name, each in module.network.named_parameters()}

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.steps.append(
            {
                "encoder_lr": trainer.optimizers[0].param_groups[0]["lr"],
                "source_loss": outputs["losses"]["source"].item(),
                "weighted_feature_distance": outputs["losses"]["feature_distance"].item(),
                "mixed_loss": outputs["losses"]["mixed"].item(),
                "confident_share": module.latest.inputs.pseudo.confident_share.item(),
                "thing_cells": module.method.distance.cells.sum().item(),
            }
        )


def test_six_steps_match_the_authors(monkeypatch):
    pasted = torch.zeros(2, 256, dtype=torch.bool).scatter(1, torch.tensor(EXPECTED["pasted_classes"]), True)
    monkeypatch.setattr(mixing, "choose_classes", lambda labels: pasted)
    student, initial, frozen = (
        import_segmentor(authors_tensors(CASE, salt), CASE, dropout=0, drop_path=0) for salt in ("", "", "frozen")
    )
    method = Method(
        self_training={"momentum": 0.7, "ignored_rows": (4, 30)},
        feature_distance={"weight": 0.05},
        augmentation=NO_AUGMENTATION,
    )
    schedule = Schedule(steps=10, warmup=2)
    module = DAFormerModule(student, CITYSCAPES, Preprocessing(), method, schedule, reference=frozen.encoder)
    recorder = Recorder()
    trainer = quiet_trainer(max_steps=6, callbacks=[recorder], limit_val_batches=0)
    trainer.fit(module, DataLoader([batch(step) for step in range(6)], batch_size=None))

    for actual, expected in zip(recorder.steps, EXPECTED["steps"], strict=True):
        assert actual == pytest.approx(expected, rel=2e-3)

    norms = EXPECTED["gradient_norms_step0"]
    marked = {key: torch.full_like(value, norms.get(key, 0)) for key, value in authors_tensors(CASE).items()}
    expected = {name: value.flatten()[0].item() for name, value in convert(marked, CASE)[1].items()}
    assert len(recorder.gradients) == len(norms)
    assert recorder.gradients == pytest.approx(
        {name: expected[name] for name in recorder.gradients}, rel=2e-3, abs=1e-5
    )

    def moved(network, part):
        now, before = (
            torch.cat([p.flatten() for p in getattr(each, part).parameters()]) for each in (network, initial)
        )
        return (now - before).double().norm().item()

    networks = {"student": student, "teacher": module.method.labeller.teacher.network}
    distances = {
        f"{name}_{part}": moved(each, part) for name, each in networks.items() for part in ("encoder", "decoder")
    }
    assert distances == pytest.approx(EXPECTED["distance_moved"], rel=2e-3)
