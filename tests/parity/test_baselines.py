"""CBST, ProDA and CorDA against their authors' code."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from parity import baseline_cases as cases

from daformer_pl import Inputs, Schedule, Setup
from daformer_pl.core.batch import INVERSE_DEPTH, PROBABILITIES, TRUSTED, Crops, Surroundings
from daformer_pl.core.labels import CITYSCAPES
from daformer_pl.methods import cbst, corda, proda
from daformer_pl.uda.augment import NO_AUGMENTATION
from daformer_pl.uda.prototypes import class_sums, summed_means
from daformer_pl.uda.rand_augment import COLOUR_CHANGES, GREY, WARPS, warped
from daformer_pl.uda.terms import summed_by_name

AUTHORS = np.load(Path(__file__).with_name("baselines.npz"))


def assert_near(ours, name, tolerance=1e-4):
    theirs = AUTHORS[name]
    ours = ours.detach().numpy() if isinstance(ours, torch.Tensor) else ours
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * np.abs(theirs).mean())


def crops(images, labels=None, **fields):
    labels = torch.full((2, *cases.SIZE), 255) if labels is None else labels
    return Crops(images, labels, torch.full_like(labels, TRUSTED), **fields)


def build(kind, network, teacher=None, **settings):
    settings = kind.configured(source_augmentation=NO_AUGMENTATION, **settings).settings
    return kind(settings, Setup(network, CITYSCAPES, Schedule(steps=250_000), None, predecessor=lambda: teacher))


def step(method, source, target):
    network, losses = method.setup.network, []
    inputs = method.prepare(Inputs(source, network.mean, target))
    for each in method.passes():
        view = each.view(inputs)
        prediction = (network.embedding_pass if each.embeds else network.training_pass)(view.images)
        losses += [term(prediction, view) for term in each.terms]
    losses = summed_by_name(losses, "all")
    sum(losses.values()).backward()
    return {name: value.item() for name, value in losses.items()}


SOURCE, WHOLE = crops(cases.images("source"), cases.labels("source")), cases.images("whole", (96, 128))


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.NETWORKS)
@torch.no_grad()
def test_networks(name):
    network, images = cases.network(name), cases.images("network", (208, 224), 1)
    assert sum(each.numel() for each in network.parameters()) == AUTHORS[f"{name}/parameters"]
    assert_near(network(images)[..., ::23, ::23], f"{name}/logits", 1e-3)
    if name.startswith("proda"):
        assert_near(network.embedding_pass(images).embedding[:, ::16, ::4, ::4], f"{name}/embedding", 1e-3)
    if name.startswith("corda"):
        prediction = network.training_pass(images)
        assert_near(prediction.heads[1].logits[..., ::23, ::23], f"{name}/initial", 1e-3)
        assert_near(
            network.resize(torch.cat(prediction.depths, 1), (208, 224))[..., ::23, ::23], f"{name}/depths", 1e-3
        )


def test_cbst_thresholds_and_labels():
    probabilities, theirs = cases.probabilities("cbst", batch=3), torch.from_numpy(AUTHORS["cbst/thresholds"])
    counts = sum(cbst.confidence_counts(*each.flatten(1).max(0), cases.CLASSES) for each in probabilities)
    thresholds = cbst.class_thresholds(counts, 0.25)
    assert (thresholds <= theirs).all() and (theirs == 1).any()
    torch.testing.assert_close(thresholds.log(), theirs.log(), rtol=2e-3, atol=0)
    labels = torch.stack([cbst.balanced_labels(each, theirs) for each in probabilities])
    # Each threshold is one pixel's own confidence, whose last bit depends on the CPU.
    decided = ((probabilities / theirs[:, None, None]).amax(1) - 1).abs().numpy() > 1e-5
    assert decided.mean() > 0.5 and np.array_equal(labels.numpy()[decided], AUTHORS["cbst/labels"][decided])
    assert (labels.numpy() != AUTHORS["cbst/labels"]).sum() <= cases.CLASSES


def test_cbst_loss_with_mrkld(monkeypatch):
    method = build(cbst.CBST, network := cases.small_network(), augmentation=NO_AUGMENTATION, mrkld=0.01)
    real = torch.rand
    monkeypatch.setattr(torch, "rand", lambda *size, **_: torch.arange(2.0).view(size) if size[0] == 2 else real(*size))
    assert_near(sum(step(method, SOURCE, SOURCE).values()), "cbst/loss")
    assert_near(cases.gradients(network), "cbst/gradients")


def test_proda_warm_up():
    method = build(proda.WarmUp, network := cases.small_network())
    cases.filled(method.critic)
    losses = step(method, SOURCE, crops(cases.weak(WHOLE)))
    assert_near([losses[name] for name in ("source", "adversarial", "critic")], "warm_up/losses")
    assert_near(cases.gradients(network), "warm_up/gradients")
    assert_near(cases.gradients(method.critic), "warm_up/critic")


@torch.no_grad()
def test_proda_first_prototypes():
    heads, _, _, embedding, _ = cases.small_network().embedding_pass(WHOLE)
    total = summed_means(class_sums(embedding, heads[0].logits, torch.ones_like(embedding[:, 0])))
    assert_near(total[:, :-1] / total[:, -1:].clamp(min=1), "first prototypes")


def test_proda_denoising(monkeypatch):
    monkeypatch.setattr(proda, "strong_view", cases.strong)
    method = build(proda.ProDA, network := cases.small_network(), stride=4, denoising={"prototype_momentum": 0.99})
    cases.filled(method.teacher.network, "teacher")
    method.prototypes.copy_(cases.noise("prototypes", cases.CLASSES, 16))
    places = F.affine_grid(torch.eye(2, 3).expand(2, -1, -1), WHOLE.shape, align_corners=False).permute(0, 3, 1, 2)
    around = Surroundings(WHOLE, torch.full((2, 96, 128), TRUSTED), F.avg_pool2d(cases.weak(places), 4).movedim(1, 3))
    soft = network.resize(cases.probabilities("soft"), (16, 24))
    losses = step(method, SOURCE, crops(cases.weak(WHOLE), maps={PROBABILITIES: soft}, surroundings=around))
    weak = losses["target"] + losses["reverse"] + losses["uniform"]
    assert_near([weak + losses["structure"], weak, losses["structure"] / 10], "denoising/losses")
    assert_near(cases.gradients(network), "denoising/gradients")
    assert_near(method.prototypes, "denoising/prototypes")


def test_proda_distilling(monkeypatch):
    monkeypatch.setattr(proda, "strong_view", cases.strong)
    method = build(proda.Distilling, network := cases.small_network(), cases.small_network("teacher"), stride=4)
    losses = step(method, SOURCE, crops(cases.weak(WHOLE), cases.labels("stored")))
    assert_near([losses["source"], losses["target"] + losses["distillation"]], "distilling/losses")
    assert_near(cases.gradients(network), "distilling/gradients")


STRONG = "Identity AutoContrast Equalize Brightness Color Contrast Sharpness Posterize Solarize"
STRONG += " Rotate ShearX ShearY TranslateX TranslateY"


@pytest.mark.parametrize(("ours", "theirs"), [*zip([*COLOUR_CHANGES, *WARPS], STRONG.split(), strict=True)])
def test_proda_strong_changes(ours, theirs):
    image = (SOURCE.images[0] * 255).round() / 255
    changed = warped(image, WARPS[ours](0.7, *cases.SIZE), GREY) if ours in WARPS else COLOUR_CHANGES[ours](image, 0.7)
    levels = np.abs(changed.permute(1, 2, 0)[1::3, 1::3].numpy() * 255 - AUTHORS[f"strong/{theirs}"])
    assert (levels > 1.5).mean() < (
        0.01 if ours in WARPS else 1e-9
    )  # they round to 8 bits, and a few pixels lie on the edge


@pytest.mark.parametrize("at", [0, 30_000])
def test_corda_step(monkeypatch, at):
    def twice(images, labels, depth):
        maps = {INVERSE_DEPTH: cases.inverse_depth(depth).expand(2, -1, -1)}
        return crops(images[[0, 0]], labels[[0, 0]], maps=maps)

    present = SOURCE.labels[0].unique()
    monkeypatch.setattr(corda, "pasted_pixels", lambda source, _: source.labels <= present[(len(present) - 1) // 2])
    network = cases.small_network(tasks=True)
    method = build(corda.CorDA, network, augmentation=NO_AUGMENTATION, threshold=0.3)
    method.begin_step(at)
    cases.filled(method.labeller.teacher.network, "teacher")
    source, target = twice(*SOURCE[:2], "source"), twice(cases.weak(WHOLE), SOURCE.labels, "target")
    losses = step(method, source, target)
    assert_near(
        [losses["source"] + losses["source_depth"], losses["mixed"], losses["mixed_depth"]], f"corda {at}/losses"
    )
    assert_near(cases.gradients(network), f"corda {at}/gradients", 1e-3)
