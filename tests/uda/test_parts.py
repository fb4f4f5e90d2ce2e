import colorsys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from daformer_pl import Architecture, build_segmentor
from daformer_pl.core.batch import TRUSTED, Crops, Head, Prediction
from daformer_pl.uda import augment, mixing, policies, strips
from daformer_pl.uda.pseudo_labels import PseudoLabeller, SelfTraining
from daformer_pl.uda.teacher import Frozen, Teacher
from daformer_pl.uda.terms import DistillationTerm, FeatureDistanceTerm, View, dominated_cells, pixel_losses

unit = st.integers(0, 255).map(lambda value: value / 255)


class Same(torch.nn.Module):
    def forward(self, images):
        return [images]


@given(st.tuples(unit, unit, unit), st.floats(-0.5, 0.5))
def test_hue_and_saturation_are_those_of_hsv(rgb, amount):
    hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
    pixel, change = torch.tensor(rgb).view(1, 3, 1, 1), torch.tensor(amount)
    turned = colorsys.hsv_to_rgb((hue + amount) % 1, saturation, value)
    scaled = colorsys.hsv_to_rgb(hue, min(1, saturation * (1 + amount)), value)
    assert augment.turn_hue(pixel, change).flatten().tolist() == pytest.approx(turned, abs=1e-5)
    assert augment.scale_saturation(pixel, change).flatten().tolist() == pytest.approx(scaled, abs=1e-5)


def test_brightness_is_added_to_four_in_five_batches():
    torch.manual_seed(0)
    jitter = augment.Augmentation(gain=0, saturation=0, hue=0, blur=0)
    shifts = torch.stack([jitter(torch.full((1, 3, 1, 1), 0.25))[0, 0, 0, 0] - 0.25 for _ in range(1000)])
    assert (shifts != 0).float().mean() == pytest.approx(0.8, abs=0.04)
    assert (shifts.min(), shifts.max()) == pytest.approx((-0.2, 0.2), abs=0.01)


def test_blur_equals_opencvs():
    images = torch.rand(2, 3, 20, 24)
    for image, blurred, sigma in zip(
        images, augment.gaussian_blur(images, torch.tensor([0.4, 1.15])), (0.4, 1.15), strict=True
    ):
        np.testing.assert_allclose(blurred[0], cv2.GaussianBlur(image[0].numpy(), (19, 19), sigma), atol=1e-5)


@given(st.lists(st.sampled_from([0, 1, 2, 7, 18, 255]), min_size=2, max_size=12))
def test_class_mix_pastes_half_of_each_images_values_rounded_up(values):
    labels = torch.tensor([values, [3] * len(values)])[:, None]
    pasted = mixing.class_mask(labels)
    assert len(labels[0][pasted[0]].unique()) == (len(set(values)) + 1) // 2
    assert not set(labels[0][pasted[0]].tolist()) & set(labels[0][~pasted[0]].tolist())
    assert pasted[1].all()


def test_mic_hides_whole_blocks_at_its_ratio():
    torch.manual_seed(0)
    blocks = mixing.block_mask(torch.zeros(40, 3, 256, 256), 64, 0.7).float().view(40, 4, 64, 4, 64).mean((2, 4))
    assert blocks.unique().tolist() == [0, 1]
    assert blocks.mean() == pytest.approx(0.7, abs=0.05)


def test_a_cell_needs_three_quarters_of_one_thing_class():
    labels = torch.tensor([[[1, 1, 1, 1, 1, 1, 0, 0], [1, 255, 255, 255, 2, 2, 0, 0]]])
    assert dominated_cells(labels, (1, 4), torch.tensor([1, 2]), 0.75).flatten().tolist() == [True, False, False, False]


