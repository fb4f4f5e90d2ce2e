"""Decoders. Each maps the encoder's features to a list of logits: the prediction first, then any auxiliary ones."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from daformer_pl.core.errors import unknown_choice
from daformer_pl.models.decoders.attention import DANet, InterlacedAttention, ISANet
from daformer_pl.models.decoders.blocks import ASPP, ConvBlock, Decoder, Layout
from daformer_pl.models.decoders.daformer import DAFormerDecoder, PointwiseFusion
from daformer_pl.models.decoders.deeplab import DeepLabV2, DeepLabV3Plus
from daformer_pl.models.decoders.upernet import UperNet
from daformer_pl.models.decoders.vit import FineDecoder, VFMDecoder, WithPyramid
from daformer_pl.models.encoders import Encoder


def _interlaced(channels: int, width: int) -> nn.Module:
    return nn.Sequential(ConvBlock(channels, width), InterlacedAttention(width, width, key_layers=1, norm=True))


# name: (constructor, default width)
DECODERS: dict[str, tuple[Callable[[Layout], Decoder], int]] = {
    "daformer": (partial(DAFormerDecoder, fusion=ASPP), 256),
    "daformer_no_dsc": (partial(DAFormerDecoder, fusion=partial(ASPP, separable=False)), 256),
    "daformer_isa": (partial(DAFormerDecoder, fusion=_interlaced), 256),
    "daformer_context_f4": (partial(DAFormerDecoder, fusion=PointwiseFusion, last_context=ASPP), 256),
    "segformer": (partial(DAFormerDecoder, fusion=PointwiseFusion), 768),
    "segformer_256": (partial(DAFormerDecoder, fusion=PointwiseFusion), 256),
    "upernet": (UperNet, 512),
    "upernet_256": (UperNet, 256),
    "deeplabv2": (DeepLabV2, 0),
    "deeplabv3plus": (DeepLabV3Plus, 512),
    "danet": (DANet, 512),
    "isanet": (ISANet, 512),
    "vfm": (VFMDecoder, 0),
    "fine": (FineDecoder, 96),
}
_NEED_NO_PYRAMID = {"deeplabv2", "danet", "isanet", "vfm", "fine"}


def create_decoder(
    name: str, encoder: Encoder, classes: int, width: int | None, dropout: float, bands: int = 3
) -> Decoder:
    if name not in DECODERS:
        raise unknown_choice("decoder", name, DECODERS)
    constructor, default_width = DECODERS[name]
    layout = Layout(tuple(encoder.channels), tuple(encoder.strides), classes, width or default_width, dropout, bands)
    if len(set(encoder.strides)) == 1 and name not in _NEED_NO_PYRAMID:
        return WithPyramid(layout, constructor, uses_second=constructor is not DeepLabV3Plus)
    return constructor(layout)


def encode_and_decode(encoder: nn.Module, decoder: Decoder, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The features of normalised images, and their logits in fp32."""
    features = encoder(images)
    heads = decoder([images, *features] if isinstance(decoder, FineDecoder) else features)
    return features, [logits.float() for logits in heads]
