"""Networks saved by the authors' DAFormer, HRDA and MIC code. The architecture is read from the tensors."""

import re

from daformer_pl.core.errors import UserError
from daformer_pl.models.encoders import MIT_DEPTHS
from daformer_pl.models.segmentor import Architecture, Segmentor, build_segmentor
from daformer_pl.models.weights import Renames, Tensors, load_strictly, renamed, to_timm_names, under

HRDA_DETAIL = 512

_SHARED: Renames = (
    (r"\.bn\.", ".norm."),
    (r"(depthwise|pointwise)_conv", r"\1"),
    (r"^(conv_seg|linear_pred)", "classifier"),
    (r"(key|query)_project\.conv", r"\1_project.0.conv"),
    (r"(key|query)_project\.norm", r"\1_project.0.norm"),
    (r"_project", ""),
)
_EMBED_AND_FUSE: Renames = (
    (r"^(embed_layers|linear_c)\.(\d)\.(proj|0)", r"embed.\2"),
    (r"^embed_layers\.3\.1", "last_context"),
    (r"^(fuse_layer|linear_fuse)", "fusion"),
    ("aspp_modules", "branches"),
    ("bottleneck", "fuse"),
    ("in_conv", "0"),
    ("global_relation", "1.far"),
    ("local_relation", "1.near"),
)
_UPERNET: Renames = (
    (r"psp_modules\.(\d)\.1", r"pooled.\1.project"),
    ("^bottleneck", "context"),
    ("lateral_convs", "lateral"),
    ("fpn_convs", "smooth"),
    ("fpn_bottleneck", "fuse"),
)
_DEEPLABV3PLUS: Renames = (
    (r"image_pool\.1", "aspp.pooled.0.project"),
    ("aspp_modules", "aspp.branches"),
    ("^bottleneck", "aspp.fuse"),
    ("c1_bottleneck", "skip"),
    ("sep_bottleneck", "refine"),
)
_DANET: Renames = (
    (r"^(pam|cam)\.gamma\.scale", r"\1_gain"),
    (r"^pam\.", "position.attention."),
    ("^pam_", "position."),
    ("^cam_", "channel."),
    ("in_conv", "reduce"),
    ("out_conv", "refine"),
    ("conv_seg", "classifier"),
)
_ISANET: Renames = (
    ("in_conv", "reduce"),
    ("global_relation", "attention.far"),
    ("local_relation", "attention.near"),
    ("out_conv", "fuse"),
)
# The first whose telltale key is present: (start of that key, decoder, renames)
_DECODERS: tuple[tuple[str, str, Renames], ...] = (
    ("fuse_layer.aspp_modules.1.depthwise", "daformer", _EMBED_AND_FUSE),
    ("fuse_layer.aspp_modules", "daformer_no_dsc", _EMBED_AND_FUSE),
    ("fuse_layer.global_relation", "daformer_isa", _EMBED_AND_FUSE),
    ("embed_layers.3.1", "daformer_context_f4", _EMBED_AND_FUSE),
    ("fuse_layer.conv", "segformer_256", _EMBED_AND_FUSE),
    ("linear_fuse", "segformer", _EMBED_AND_FUSE),
    ("psp_modules", "upernet", _UPERNET),
    ("sep_bottleneck", "deeplabv3plus", _DEEPLABV3PLUS),
    ("pam_in_conv", "danet", _DANET),
    ("global_relation", "isanet", _ISANET),
    ("aspp_modules.1.conv", "deeplabv2", ((r"aspp_modules\.(\d)\.conv", r"classifiers.\1"),)),
)
_THIRD_STAGE_BLOCKS = {6: "50", 23: "101", 36: "200"}


def _count_blocks(tensors: Tensors, stage: str) -> int:
    return len({match[1] for key in tensors if (match := re.match(rf"{stage}\.(\d+)\.", key))})


def _encoder_name(backbone: Tensors) -> str | None:
    if "patch_embed1.proj.weight" in backbone:
        if len(backbone["patch_embed1.proj.weight"]) == 32:
            return "mit_b0"
        depths = tuple(_count_blocks(backbone, f"block{stage}") for stage in (1, 2, 3, 4))
        return {value: name for name, value in MIT_DEPTHS.items()}.get(depths)
    if depth := _THIRD_STAGE_BLOCKS.get(_count_blocks(backbone, "layer3")):
        return ("resnest" if "layer1.0.conv2.fc1.weight" in backbone else "resnet") + depth
    return None


def _decoder(head: Tensors) -> tuple[str | None, Tensors]:
    if "linear_pred.weight" in head:
        head = {key: tensor for key, tensor in head.items() if not key.startswith("conv_seg")}  # saved, never used
    for telltale, name, renames in _DECODERS:
        if any(key.startswith(telltale) for key in head):
            return name, renamed(head, (*_SHARED, *renames))
    return None, head


def convert(tensors: Tensors, source: object) -> tuple[Architecture, Tensors]:
    """The architecture of one of the authors' segmentors, and its tensors under our names."""
    backbone, head = under(tensors, "backbone."), under(tensors, "decode_head.")
    attention = under(head, "scale_attention.")
    encoder = _encoder_name(backbone)
    decoder, head = _decoder(under(head, "head.") if attention else head)
    classifier = head.get("classifier.weight", head.get("classifiers.0.weight"))
    if encoder is None or decoder is None or classifier is None:
        raise UserError(
            f"{source} is neither a daformer_pl checkpoint nor one of the authors' networks. "
            "An encoder's weights alone go in encoder.weights=FILE."
        )
    parts = {"encoder.model.": to_timm_names(backbone, encoder), "decoder.": head}
    parts["fusion.attention."] = _decoder(attention)[1]
    architecture = Architecture(
        encoder=encoder,
        decoder=decoder,
        classes=classifier.shape[0],
        width=classifier.shape[1],
        detail=HRDA_DETAIL if attention else None,
    )
    return architecture, {prefix + key: tensor for prefix, part in parts.items() for key, tensor in part.items()}


def import_segmentor(tensors: Tensors, source: object, **changes: object) -> Segmentor:
    architecture, tensors = convert(tensors, source)
    network = build_segmentor(architecture.model_copy(update=changes), weights=None)
    load_strictly(network, {**tensors, "mean": network.mean, "std": network.std}, source)
    return network
