"""The graph of one window's network, in 16 or 8 bits. What surrounds it stays in 32, which raw values need."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from onnx import ModelProto

# In a convolutional network these stay in integers from one layer to the next, which is where the speed comes from.
_CONVOLUTIONAL = ["Conv", "Relu", "Clip", "Add", "MaxPool", "Concat"]


def simplified(graph: "ModelProto") -> "ModelProto":
    """With all constants computed. OpenCV would get a ViT's resized position embedding wrong."""
    import onnx
    from onnxruntime.quantization import quant_pre_process

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        onnx.save(graph, path)
        quant_pre_process(str(path), str(path), skip_symbolic_shape=True)
        return onnx.load(path)


def in_fp16(graph: "ModelProto") -> "ModelProto":
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    kept = [*DEFAULT_OP_BLOCK_LIST, "LayerNormalization"]  # which OpenCV has only in 32 bits
    converted = OnnxModel(convert_float_to_float16(graph, keep_io_types=True, op_block_list=kept))
    converted.topological_sort()  # its casts come last
    return converted.model


def in_int8(graph: "ModelProto", windows: Iterable[np.ndarray]) -> "ModelProto":
    """Of a `simplified` graph, with the ranges that its values have on these 1×C×H×W windows."""
    import onnx
    from onnxruntime import quantization

    feeds = ({"image": window} for window in windows)

    class Windows(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    # A transformer's sums hold a few huge values, which leave no integers for the rest: only its products are rounded.
    is_transformer = any(node.op_type == "LayerNormalization" for node in graph.graph.node)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        quantization.quantize_static(
            graph,
            path,
            Windows(),
            op_types_to_quantize=["MatMul"] if is_transformer else _CONVOLUTIONAL,
            per_channel=True,
            reduce_range=True,  # or sums overflow on CPUs without VNNI, and the file would score less there than here
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"], "MatMulConstBOnly": True},
        )
        return onnx.load(path)
