"""Encoders: timm's, and those that a plugin registers."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import timm
import torch
from timm.layers import AvgPool2dSame, SplitAttn
from timm.models.pvt_v2 import PyramidVisionTransformerV2
from torch import Tensor, nn

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.options import Config
from daformer_pl.core.registry import PLUGIN_HINT, Registry
from daformer_pl.core.tensors import resize
from daformer_pl.models.lean import make_lean
from daformer_pl.models.norm import PooledBatchNorm

MIT_DEPTHS: dict[str, tuple[int, ...]] = {
    "mit_b0": (2, 2, 2, 2),
    "mit_b1": (2, 2, 2, 2),
    "mit_b2": (3, 4, 6, 3),
    "mit_b3": (3, 4, 18, 3),
    "mit_b4": (3, 8, 27, 3),
    "mit_b5": (3, 6, 40, 3),
}
# The paper's CNNs, which run at output stride 8
DILATED_CNNS = {
    "resnet50": "resnet50c.gluon_in1k",
    "resnet101": "resnet101c.gluon_in1k",
    "resnest50": "resnest50d.in1k",
    "resnest101": "resnest101e.in1k",
    "resnest200": "resnest200e.in1k",
}
LEVELS = 4


class Encoder(nn.Module):
    """Maps normalised images to feature maps, finest first, and reports their `channels` and `strides`."""

    channels: Sequence[int]
    strides: Sequence[int]
    aligns_corners = False  # its outermost cells are centred on the image's outermost pixels
    model: Any  # timm's, if there is one; their attributes differ

    @property
    def pretrained_config(self) -> Config:
        return getattr(getattr(self, "model", None), "pretrained_cfg", {})

    def blocks_above(self, parameter_name: str) -> int:
        """The exponent of layer-wise rate decay, which only plain ViTs have."""
        return 0

    def freeze(self, blocks: int) -> None:
        """Stop training the first `blocks` of a plain ViT, and all before them."""

    def shorten(self, blocks: int) -> None:
        """Keep only the first `blocks` of a plain ViT."""

    def batch_norms(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]


# Each is made from the bands, and whether to fetch pretrained weights.
ENCODERS = Registry[Callable[[int, bool], Encoder]]("encoder")
register_encoder = ENCODERS.register


class MixTransformer(Encoder):
    """SegFormer's MiT, which is PVTv2 with all MLP ratios 4."""

    def __init__(self, name: str, bands: int, drop_path: float) -> None:
        super().__init__()
        self.channels = (32, 64, 160, 256) if name == "mit_b0" else (64, 128, 320, 512)
        self.strides = (4, 8, 16, 32)
        self.model = PyramidVisionTransformerV2(
            in_chans=bands,
            num_classes=0,
            depths=MIT_DEPTHS[name],
            embed_dims=self.channels,
            num_heads=(1, 2, 5, 8),
            mlp_ratios=(4, 4, 4, 4),
            drop_path_rate=drop_path,
            norm_layer=partial(nn.LayerNorm, eps=1e-6),  # type: ignore[arg-type]
        )
        make_lean(self.model)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.model.patch_embed(images)
        features = []
        for stage in self.model.stages:
            maps = stage(maps).contiguous(memory_format=torch.channels_last)
            features.append(maps)
        return features


class Hierarchical(Encoder):
    """The last four levels of any timm model that has several."""

    def __init__(self, name: str, bands: int, pretrained: bool, **options: Any) -> None:
        super().__init__()
        create: Any = partial(timm.create_model, name, features_only=True, in_chans=bands, **options)
        with torch.device("meta"):
            levels = len(create().feature_info)
        self.model = create(pretrained=pretrained, out_indices=tuple(range(levels))[-LEVELS:])
        self.channels = self.model.feature_info.channels()
        self.strides = self.model.feature_info.reduction()
        for module in list(self.model.modules()):
            if isinstance(module, SplitAttn):
                pooled = PooledBatchNorm(module.fc1.out_channels)
                pooled.load_state_dict(module.bn1.state_dict())
                module.bn1 = pooled
            # Where dilation replaces a stride, timm blurs ResNeSt's shortcut and the authors do not.
            if isinstance(module, nn.Sequential) and name.startswith("resnest") and type(module[0]) is AvgPool2dSame:
                module[0] = nn.Identity()

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.model(images)
        if getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            return [maps.permute(0, 3, 1, 2) for maps in features]
        return features


