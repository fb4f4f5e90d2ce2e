"""What every encoder and every decoder promises."""

import statistics

import pytest
import torch
import torch.nn.functional as F

from daformer_pl import Architecture, LabelSet, build_segmentor
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.inference.checkpoint import Card, TrainedModel, load_model, save_slim
from daformer_pl.inference.onnx_export import TOLERANCE, export_onnx
from daformer_pl.models.decoders import DECODERS
from daformer_pl.models.encoders import DILATED_CNNS, MIT_DEPTHS
from daformer_pl.uda.terms import View, pixel_losses

QUICK_ENCODERS = ["mit_b0", "test_vit"]
DEEP_ENCODERS = [name for name in (*MIT_DEPTHS, *DILATED_CNNS) if name not in QUICK_ENCODERS]
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
NETWORKS = [
    *({"encoder": "test_resnet", "decoder": decoder} for decoder in DECODERS),
    *({"encoder": encoder, "decoder": "daformer"} for encoder in QUICK_ENCODERS),
    {"encoder": "test_resnet", "decoder": "daformer", "detail": 48},
    # These are large, and mostly repeat the blocks of the quick ones.
    *(pytest.param({"encoder": encoder, "decoder": "daformer"}, marks=pytest.mark.slow) for encoder in DEEP_ENCODERS),
]


def title(fields):
    return "+".join(map(str, fields.values()))


every_network = pytest.mark.parametrize("fields", NETWORKS, ids=title)


def build(fields):
    torch.manual_seed(0)
    network = build_segmentor(Architecture(classes=3, width=16, dropout=0, drop_path=0, **fields), weights=None)
    for parameter in network.parameters():  # a residual branch that starts at zero would hide its gradients
        if not parameter.any():
            torch.nn.init.constant_(parameter, 0.03)
    return network


def gradients(network, size, dtype=None, device="cpu"):
    torch.manual_seed(1)
    images = F.interpolate(torch.rand(size[0], 3, 5, 5), size[1:], mode="bilinear").to(device)
    network.to(device).train().zero_grad()
    with torch.autocast(device, dtype, enabled=dtype is not None):
        loss = pixel_losses(network.training_pass(images), View(images, images.argmax(1)))[0]
    loss.backward()
    return {name: parameter.grad for name, parameter in network.named_parameters()}


def as_model(network):
    card = Card(architecture=network.architecture, labels=LabelSet(names=tuple("abc")), preprocessing=Preprocessing())
    return TrainedModel(network, card, {})


@every_network
def test_one_odd_sized_image_reaches_every_parameter(fields):
    for name, gradient in gradients(build(fields), (1, 67, 93)).items():
        assert gradient is not None and gradient.isfinite().all(), name


@pytest.mark.parametrize("encoder", [*QUICK_ENCODERS, "resnest50"])
@pytest.mark.parametrize("decoder", DECODERS)
def test_any_encoder_goes_with_any_decoder(encoder, decoder):
    found = gradients(build({"encoder": encoder, "decoder": decoder}), (1, 45, 67))
    assert [name for name, gradient in found.items() if gradient is None] == []


@pytest.mark.parametrize("device", DEVICES)
@every_network
def test_bf16_gradients_agree_with_fp32(fields, device):
    network = build(fields)
    # ResNeSt normalises one pooled value per image, which is ill-conditioned in a small batch at any precision.
    size = (16, 64, 64) if "resnest" in fields["encoder"] else (4, 128, 128)
    exact = gradients(network, size, device=device)
    fast = gradients(network, size, torch.bfloat16, device)
    # Some gradients, such as that of a bias before BatchNorm, are zero but for rounding.
    floor = 0.05 * torch.stack([gradient.norm() for gradient in exact.values()]).median()
    errors = {name: float((fast[name] - exact[name]).norm() / max(exact[name].norm(), floor)) for name in exact}
    # Rounding alone gives a median of about 0.05, and up to 0.45 where ReLUs flip. A wrong kernel gives over 1.
    assert statistics.median(errors.values()) < 0.2
    assert {name: error for name, error in errors.items() if not error < 0.6} == {}


@every_network
def test_saved_and_loaded_it_predicts_the_same(fields, tmp_path):
    network, images = build(fields).eval(), torch.rand(1, 3, 67, 93)
    save_slim(as_model(network), tmp_path / "model.safetensors")
    assert torch.equal(load_model(tmp_path / "model.safetensors").network.eval()(images), network(images))


# Exporting takes seconds, so only the presets' usual decoders are in the default tests.
USUAL = "daformer", "fine_ln", "light"
EXPORTED = [
    pytest.param(each, marks=pytest.mark.ci) if isinstance(each, dict) and each["decoder"] not in USUAL else each
    for each in NETWORKS
]


@pytest.mark.parametrize("fields", EXPORTED, ids=title)
def test_onnx_agrees_at_other_sizes(fields, tmp_path):
    size = (80, 96) if "detail" in fields else None
    assert export_onnx(as_model(build(fields)), tmp_path / "model.onnx", size).error < TOLERANCE
