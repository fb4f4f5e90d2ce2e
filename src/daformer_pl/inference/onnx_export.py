"""Export to ONNX, checked against onnxruntime."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from daformer_pl.core.errors import UserError, first_line, import_extra
from daformer_pl.core.files import atomic_write
from daformer_pl.inference.checkpoint import CARD_KEY, TrainedModel
from daformer_pl.inference.deployed import Deployed
from daformer_pl.inference.onnx_loop import Looped, fill_loop
from daformer_pl.models.segmentor import MIN_SIDE

if TYPE_CHECKING:
    from onnx import ModelProto

TOLERANCE = 1e-3
TRACED_SHAPE = 2, 288, 352
CHECKED_SHAPES = (1, 97, 131), (2, 64, 160)


def _trace(module: nn.Module, example: Tensor, open_axes: Iterable[int], outputs: list[str]) -> "ModelProto":
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=["image"],
            output_names=outputs,
            dynamic_shapes=(dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC),),
            dynamo=True,
            verbose=False,
            optimize=False,  # which would take as long again; runtimes optimise when they load
        )
    assert program
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, which name the user's folders
    return proto


def _graph(deployed: Deployed, size: tuple[int, int] | None) -> "ModelProto":
    example = deployed.example(TRACED_SHAPE[0], *(size or TRACED_SHAPE[1:]))
    open_axes = [0, *([1] if deployed.how.select else []), *([] if size else [2, 3])]
    proto = _trace(deployed, example, open_axes, ["logits", "classes"])
    if isinstance(deployed, Looped):
        crops = torch.zeros(TRACED_SHAPE[0], deployed.how.bands, *TRACED_SHAPE[1:])
        fill_loop(proto, _trace(deployed.window, crops, [0, 2, 3], ["logits"]))
    return proto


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
    loops = not size and deployed.tiles(None)
    try:
        proto = _graph(Looped(model, resized) if loops else deployed, size)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"This network cannot be exported ({cause}). Try a fixed size=[HEIGHT,WIDTH].") from error
    card = model.card.model_dump(mode="json", include={"format_version", "labels", "preprocessing"})
    proto.metadata_props.add(key=CARD_KEY, value=json.dumps(card))
    content = proto.SerializeToString()

    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    errors = []
    shapes = [(1, *size)] if size else list(CHECKED_SHAPES)
    if loops and deployed.how.tile:
        shapes.append((1, MIN_SIDE + 1, deployed.how.tile * 3 // 2))
    for shape in shapes:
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
