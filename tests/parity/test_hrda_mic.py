"""HRDA and MIC against the authors' implementation. README.md describes the case."""

import json
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from helpers import quiet_trainer, unit_images
from parity import recipe
from torch.utils.data import DataLoader

from daformer_pl import DAFormerModule, Method
from daformer_pl.core.batch import MARGIN, TRUSTED, Crops, TrainingBatch
from daformer_pl.core.labels import CITYSCAPES
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.core.tensors import resize
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.models.authors import import_segmentor
from daformer_pl.models.tiling import segment
from daformer_pl.uda import mixing
from daformer_pl.uda.augment import NO_AUGMENTATION

HERE = Path(__file__).parent
STORED = np.load(HERE / "hrda_mic.npz")
FACTS = json.loads(str(STORED["facts"]))


def tensors(salt=""):
    return {key: torch.tensor(recipe.weight(key, tuple(shape), salt)) for key, shape in FACTS["layout"].items()}


def network(salt=""):
    return import_segmentor(tensors(salt), "parity", detail=64, dropout=0, drop_path=0)


def test_an_hrda_checkpoint_is_recognised():
    torch.save({"meta": {}, "state_dict": {f"model.{key}": value for key, value in tensors().items()}}, "hrda.pth")
    card = load_model("hrda.pth").card
    assert card.architecture.detail == 512
    assert card.preprocessing == Preprocessing(resize=(2048, 1024), tile=1024, overlap=512)


@torch.no_grad()
def test_whole_and_sliding_inference():
    hrda = network().eval()
    logits = resize(hrda(unit_images("forward", 1, 128, 160)), (128, 160))[0, :, 3::8, 3::8].numpy()
    assert np.linalg.norm(logits - STORED["whole"]) / np.linalg.norm(STORED["whole"]) < 1e-4
    wide = unit_images("forward", 1, 128, 256).permute(0, 2, 3, 1)
    confidence = segment(hrda, wide, (128, 256), tile=128, overlap=64, confidence=True).confidence
    np.testing.assert_allclose(confidence[0, 3::8, 3::8], STORED["sliding_confidence"], atol=1e-4)


def test_losses_and_gradients_of_a_step(monkeypatch):
    student, boxes = network(), iter(FACTS["boxes"])
    pasted = torch.tensor(json.loads((HERE / "training.json").read_text())["pasted_classes"])
    hidden = torch.from_numpy(recipe.noise("mic", (2, 1, 4, 4)).repeat(32, 2).repeat(32, 3) <= 0.5)
    monkeypatch.setattr(mixing, "choose_classes", lambda _: torch.zeros(2, 256).scatter(1, pasted, 1).bool())
    monkeypatch.setattr(mixing, "block_mask", lambda *_: hidden)
    monkeypatch.setattr(
        type(student.fusion), "draw_box", lambda *_: (slice(*(box := next(boxes))[:2]), slice(*box[2:]))
    )
    labels = torch.from_numpy(recipe.labels("labels0", 2, 64, 64).repeat(2, 1).repeat(2, 2))
    regions = torch.full_like(labels, MARGIN)
    regions[:, 4:-30, 4:-4] = TRUSTED
    crops = (
        Crops(unit_images(name, 2, 128, 128).permute(0, 2, 3, 1), labels, regions) for name in ("source0", "target0")
    )

    class Recorder(pl.Callback):
        def on_before_optimizer_step(self, *_):
            parts = {name: part.parameters() for name, part in student.named_children()}
            self.norms = {
                name: torch.cat([p.grad.flatten() for p in part]).double().norm().item() for name, part in parts.items()
            }

        def on_train_batch_end(self, trainer, module, outputs, *_):
            self.losses = {name: loss.item() for name, loss in outputs["losses"].items()}

    method = Method(augmentation=NO_AUGMENTATION, feature_distance={"weight": 0.05}, masked_consistency={"weight": 1})
    module = DAFormerModule(student, CITYSCAPES, Preprocessing(), method, reference=network("frozen").encoder)
    recorder = Recorder()
    trainer = quiet_trainer(max_steps=1, callbacks=[recorder], limit_val_batches=0)
    trainer.fit(module, DataLoader([[TrainingBatch(*crops)]], batch_size=None))
    assert recorder.losses == pytest.approx(FACTS["losses"], rel=1e-3)
    assert recorder.norms == pytest.approx(FACTS["gradient_norms"], rel=2e-3)