class PlainViT(Encoder):
    """Four evenly spaced blocks of a ViT such as DINOv2.

    The image is scaled to whole patches, each of which covers `patch` of its pixels a side.
    """

    def __init__(self, name: str, bands: int, pretrained: bool, drop_path: float, patch: int | None) -> None:
        super().__init__()
        self.model = timm.create_model(
            name, pretrained, in_chans=bands, num_classes=0, dynamic_img_size=True, drop_path_rate=drop_path
        )
        self.model.fc_norm, self.model.attn_pool = nn.Identity(), None  # they serve only the classifier
        make_lean(self.model)
        self.shorten(len(self.model.blocks))
        self.channels = [self.model.embed_dim] * LEVELS
        self.strides = [patch or self.model.patch_embed.patch_size[0]] * LEVELS

    def forward(self, images: Tensor) -> list[Tensor]:
        stride, patch = self.strides[0], self.model.patch_embed.patch_size[0]
        rows, columns = ((side + stride // 2) // stride for side in images.shape[-2:])
        images = resize(images, (rows * patch, columns * patch))
        levels = self.model.forward_intermediates(
            images, self.taps, norm=True, output_fmt="NLC", intermediates_only=True
        )
        return [tokens.unflatten(1, (rows, columns)).contiguous().permute(0, 3, 1, 2) for tokens in levels]

    def shorten(self, blocks: int) -> None:
        self.model.blocks = self.model.blocks[:blocks]
        self.depth = len(self.model.blocks)
        self.taps = [self.depth * (level + 1) // LEVELS - 1 for level in range(LEVELS)]

    def blocks_above(self, parameter_name: str) -> int:
        if block := re.match(r"model\.blocks\.(\d+)", parameter_name):
            return self.depth - 1 - int(block[1])
        return 0 if parameter_name.startswith("model.norm.") else self.depth

    def freeze(self, blocks: int) -> None:
        for name, parameter in self.named_parameters():
            if blocks and self.blocks_above(name) >= self.depth - blocks:
                parameter.requires_grad_(False)


def create_encoder(name: str, bands: int, drop_path: float | None, patch: int | None, pretrained: bool) -> Encoder:
    """`pretrained` lets timm fetch its own weights; it has none for MiT."""
    if name in ENCODERS:
        encoder = ENCODERS[name](bands, pretrained)
        if not (isinstance(encoder, Encoder) and hasattr(encoder, "channels") and hasattr(encoder, "strides")):
            raise UserError(f"The encoder {name!r} must subclass `Encoder`, and set `channels` and `strides`.")
        return encoder
    if name in MIT_DEPTHS:
        return MixTransformer(name, bands, 0.1 if drop_path is None else drop_path)
    options: dict[str, float | None] = {"drop_path_rate": drop_path}
    if name in DILATED_CNNS:
        name, options["output_stride"] = DILATED_CNNS[name], 8
    # This also keeps a checkpoint from naming a hub repository or a folder.
    if ":" in name or not timm.is_model(name):
        names = ", ".join([*MIT_DEPTHS, *DILATED_CNNS, *ENCODERS])
        raise UserError(
            f"Unknown encoder {name!r}. Choose from {names}, or any name in timm.list_models(). {PLUGIN_HINT}"
        )
    try:
        if timm.models.is_model_in_modules(name, ["vision_transformer", "eva", "deit"]):
            return PlainViT(name, bands, pretrained, drop_path or 0.0, patch)
        return Hierarchical(name, bands, pretrained, **options)
    except Exception as error:  # timm, the hub and the network each have their own errors
        remedy = " Check the network, or pass encoder.weights=FILE, or encoder.weights=null." if pretrained else ""
        raise UserError(f"timm cannot provide the encoder {name}: {first_line(error)}.{remedy}") from error
