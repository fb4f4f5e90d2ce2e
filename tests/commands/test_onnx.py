"""ONNX files in fewer bits, in other runtimes, and in `predict` and `evaluate`."""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import LABELS, load, load_json, scene

from daformer_pl import Architecture, Predictor, Preprocessing, UserError, build_segmentor
from daformer_pl.inference.agreement import Agreement
from daformer_pl.inference.checkpoint import Card, TrainedModel, load_model
from daformer_pl.inference.onnx_export import export_onnx


def as_input(image):
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)


def test_int8_reaches_into_the_loop_and_is_scored_as_shipped(run, trained):
    text = run("export", f"checkpoint={trained}", "output=model.onnx", "precision=int8")
    assert "real images agree with PyTorch" in text and "Latency" in text and " MB" in text
    (loop,) = (node for node in onnx.load("model.onnx").graph.node if node.op_type == "Loop")
    kernels = [each.data_type for each in loop.attribute[0].g.initializer if len(each.dims) == 4]
    assert kernels and set(kernels) == {onnx.TensorProto.INT8}

    image = scene(3, (150, 300))[0]
    (shipped,) = onnxruntime.InferenceSession("model.onnx").run(["classes"], {"image": as_input(image)})
    assert (Predictor.load("model.onnx")(image) == shipped[0]).mean() > 0.999
    val = trained.parent / "data/val"
    run("predict", "checkpoint=model.onnx", f"input={val}/images", "output=out")
    assert (load("out/masks/0.png") == load(val / "masks/0.png")).mean() > 0.8
    run("evaluate", "checkpoint=model.onnx", f"data.val.images={val}/images", f"data.val.masks={val}/masks", "output=s")
    assert load_json("s/metrics.json")["miou"] == pytest.approx(load_json(trained / "metrics.json")["miou"], abs=3)
    assert "serves only" in run("export", "checkpoint=model.onnx", "output=again.onnx", fails=True)
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:5000])
    assert "cut.onnx is damaged" in run("predict", "checkpoint=cut.onnx", "input=.", "output=out", fails=True)


def test_int8_asks_for_images(run, trained):
    run("export", f"checkpoint={trained}", "output=slim.safetensors")
    assert "input=DIR" in run("export", "checkpoint=slim.safetensors", "output=m.onnx", "precision=int8", fails=True)


def test_too_little_agreement_and_a_lost_class_are_refused():
    def require(*rows):
        Agreement(np.array([*rows, [0, 0, 0]]), 1, (1, 1), 0).require(0.95, LABELS)

    require([99_000, 500, 0], [100, 400, 0])
    with pytest.raises(UserError, match=r"Only 90\.0%"):
        require([450, 50, 0], [50, 450, 0])
    with pytest.raises(UserError, match="'box' keeps only 20%"):
        require([99_500, 0, 0], [400, 100, 0])


@pytest.mark.slow
def test_a_refused_file_is_not_written(run, trained):
    Path("in").mkdir()
    cv2.imwrite("in/noise.png", np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8))
    command = "export", f"checkpoint={trained}", "output=m.onnx", "precision=int8", "input=in", "min_agreement=1"
    assert "nothing is saved" in run(*command, fails=True) and not Path("m.onnx").exists()


def untrained(encoder, decoder):
    architecture = Architecture(encoder=encoder, decoder=decoder, classes=3, width=8)
    card = Card(architecture=architecture, labels=LABELS, preprocessing=Preprocessing(tile=96, overlap=12))
    return TrainedModel(build_segmentor(architecture, weights=None).eval(), card, {})


OTHERS = [("mit_b0", "daformer"), ("vit_small_patch14_dinov2", "fine"), ("test_resnet", "light")]


@pytest.mark.parametrize(
    ("parts", "precision"),
    [
        (None, "16"),
        *(pytest.param(parts, bits, marks=pytest.mark.slow) for parts in OTHERS for bits in ("32", "16", "int8")),
    ],
)
def test_a_fixed_size_runs_in_opencv_and_openvino(trained, monkeypatch, parts, precision):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # which would report the import
    import openvino

    model, image = untrained(*parts) if parts else load_model(trained), scene(0, (64, 180))[0]
    export_onnx(model, Path("model.onnx"), (64, 180), precision=precision, images=[image], min_agreement=0)
    (expected,) = onnxruntime.InferenceSession("model.onnx").run(["logits"], {"image": as_input(image)})
    network = cv2.dnn.readNetFromONNX("model.onnx")
    network.setInput(as_input(image))
    compiled = openvino.Core().compile_model("model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for logits in (network.forward("logits"), compiled(as_input(image))["logits"]):
        assert np.linalg.norm(logits - expected) < (0.1 if precision == "int8" else 0.01) * np.linalg.norm(expected)
    assert (Predictor.load("model.onnx")(image) == expected[0].argmax(0)).mean() > 0.999
    # An image of another size is padded to the file's largest window.
    height, width = max(Predictor.load("model.onnx").network.encoder.model.sessions)
    padded = np.pad(image[:40, :50], [(0, height - 40), (0, width - 50), (0, 0)], mode="edge")
    in_pytorch = Predictor(model.network, LABELS, model.card.preprocessing, "32")(padded)[:40, :50]
    assert precision == "int8" or (Predictor.load("model.onnx")(image[:40, :50]) == in_pytorch).mean() > 0.99
    assert Predictor.load("model.onnx")(scene(1, (200, 90))[0]).shape == (200, 90)
