"""Export to ONNX, checked against onnxruntime."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from daformer_pl.core.errors import UserError, first_line, import_extra
from daformer_pl.core.files import atomic_write
from daformer_pl.core.preprocessing import Size
from daformer_pl.inference.agreement import Agreement, calibration_windows, compare
from daformer_pl.inference.checkpoint import CARD_KEY, TrainedModel
from daformer_pl.inference.deployed import Deployed
from daformer_pl.inference.onnx_network import WINDOWS_KEY, WindowsCard, start_session
from daformer_pl.inference.onnx_precision import in_fp16, in_int8, simplified
from daformer_pl.inference.onnx_windows import Looped, Place, put_together, window_sizes
from daformer_pl.models.segmentor import MIN_SIDE

if TYPE_CHECKING:
    from onnx import ModelProto

TOLERANCE, FP16_TOLERANCE = 1e-3, 5e-2
MIN_AGREEMENT = 0.95
TRACED_SHAPE = 2, 288, 352
CHECKED_SHAPES = (1, 97, 131), (2, 64, 160)

Precision = Literal["32", "16", "int8"]


class Checked(NamedTuple):
    """`error` is that of the logits on noise, before any quantising. `agreement` is that of the file as written."""

    error: float
    agreement: Agreement | None


def _trace(module: nn.Module, example: Tensor, open_axes: Iterable[int], outputs: list[str]) -> "ModelProto":
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=["image"],
            output_names=outputs,
            dynamic_shapes=(dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC),),
            dynamo=True,
            verbose=False,
            optimize=not isinstance(module, Looped),  # whose Loop has no body yet
        )
    assert program
    proto = program.model_proto
    for node in (*proto.graph.node, *proto.graph.value_info):
        del node.metadata_props[:]  # stack traces, which name the user's folders
    return proto


def _traced(model: TrainedModel, size: Size | None, resized: bool) -> tuple["ModelProto", list["ModelProto"]]:
    """What surrounds the network, and the network for each of its places there."""
    deployed = Deployed(model, resized)
    outer = Looped(model, resized) if not size and deployed.tiles(None) else Deployed(model, resized)
    outer.window = Place(deployed.classes)
    batch, how = TRACED_SHAPE[0], deployed.how
    open_axes = [0, *([1] if how.select else []), *([] if size else [2, 3])]
    try:
        graph = _trace(outer, outer.example(batch, *(size or TRACED_SHAPE[1:])), open_axes, ["logits", "classes"])
        windows = []
        for each in window_sizes(graph):
            crops = torch.zeros(batch, how.bands, *(each or TRACED_SHAPE[1:]))
            windows.append(simplified(_trace(deployed.window, crops, [0] if each else [0, 2, 3], ["logits"])))
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"This network cannot be exported ({cause}). Try a fixed size=[HEIGHT,WIDTH].") from error
    return graph, windows


def _error(session: Any, deployed: Deployed, size: Size | None) -> float:
    """The largest, relative to PyTorch's logits, on other sizes than the traced one."""
    shapes = [(1, *size)] if size else list(CHECKED_SHAPES)
    if not size and deployed.tiles(None) and deployed.how.tile:
        shapes.append((1, MIN_SIDE + 1, round(deployed.how.tile * 1.5 / deployed.how.scale)))
    errors = []
    for shape in shapes:
        image = deployed.example(*shape)
        with torch.no_grad():
            expected = deployed(image)[0].numpy()
        logits, _ = session.run(None, {"image": image.numpy()})
        errors.append(np.linalg.norm(logits - expected) / np.linalg.norm(expected))
    return float(np.max(errors))


def _require_close(error: float, tolerance: float, remedy: str) -> None:
    if not error < tolerance:
        raise UserError(f"onnxruntime differs from PyTorch by {error:.1e}, so nothing is saved. Try {remedy}.")


def export_onnx(
    model: TrainedModel,
    path: Path,
    size: Size | None = None,
    resized: bool = True,
    precision: Precision = "32",
    images: Sequence[np.ndarray] = (),
    min_agreement: float = MIN_AGREEMENT,
) -> Checked:
    """Height and width are dynamic unless `size` fixes them. `images` are real, conformed ones; int8 needs them."""
    import_extra("onnxscript", "onnx")
    import_extra("onnxruntime", "onnx").disable_telemetry_events()
    if model.card.architecture.detail and not size:
        raise UserError(
            "HRDA's number of windows depends on the image, so its graph needs a size: pass size=[1024,1024]."
        )
    if size and min(size) < MIN_SIDE:
        raise UserError(f"size must be at least {MIN_SIDE} a side.")
    deployed = Deployed(model, resized).eval()
    outer, windows = _traced(model, size, resized)
    sizes, graph = window_sizes(outer), put_together(outer, windows)
    session = start_session(graph)
    _require_close(error := _error(session, deployed, size), TOLERANCE, "size=[HEIGHT,WIDTH]")
    if precision != "32":
        calibration = (calibration_windows(images, model.card.preprocessing, each) for each in sizes)
        graph = put_together(
            outer, list(map(in_fp16, windows) if precision == "16" else map(in_int8, windows, calibration))
        )
        session = start_session(graph)
    if precision == "16" and not images:
        _require_close(error := _error(session, deployed, size), FP16_TOLERANCE, "precision=32")
    agreement = compare(session, deployed, images, size) if images else None
    if agreement:
        agreement.require(min_agreement, model.card.labels)
    graph.metadata_props.add(key=CARD_KEY, value=model.card.for_sharing().model_dump_json())
    graph.metadata_props.add(key=WINDOWS_KEY, value=WindowsCard(sizes=sizes, grid=deployed.grid).model_dump_json())
    with atomic_write(path) as file:
        file.write(graph.SerializeToString())
    return Checked(error, agreement)
