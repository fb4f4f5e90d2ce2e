"""An encoder and a decoder as one network."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from daformer_pl.core.batch import Head, Prediction
from daformer_pl.core.errors import UserError
from daformer_pl.core.network import Network
from daformer_pl.core.optim import Schedule, Trainable
from daformer_pl.core.options import Options, Share
from daformer_pl.core.tensors import resize
from daformer_pl.models import deeplab_resnet  # noqa: F401 (registers its encoders)
from daformer_pl.models.decoders import create_decoder, decoder_input, encode_and_decode
from daformer_pl.models.decoders.blocks import Embedding
from daformer_pl.models.encoders import ENCODERS, LEVELS, MIT_DEPTHS, Encoder, create_encoder
from daformer_pl.models.hrda import ScaleFusion
from daformer_pl.models.tasks import TaskAttention, Tasks
from daformer_pl.models.weights import download_mit, load_encoder_weights

log = logging.getLogger(__name__)

PRETRAINED = "pretrained"
OWN_NETWORK = "own network"  # in place of the names of an encoder and a decoder
MIN_SIDE = 32  # MiT's attention cannot take less
Patch = Annotated[int, Field(ge=1, le=MIN_SIDE)]
Blocks = Annotated[int, Field(ge=LEVELS)]


class Architecture(Options):
    """All that is needed to build a network again.

    encoder: mit_b0 … mit_b5, one of the paper's CNNs, any timm name, or a plugin's.
    width: the decoder's channels; None for those of the paper.
    drop_path: None for the encoder's own default (0.1 for MiT).
    patch: the pixels a side that one patch of a plain ViT covers; None for its own size. Fewer enlarge the image.
    blocks: how many of a plain ViT's are kept; None for all.
    detail: the side of HRDA's full-resolution window; None for no HRDA.
    tasks: CorDA's branches for classes and depth; None for none.
    """

    encoder: str = "mit_b5"
    decoder: str = "daformer"
    classes: PositiveInt = 19
    bands: PositiveInt = 3
    width: PositiveInt | None = None
    dropout: Share = 0.1
    drop_path: Share | None = None
    patch: Patch | None = None
    blocks: Blocks | None = None
    detail: PositiveInt | None = None
    tasks: Tasks | None = None


class Segmentor(Network):
    """Its logits have the decoder's resolution, or the image's if the encoder `aligns_corners`."""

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

    @property
    def embedding_channels(self) -> int:
        return self.decoder.classifier.in_channels if isinstance(self.decoder, Embedding) else self.feature_channels

    def resize(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """For what this network computes, so that each cell stays where it lies in the image."""
        if self.encoder.aligns_corners and (torch.compiler.is_exporting() or maps.shape[-2:] != tuple(size)):
            return F.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=True)
        return resize(maps, tuple(size))

    def _placed(self, logits: Tensor, images: Tensor) -> Tensor:
        """All that reads logits takes their cells to tile the image."""
        return self.resize(logits, images.shape[-2:]) if self.encoder.aligns_corners else logits

    def _passed(self, normalised: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        features, heads = encode_and_decode(self.encoder, self.decoder, normalised)
        if heads[0].shape[1] != self.architecture.classes:
            raise UserError(f"The decoder must give one logit for each of `layout.classes`, not {heads[0].shape[1]}.")
        return features, heads

    def infer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features, heads = self._passed(self.normalise(images))
        return self._placed(heads[0], images), features[-1]

    def training_pass(self, images: Tensor) -> Prediction:
        images = self.normalise(images)
        features, heads = self._passed(images)
        return Prediction([Head(self._placed(logits, images)) for logits in heads], features[-1], images)

    def embedding_pass(self, images: Tensor) -> Prediction:
        """One head and its `embedding`, both at their own resolution: see `resize`.

        The embedding is the encoder's last output, unless the decoder is an `Embedding`.
        """
        images = self.normalise(images)
        if not isinstance(self.decoder, Embedding):
            features, heads = self._passed(images)
            return Prediction([Head(heads[0])], features[-1], images, features[-1])
        features = self.encoder(images)
        embedding = self.decoder.embedding(decoder_input(self.decoder, images, features))
        return Prediction([Head(self.decoder.classifier(embedding).float())], features[-1], images, embedding)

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

    @property
    def embedding_channels(self) -> int:
        return self.feature_channels

    def embedding_pass(self, images: Tensor) -> Prediction:
        logits, features = self.infer(images)
        return Prediction([Head(logits)], features, self.normalise(images), features)


class TaskSegmentor(Segmentor):
    """CorDA's: `TaskAttention` on the embedding. Its heads are the final classes, then the initial ones."""

    answers_initially = False  # in `infer`, as a young teacher does

    def __init__(self, architecture: Architecture, encoder: Encoder, options: Tasks) -> None:
        super().__init__(architecture, encoder, nn.Identity() if options.initial == "branch" else None)
        self.tasks = TaskAttention(self.embedding_channels, architecture.classes, options)

    def _read(self, images: Tensor) -> tuple[Prediction, Tensor]:
        """The decoder's pass, with no head if there is no decoder, and what the branches read."""
        if self.tasks.initial_classes is None:
            first = super().embedding_pass(images)
        else:
            features = self.encoder(images := self.normalise(images))[-1]
            first = Prediction([], features, images, features)
        assert first.embedding is not None
        return first, first.embedding

    def embedding_pass(self, images: Tensor) -> Prediction:
        first, embedding = self._read(images)
        return first._replace(heads=[Head(self.tasks(embedding, with_depths=False)[0][0].float())])

    def infer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        first, embedding = self._read(images)
        if self.answers_initially and first.heads:
            logits = first.heads[0].logits
        else:
            logits = self.tasks(embedding, with_depths=False)[0][-1 if self.answers_initially else 0]
        return self._placed(logits.float(), images), first.features

    def training_pass(self, images: Tensor) -> Prediction:
        first, embedding = self._read(images)
        logits, depths = self.tasks(embedding, with_depths=True)
        heads = [Head(self._placed(each.float(), images)) for each in (*logits, *(head.logits for head in first.heads))]
        return Prediction(heads, first.features, first.encoder_input, depths=[each.float() for each in depths])