@pytest.mark.parametrize("label", [0, 1])
def test_feature_distance_is_finite_at_zero_and_without_things(label):
    features = torch.rand(1, 4, 2, 2, requires_grad=True)
    term = FeatureDistanceTerm(Frozen(Same()), 1.0, [1], 0.75, pool_ranks=False)
    loss = term(Prediction([], features, features.detach()), View(features, torch.full((1, 8, 8), label)))[
        "feature_distance"
    ]
    assert loss == 0
    assert torch.equal(torch.autograd.grad(loss + 0 * features.sum(), features)[0], torch.zeros_like(features))


def test_class_balanced_selection_keeps_half_of_a_doubtful_class():
    labels = torch.tensor([0] * 900 + [1] * 100)
    confidence = torch.cat([torch.full((900,), 0.99), torch.linspace(0.3, 0.8, 100)])
    arguments = labels, confidence, torch.ones(1000, dtype=torch.bool), torch.tensor(0.9)
    assert policies.Confident(2, 1, 0.968).weigh(*arguments)[900:].sum() == 0
    weights = policies.ClassBalanced(2, 1, 0.968).weigh(*arguments)
    assert weights[:900].all() and weights[950:].all() and not weights[900:947].any()


def test_prototypes_overrule_a_narrow_mistake():
    features = torch.tensor([[1.0] * 5 + [0] * 5, [0.0] * 5 + [1] * 5]).view(1, 2, 1, 10)
    logits = 5 * features
    logits[0, :, 0, 9] = torch.tensor([0.5, 0])
    assert policies.Prototypes(2, 2, 0.968).adjust(logits, features).argmax(1).flatten().tolist() == [0] * 5 + [1] * 5


def aligned_labels(source_shares, probabilities, threshold=0.968, trusted_pixels=None):
    policy, trusted = policies.Aligned(3, 1, threshold), torch.zeros_like(probabilities[:, 0], dtype=torch.bool)
    trusted[..., :trusted_pixels] = True
    policy.expect(source_shares)
    for _ in range(600):
        labels = policy.relabel(probabilities.argmax(1), [(slice(None), probabilities)], trusted)
    return labels.flatten().tolist()


def test_alignment_never_invents_a_class_that_the_target_lacks():
    probabilities = torch.tensor([[0.998, 0.001, 0.001]] * 18 + [[0.6, 0.399, 0.001]] * 2).T[None, :, None]
    assert aligned_labels([0.8, 0.1, 0.1], probabilities) == [0] * 20


@pytest.mark.parametrize(("best", "kept"), [(0.7, 0), (0.85, 5), (0.99, 10)])
def test_alignment_spares_a_rare_class_as_far_as_the_teacher_is_sure_of_it(best, kept):
    rows = [[1 - best, best, 0]] * 5 + [[0.4, 0.6, 0]] * 5 + [[1, 0, 0]] * 10
    assert sum(aligned_labels([0.79, 0.01, 0.2], torch.tensor(rows).T[None, :, None])) == kept


@pytest.mark.parametrize(("share", "threshold"), [(0.01, 0.968), (0.01, 0), (0, 0.968)])
def test_no_class_is_spared_for_untrusted_pixels_or_a_low_threshold(share, threshold):
    probabilities = torch.tensor([[0.4, 0.6, 0]] * 5 + [[1, 0, 0]] * 10 + [[0, 1, 0]] * 5).T[None, :, None]
    assert aligned_labels([0.8, share, 0.2], probabilities, threshold, trusted_pixels=15)[:5] == [0] * 5


def test_alignment_holds_down_a_spreading_rare_class_but_no_large_one():
    probabilities = torch.tensor([[0.4, 0.6, 0]] * 4 + [[0.1, 0.9, 0]] + [[0.45, 0, 0.55]] * 15).T[None, :, None]
    assert aligned_labels([0.75, 0.05, 0.2], probabilities) == [0] * 4 + [1] + [2] * 15


