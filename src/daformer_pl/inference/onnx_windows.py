"""The network as a graph of its own, which is put into the graph of what surrounds it, and can be taken out again.

So it alone can be quantised. And where the number of windows depends on the image they need an ONNX Loop, in which
PyTorch cannot trace a network.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from daformer_pl.core.preprocessing import Size
from daformer_pl.inference.deployed import Deployed
from daformer_pl.models.tiling import Windows

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto

_PLACE = "daformer_pl", "Window"
# The network goes between the cut and the resizing.
_BODY = """
window (int64 index, bool going, float[b, c, h, w] before) => (bool still_going, float[b, c, h, w] after) {{
    still_going = Identity(going)
    axes = Constant<value_ints = [2, 3]>()
    box = Gather("{boxes}", index)
    starts, stops, size, margin_before, margin_after = Split<num_outputs = 5>(box)
    margins = Concat<axis = 0>(margin_before, margin_after)
    "{prefix}image" = Slice("{images}", starts, stops, axes)
    planes = Shape<end = 2>(before)
    shape = Concat<axis = 0>(planes, size)
    last_plane = Constant<value_ints = [0, 0, 0, 0, 0, 1, 0, 0]>()
    one = Constant<value_float = 1.0>()
    counted = Pad("{prefix}logits", last_plane, one)
    part = Resize<mode = "linear">(counted, "", "", shape)
    placed = Pad(part, margins, "", axes)
    after = Add(before, placed)
}}
"""


class Place(nn.Module):
    """Only for tracing. It marks where the network goes, and for which size; 0×0 is any."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, images: Tensor) -> Tensor:
        batch, _, height, width = images.shape
        size = [height, width] if isinstance(height, int) and isinstance(width, int) else [0, 0]
        shape = batch, self.classes, height, width
        return torch.onnx.ops.symbolic(
            "::".join(_PLACE), [images], {"size": size}, dtype=images.dtype, shape=shape, version=1
        )


class Looped(Deployed):
    """Only for tracing. It leaves a Loop without a body, for `put_together`."""

    def summed(self, images: Tensor, rows: Windows, columns: Windows, size: tuple[int, ...]) -> Tensor:
        index = torch.arange(rows.number * columns.number)
        row = index // columns.number
        extents = rows.extent(row, size[0]), columns.extent(index - row * columns.number, size[1])
        sides = [
            torch.stack([start, stop, last - first, first, side - last], 1)
            for (start, stop, first, last), side in zip(extents, size, strict=True)
        ]
        zeros = images.new_zeros(images.shape[0], self.classes + 1, *size)
        inputs = index[-1] + 1, zeros, images, torch.stack(sides, 2).flatten(1)
        return torch.onnx.ops.symbolic("Loop", inputs, dtype=zeros.dtype, shape=zeros.shape)


def _prefix(index: int) -> str:
    return f"window{index}/"


def _size(place: "NodeProto") -> Size | None:
    height, width = place.attribute[0].ints if place.op_type != "Loop" else (0, 0)
    return (height, width) if height else None


def _is_place(node: "NodeProto") -> bool:
    return node.op_type in ("Loop", _PLACE[1])


def window_sizes(outer: "ModelProto") -> list[Size | None]:
    """Of each place for the network in a traced `Deployed`."""
    return [_size(node) for node in outer.graph.node if _is_place(node)]


def _filled(place: "NodeProto", network: "GraphProto", prefix: str) -> list["NodeProto"]:
    import onnx

    make_node = onnx.helper.make_node
    if place.op_type != "Loop":
        into, out = (place.input, [f"{prefix}image"]), ([f"{prefix}logits"], place.output)
        return [make_node("Identity", *into), *network.node, make_node("Identity", *out)]
    count, zeros, images, boxes = place.input
    body = onnx.parser.parse_graph(_BODY.format(boxes=boxes, images=images, prefix=prefix))
    cut = 1 + [node.op_type for node in body.node].index("Slice")
    nodes = [*body.node[:cut], *network.node, *body.node[cut:]]
    body = onnx.helper.make_graph(nodes, body.name, body.input, body.output, network.initializer)
    return [make_node("Loop", [count, "", zeros], list(place.output), place.name, body=body)]


def put_together(outer: "ModelProto", windows: Sequence["ModelProto"]) -> "ModelProto":
    """`windows` has a graph for each of the `window_sizes`. Their weights are stored once."""
    import onnx
    import onnx_ir
    from onnx_ir.passes.common import DeduplicateHashedInitializersPass

    nodes, weights, numbered = [], list(outer.graph.initializer), enumerate(windows)
    for node in outer.graph.node:
        if _is_place(node):
            index, window = next(numbered)
            network = onnx.compose.add_prefix_graph(window.graph, _prefix(index))
            nodes += _filled(node, network, _prefix(index))
            weights += [] if node.op_type == "Loop" else network.initializer
        else:
            nodes.append(node)
    graph = onnx.helper.make_graph(nodes, outer.graph.name, outer.graph.input, outer.graph.output, weights)
    graph.value_info.extend(outer.graph.value_info)
    opsets = [each for each in outer.opset_import if each.domain != _PLACE[0]]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=outer.ir_version)
    if len(windows) == 1:
        return model
    return onnx_ir.to_proto(DeduplicateHashedInitializersPass()(onnx_ir.from_proto(model)).model)


def taken_out(model: "ModelProto", index: int) -> "ModelProto":
    """One of the windows that were put together."""
    import onnx

    prefix, helper = _prefix(index), onnx.helper
    holder = next((node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"), model.graph)
    image, logits = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("image", "logits"))
    _, *nodes = (node for node in holder.node if node.output[0].startswith(prefix))  # the first gives it its input
    used = {name for node in nodes for name in node.input}
    into, out = (["image"], [f"{prefix}image"]), ([f"{prefix}logits"], ["logits"])
    nodes = [helper.make_node("Identity", *into), *nodes, helper.make_node("Identity", *out)]
    graph = helper.make_graph(nodes, "window", [image], [logits], [t for t in holder.initializer if t.name in used])
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
