"""Windows as an ONNX Loop, since their number depends on the image.

PyTorch cannot trace a network on sizes that a loop computes, so the network is traced alone and put in afterwards.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from daformer_pl.inference.deployed import Deployed
from daformer_pl.models.tiling import Windows

if TYPE_CHECKING:
    from onnx import ModelProto

_PREFIX = "window/"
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


class Looped(Deployed):
    """Only for tracing. It leaves a Loop without a body, for `fill_loop`."""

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


def fill_loop(model: "ModelProto", window: "ModelProto") -> None:
    """`model` is a traced `Looped`, and `window` its traced `window`."""
    import onnx

    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    count, zeros, images, boxes = loop.input
    body = onnx.parser.parse_graph(_BODY.format(boxes=boxes, images=images, prefix=_PREFIX))
    network = onnx.compose.add_prefix_graph(window.graph, _PREFIX, inplace=True)
    cut = 1 + [node.op_type for node in body.node].index("Slice")
    nodes = [*body.node[:cut], *network.node, *body.node[cut:]]
    body = onnx.helper.make_graph(nodes, body.name, body.input, body.output, network.initializer)
    loop.CopyFrom(onnx.helper.make_node("Loop", [count, "", zeros], list(loop.output), loop.name, body=body))
    model.functions.extend(function for function in window.functions if function not in model.functions)
