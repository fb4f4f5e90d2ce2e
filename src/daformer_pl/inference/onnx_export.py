"""Export to ONNX, checked against onnxruntime."""

import contextlib
import io
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from daformer_pl.core.errors import UserError, first_line, import_extra
from daformer_pl.core.files import atomic_write
from daformer_pl.inference.checkpoint import CARD_KEY, TrainedModel
from daformer_pl.inference.deployed import Deployed
from daformer_pl.models.segmentor import MIN_SIDE

TOLERANCE = 1e-3
TRACED_SHAPE = 2, 288, 352
CHECKED_SHAPES = (1, 97, 131), (2, 64, 160)


def _trace(deployed: Deployed, size: tuple[int, int] | None) -> Any:
    sides = {} if size else {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    bands = {1: torch.export.Dim.DYNAMIC} if deployed.how.select else {}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
        return torch.onnx.export(
            deployed,
            (deployed.example(TRACED_SHAPE[0], *(size or TRACED_SHAPE[1:])),),
            input_names=["image"],
            output_names=["logits", "classes"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC, **bands, **sides},),
            dynamo=True,
            verbose=False,
            optimize=False,  # which would take as long again; runtimes optimise when they load
        )


def export_onnx(model: TrainedModel, path: Path, size: tuple[int, int] | None = None, resized: bool = True) -> float:
    """Height and width are dynamic unless `size` fixes them. Returns the largest relative error against PyTorch."""
    import_extra("onnxscript", "onnx")
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    if model.card.architecture.detail and not size:
        raise UserError(
            "HRDA's number of windows depends on the image, so its graph needs a size: pass size=[1024,1024]."
        )
    if size and min(size) < MIN_SIDE:
        raise UserError(f"size must be at least {MIN_SIDE} a side.")
    deployed = Deployed(model, resized).eval()
    try:
        proto = _trace(deployed, size).model_proto
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"This network cannot be exported ({cause}). Try a fixed size=[HEIGHT,WIDTH].") from error
    card = model.card.model_dump(mode="json", include={"format_version", "labels", "preprocessing"})
    proto.metadata_props.add(key=CARD_KEY, value=json.dumps(card))
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, which name the user's folders
    content = proto.SerializeToString()

    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    errors = []
    for shape in [(1, *size)] if size else CHECKED_SHAPES:
        image = deployed.example(*shape)
        with torch.no_grad():
            expected = deployed(image)[0].numpy()
        logits, _ = session.run(None, {"image": image.numpy()})
        errors.append(float(np.linalg.norm(logits - expected) / np.linalg.norm(expected)))
    if not np.max(errors) < TOLERANCE:
        raise UserError(
            f"onnxruntime differs from PyTorch by {np.max(errors):.1e}, so nothing is saved. Try size=[HEIGHT,WIDTH]."
        )
    with atomic_write(path) as file:
        file.write(content)
    return max(errors)
