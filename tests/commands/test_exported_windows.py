"""The exported graph sees an image larger than `tile` in the same windows as `predict`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import scene

from daformer_pl import Predictor
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.inference.onnx_export import export_onnx


@pytest.mark.parametrize(
    ("size", "resize", "scale", "tried"),
    [
        (None, None, 1, [(20, 9), (64, 64), (65, 40), (130, 187)]),
        ((150, 90), (130, 130), 1, [(150, 90)]),
        (None, None, 0.35, [(90, 71), (260, 187)]),
    ],
)
def test_large_images_are_tiled_as_by_predict(trained, size, resize, scale, tried):
    model, predictor = load_model(trained), Predictor.load(trained, "cpu", "32", tile=64, resize=resize, scale=scale)
    model = model._replace(card=model.card.model_copy(update={"preprocessing": predictor.preprocessing}))
    export_onnx(model, Path("model.onnx"), size)
    session = onnxruntime.InferenceSession("model.onnx")
    for each in tried:
        images = np.stack([scene(seed, each)[0] for seed in range(2)])
        logits, classes = session.run(None, {"image": images.transpose(0, 3, 1, 2).astype(np.float32)})
        for image, confidence, mask in zip(images, torch.tensor(logits).softmax(1).amax(1), classes, strict=True):
            expected = predictor.predict(image, confidence=True)
            assert (mask == expected.mask).mean() > 0.998
            # `predict` rounds a resized image to whole numbers.
            np.testing.assert_allclose(confidence, expected.confidence, atol=0.02 if resize or scale != 1 else 1e-4)