def build_segmentor(architecture: Architecture, weights: str | Path | None = PRETRAINED) -> Segmentor:
    """`weights` are the encoder's: "pretrained" to download them, a file, or None for a random start."""
    name = architecture.encoder
    if name == OWN_NETWORK:
        raise UserError(
            "This model is a network of its user's own, which no file can rebuild. In Python, use "
            "DAFormerModule.load_from_checkpoint(FILE, network=…); for the commands, register its parts in a plugin."
        )
    if architecture.detail and architecture.tasks:
        raise UserError("CorDA's depth branches do not go with HRDA. Set hrda.detail=null.")
    if weights == PRETRAINED and name in MIT_DEPTHS:
        weights = download_mit(name)
    encoder = create_encoder(
        name, architecture.bands, architecture.drop_path, architecture.patch, pretrained=weights == PRETRAINED
    )
    if weights == PRETRAINED and name not in ENCODERS:
        log.info("Loaded %d tensors into %s from timm.", len(encoder.state_dict()), name)
    elif weights not in (None, PRETRAINED):
        load_encoder_weights(getattr(encoder, "model", encoder), name, Path(str(weights)).expanduser())
    if architecture.blocks:
        encoder.shorten(architecture.blocks)
    network: Segmentor
    if architecture.detail:
        network = HRDASegmentor(architecture, encoder, architecture.detail)
    elif architecture.tasks:
        network = TaskSegmentor(architecture, encoder, architecture.tasks)
    else:
        network = Segmentor(architecture, encoder)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
