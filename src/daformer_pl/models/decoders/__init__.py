"""Decoders. Each maps the encoder's features to a list of logits: the prediction first, then any auxiliary ones."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from daformer_pl.core.errors import UserError
from daformer_pl.core.registry import Registry
from daformer_pl.models.decoders.attention import DANet, InterlacedAttention, ISANet
from daformer_pl.models.decoders.blocks import ASPP, ConvBlock, Decoder, Layout
from daformer_pl.models.decoders.daformer import DAFormerDecoder, LevelASPP
from daformer_pl.models.decoders.deeplab import ALL_DILATIONS, DeepLabV2, DeepLabV3Plus
from daformer_pl.models.decoders.light import LightDecoder
from daformer_pl.models.decoders.proda import ProDADecoder
from daformer_pl.models.decoders.upernet import UperNet
from daformer_pl.models.decoders.vit import FineDecoder, VFMDecoder, WithPyramid
from daformer_pl.models.encoders import Encoder
from daformer_pl.models.norm import ChannelNorm


def _interlaced(channels: int, width: int) -> nn.Module:
    return nn.Sequential(ConvBlock(channels, width), InterlacedAttention(width, width, key_layers=1, norm=True))


DECODERS = Registry[Callable[[Layout], Decoder]](
    "decoder",
    {
        "daformer": partial(DAFormerDecoder, fusion=LevelASPP),
        "daformer_no_dsc": partial(DAFormerDecoder, fusion=partial(LevelASPP, separable=False)),
        "daformer_isa": partial(DAFormerDecoder, fusion=_interlaced),
        "daformer_context_f4": partial(DAFormerDecoder, fusion=ConvBlock, last_context=ASPP),
        "segformer": partial(DAFormerDecoder, fusion=ConvBlock),
        "segformer_256": partial(DAFormerDecoder, fusion=ConvBlock),
        "upernet": UperNet,
        "upernet_256": UperNet,
        "deeplabv2": DeepLabV2,
        "deeplabv2_four": partial(DeepLabV2, dilations=ALL_DILATIONS),
        "proda": ProDADecoder,
        "proda_normed": partial(ProDADecoder, normed=True),
        "deeplabv3plus": DeepLabV3Plus,
        "danet": DANet,
        "isanet": ISANet,
        "vfm": VFMDecoder,
        "fine": FineDecoder,
        "light": LightDecoder,
        "fine_ln": partial(FineDecoder, norm=ChannelNorm),  # keeps no statistics, which would be one domain's
    },
)
register_decoder = DECODERS.register

USUAL_WIDTH = 256
_WIDTHS = {
    "segformer": 768,
    "upernet": 512,
    "deeplabv3plus": 512,
    "danet": 512,
    "isanet": 512,
    "vfm": 0,
    "fine": 96,
    "fine_ln": 96,
    "light": 32,
}
_ON_THE_LAST_LEVEL = {"deeplabv2", "deeplabv2_four", "proda", "proda_normed", "danet", "isanet", "vfm"}
_NEED_A_PYRAMID = set(DECODERS) - _ON_THE_LAST_LEVEL - {"fine", "fine_ln"}


def create_decoder(
    name: str, encoder: Encoder, classes: int, width: int | None, dropout: float, bands: int = 3
) -> Decoder:
    constructor, default_width = DECODERS.named(name), _WIDTHS.get(name, USUAL_WIDTH)
    layout = Layout(tuple(encoder.channels), tuple(encoder.strides), classes, width or default_width, dropout, bands)
    if len(encoder.strides) > 1 and len(set(encoder.strides)) == 1 and name in _NEED_A_PYRAMID:
        return WithPyramid(layout, constructor, uses_second=constructor is not DeepLabV3Plus)
    return constructor(layout)


def decoder_input(decoder: Decoder, images: Tensor, features: list[Tensor]) -> list[Tensor]:
    return [images, *features] if isinstance(decoder, FineDecoder) else features


def encode_and_decode(encoder: nn.Module, decoder: Decoder, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The features of normalised images, and their logits in fp32."""
    features = encoder(images)
    heads = decoder(decoder_input(decoder, images, features))
    if isinstance(features, Tensor) or isinstance(heads, Tensor):
        raise UserError("An encoder returns a list of feature maps, and a decoder a list of logits, as in [logits].")
    return features, [logits.float() for logits in heads]
