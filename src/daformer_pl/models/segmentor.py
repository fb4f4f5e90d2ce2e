"""An encoder and a decoder as one network."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from daformer_pl.core.batch import Head, Prediction
from daformer_pl.core.errors import UserError
from daformer_pl.core.network import Network
from daformer_pl.core.optim import Schedule, Trainable
from daformer_pl.core.options import Options, Share
from daformer_pl.models.decoders import create_decoder, encode_and_decode
from daformer_pl.models.encoders import ENCODERS, MIT_DEPTHS, Encoder, create_encoder
from daformer_pl.models.hrda import ScaleFusion
from daformer_pl.models.weights import download_mit, load_encoder_weights

log = logging.getLogger(__name__)

PRETRAINED = "pretrained"
OWN_NETWORK = "own network"  # in place of the names of an encoder and a decoder
MIN_SIDE = 32  # MiT's attention cannot take less
Patch = Annotated[int, Field(ge=1, le=MIN_SIDE)]


class Architecture(Options):
    """All that is needed to build a network again.

    encoder: mit_b0 … mit_b5, one of the paper's CNNs, any timm name, or a plugin's.
    width: the decoder's channels; None for those of the paper.
    drop_path: None for the encoder's own default (0.1 for MiT).
    patch: the pixels a side that one patch of a plain ViT covers; None for its own size. Fewer enlarge the image.
    detail: the side of HRDA's full-resolution window; None for no HRDA.
    """

    encoder: str = "mit_b5"
    decoder: str = "daformer"
    classes: PositiveInt = 19
    bands: PositiveInt = 3
    width: PositiveInt | None = None
    dropout: Share = 0.1
    drop_path: Share | None = None
    patch: Patch | None = None
    detail: PositiveInt | None = None


class Segmentor(Network):
    """Its logits have the decoder's resolution."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, encoder: Encoder, decoder: nn.Module | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = encoder
        self.decoder = decoder or create_decoder(
            architecture.decoder,
            encoder,
            architecture.classes,
            architecture.width,
            architecture.dropout,
            architecture.bands,
        )
        for name, default in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            rgb = torch.tensor(encoder.pretrained_config.get(name, default), dtype=torch.float32)
            self.register_buffer(name, rgb[torch.arange(architecture.bands) % len(rgb)].view(-1, 1, 1))

    @property
    def grid(self) -> int:
        """The side of the network's coarsest cell. An image that is moved by whole cells is seen alike."""
        return max(self.encoder.strides) * (2 if self.architecture.detail else 1)

    def normalise(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    @property
    def feature_channels(self) -> int:
        return self.encoder.channels[-1]

    def _passed(self, normalised: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        features, heads = encode_and_decode(self.encoder, self.decoder, normalised)
        if heads[0].shape[1] != self.architecture.classes:
            raise UserError(f"The decoder must give one logit for each of `layout.classes`, not {heads[0].shape[1]}.")
        return features, heads

    def infer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features, heads = self._passed(self.normalise(images))
        return heads[0], features[-1]

    def training_pass(self, images: Tensor) -> Prediction:
        images = self.normalise(images)
        features, heads = self._passed(images)
        return Prediction([Head(logits) for logits in heads], features[-1], images)

    def trainables(self, schedule: Schedule) -> Iterator[Trainable]:
        """The encoder's LayerNorms and position tokens do not decay; everything else does."""
        norms = [module for module in self.encoder.modules() if isinstance(module, nn.LayerNorm)]
        undecayed = {parameter for norm in norms for parameter in norm.parameters()}
        for name, parameter in self.named_parameters():
            if not name.startswith("encoder."):
                yield Trainable(parameter, schedule.decoder_factor, True)
                continue
            depth = self.encoder.blocks_above(name.removeprefix("encoder."))
            decays = parameter not in undecayed and not name.endswith(("pos_embed", "_token"))
            if parameter.requires_grad:
                yield Trainable(parameter, schedule.layer_decay**depth, decays)


class HRDASegmentor(Segmentor):
    """The same network on a halved context view and on full-resolution details, fused by `ScaleFusion`."""

    def __init__(self, architecture: Architecture, encoder: Encoder, detail: int) -> None:
        super().__init__(architecture, encoder)
        self.fusion = ScaleFusion(encoder, architecture.classes, detail, architecture.dropout)

    def infer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.fusion.infer(self.encoder, self.decoder, self.normalise(images))

    def training_pass(self, images: Tensor) -> Prediction:
        return self.fusion.training_pass(self.encoder, self.decoder, self.normalise(images))


def build_segmentor(architecture: Architecture, weights: str | Path | None = PRETRAINED) -> Segmentor:
    """`weights` are the encoder's: "pretrained" to download them, a file, or None for a random start."""
    name = architecture.encoder
    if name == OWN_NETWORK:
        raise UserError(
            "This model is a network of its user's own, which no file can rebuild. In Python, use "
            "DAFormerModule.load_from_checkpoint(FILE, network=…); for the commands, register its parts in a plugin."
        )
    if weights == PRETRAINED and name in MIT_DEPTHS:
        weights = download_mit(name)
    encoder = create_encoder(
        name, architecture.bands, architecture.drop_path, architecture.patch, pretrained=weights == PRETRAINED
    )
    if weights == PRETRAINED and name not in ENCODERS:
        log.info("Loaded %d tensors into %s from timm.", len(encoder.state_dict()), name)
    elif weights not in (None, PRETRAINED):
        load_encoder_weights(getattr(encoder, "model", encoder), name, Path(str(weights)).expanduser())
    detail = architecture.detail
    network = HRDASegmentor(architecture, encoder, detail) if detail else Segmentor(architecture, encoder)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