def test_alignment_changes_nothing_where_the_shares_are_the_sources():
    torch.manual_seed(0)
    probabilities = (2 * torch.randn(1, 3, 1, 50) - torch.tensor([0, 0, 3]).view(3, 1, 1)).softmax(1)
    labels = aligned_labels(probabilities.mean((0, 2, 3)).tolist(), probabilities)
    assert labels == probabilities.argmax(1).flatten().tolist()


def test_dice_counts_a_small_class_like_a_large_one_and_skips_unweighted_pixels():
    labels = torch.tensor([0] * 9000 + [1] * 100 + [255] * 50 + [2] * 50).view(1, 1, -1)
    weights = (labels != 2).float()

    def loss(guess):
        logits = 50.0 * torch.nn.functional.one_hot(guess, 3).movedim(-1, 1)
        return 2 * pixel_losses(Prediction([Head(logits)], logits, logits), View(logits, labels, weights), True)[1]

    assert loss((labels == 1).long()) == pytest.approx(0, abs=1e-6)
    assert loss(torch.zeros_like(labels)) == pytest.approx(2 * (100 / 18101 + 100 / 101) / 2)


def test_strips_change_neither_the_losses_nor_the_pseudo_labels(monkeypatch):
    torch.manual_seed(0)
    network = build_segmentor(Architecture(encoder="test_vit", decoder="fine", classes=7), weights=None)
    logits, images = torch.randn(2, 7, 11, 9, requires_grad=True), torch.rand(2, 3, 45, 37)
    view = View(images, torch.randint(7, (2, 45, 37)).index_fill(1, torch.arange(5), 255), torch.rand(2, 45, 37))

    def results():
        losses = pixel_losses(Prediction([Head(logits)], logits, logits), view, with_dice=True)
        labeller = PseudoLabeller(network, SelfTraining(policy="aligned", threshold=0.3), 7, pool_ranks=False)
        labeller.policy.expect([0.01, 0.01, 0.01, 0.01, 0.2, 0.3, 0.46])
        pseudo = labeller(Crops(images, view.labels, torch.full_like(view.labels, TRUSTED)))
        return losses, torch.autograd.grad(sum(losses), logits), pseudo, labeller.policy.expected

    whole = results()
    monkeypatch.setattr(strips, "WHOLE_VALUES", 4000)
    monkeypatch.setattr(strips, "CPU_STRIP_VALUES", 4000)
    assert len(strips.strips(logits, (45, 37))) == 7
    torch.testing.assert_close(results(), whole)


def test_the_teachers_batchnorm_uses_the_batch_and_keeps_running_statistics_for_sync_batchnorm():
    (norm,) = torch.nn.SyncBatchNorm.convert_sync_batchnorm(Teacher(torch.nn.BatchNorm2d(1), 0.9)).train().children()
    assert norm(torch.rand(4, 1, 8, 8) + 5).mean() == pytest.approx(0, abs=1e-4)
    assert norm.track_running_stats and (norm.running_mean, norm.running_var) == (0, 1)


def test_distillation_is_the_cosine_distance_from_the_frozen_features():
    images = torch.randn(2, 4, 3, 3)
    losses = [
        DistillationTerm("d", Frozen(Same()), 0.5)(Prediction([], factor * images, images), None)["d"]
        for factor in (3, -1)
    ]
    assert losses == pytest.approx([0, 1], abs=1e-6)


def test_a_flipping_teacher_labels_a_mirrored_crop_alike():
    torch.manual_seed(0)
    network = build_segmentor(Architecture(encoder="test_vit", decoder="vfm", classes=3), weights=None)
    images, regions = torch.rand(1, 3, 64, 64), torch.full((1, 64, 64), TRUSTED)
    for flip in (False, True):
        labeller = PseudoLabeller(network, SelfTraining(flip=flip), 3, pool_ranks=False)
        plain, mirrored = (labeller(Crops(each, regions, regions)).confidence for each in (images, images.flip(-1)))
        assert torch.allclose(plain, mirrored.flip(-1), atol=1e-6) == flip
