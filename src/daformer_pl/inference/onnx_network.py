"""An exported file as a network again, so that `predict` and `evaluate` run what is shipped."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.core.errors import UserError, first_line, import_extra
from daformer_pl.core.options import Options
from daformer_pl.core.preprocessing import Size
from daformer_pl.inference.checkpoint import CARD_KEY, TrainedModel, load_model, parsed_card
from daformer_pl.inference.onnx_windows import taken_out
from daformer_pl.models.own import OwnNetwork
from daformer_pl.models.sliding import slid

if TYPE_CHECKING:
    from onnx import ModelProto

WINDOWS_KEY = "daformer_pl.windows"


class WindowsCard(Options):
    """`sizes` has the size of each copy of the network in the file, or a lone None for any size."""

    sizes: list[Size | None]
    grid: int


def start_session(graph: "ModelProto") -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # its own default disregards a job's share of the cores
    options.log_severity_level = 3
    return runtime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])


class _Sessions(nn.Module):
    def __init__(self, graph: "ModelProto", sizes: list[Size | None]) -> None:
        super().__init__()
        self.sessions = {size: start_session(taken_out(graph, index)) for index, size in enumerate(sizes)}

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        if session := self.sessions.get(None) or self.sessions.get((height, width)):
            (logits,) = session.run(None, {"image": images.float().contiguous().cpu().numpy()})
            return torch.from_numpy(logits).to(images.device)
        window = max(size for size in self.sessions if size)  # the file was made for images of another size
        padded = F.pad(images, (0, max(window[1] - width, 0), 0, max(window[0] - height, 0)), mode="replicate")
        return slid(self, padded, window)[..., :height, :width]


def load_for_prediction(path: str | Path) -> TrainedModel:
    """As `load_model`, which takes no ONNX file, since that cannot be trained."""
    path = Path(path).expanduser()
    if path.suffix != ".onnx":
        return load_model(path)
    onnx, content = import_extra("onnx", "onnx"), path.read_bytes() if path.is_file() else None
    if content is None:
        raise UserError(f"There is no file {path}.")
    try:
        graph = onnx.load_from_string(content)
        metadata = {entry.key: entry.value for entry in graph.metadata_props}
        if WINDOWS_KEY not in metadata:
            raise UserError(f"{path} was not exported by daformer_pl 0.5 or later. Export its checkpoint again.")
        card = parsed_card(json.loads(metadata[CARD_KEY]), path)
        windows = WindowsCard.parse(json.loads(metadata[WINDOWS_KEY]), str(path))
        sessions = _Sessions(graph, windows.sizes)
    except UserError:
        raise
    except Exception as error:  # protobuf, JSON and onnxruntime each have their own errors
        raise UserError(f"{path} is damaged or was rewritten ({first_line(error)}). Export it again.") from error
    network = OwnNetwork(sessions, len(card.labels), card.preprocessing.bands)
    network.encoder.strides = [windows.grid]
    return TrainedModel(network, card, {})
