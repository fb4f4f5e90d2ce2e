"""Trained models in files: our checkpoints, slim safetensors files, and the authors' checkpoints."""

import copy
import json
import zlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

import safetensors
import safetensors.torch
import torch
from pydantic import Field
from torch import nn

from daformer_pl.core.errors import UserError
from daformer_pl.core.files import atomic_write
from daformer_pl.core.labels import CITYSCAPES, LabelSet
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Config, Options
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.models.authors import import_segmentor
from daformer_pl.models.own import OwnNetwork
from daformer_pl.models.segmentor import Architecture, Segmentor, build_segmentor
from daformer_pl.models.weights import (
    Tensors,
    damaged,
    load_strictly,
    named_tensors,
    read_file,
    renamed,
    to_timm_names,
    under,
)

FORMAT_VERSION = 2
CARD_KEY = "daformer_pl"
CHECKSUM_KEY = "daformer_pl.crc32"  # safetensors has none of its own
TRAINING_KEY = "training"  # in a card's data: the set that was trained on, the held-out images, and the precision
_REFERENCE = "reference.network."
_MASK_KEYS = "values", "threshold", "rename", "background", "mask_orientation", "pages"
_READING_KEYS = *_MASK_KEYS, "colours", "resize", "scale"


class Recipe(Options):
    """How a model was trained. `method` is None for one that has no registered name."""

    method: str | None = None
    loss: Config = Field(default_factory=dict)
    schedule: Schedule = Schedule()
    seed: int = 0


class Card(Options):
    """All that a file says of its model, besides the tensors. `data` is the run's data config."""

    format_version: int = FORMAT_VERSION
    architecture: Architecture
    labels: LabelSet
    preprocessing: Preprocessing
    step: int | None = None
    data: Config | None = None
    recipe: Recipe | None = None
    symmetries: tuple[Literal["HorizontalFlip", "VerticalFlip", "RandomRotate90"], ...] = ()  # that its source allows

    def reading_settings(self) -> Config:
        """Those of `data` that say how to read and scale further labelled images."""
        if self.data is None:
            return {}
        settings = {key: self.data[key] for key in _READING_KEYS if key in self.data}
        scored = self.data.get("val", {})  # whose own hold for other images too; the source's own do not
        return settings | {key: scored[key] for key in _MASK_KEYS if not isinstance(scored.get(key), list | None)}

    def for_sharing(self) -> "Card":
        """Of the data config it keeps nothing that names a folder."""
        return self.model_copy(update={"data": self.reading_settings() or None, "recipe": None})


class TrainedModel(NamedTuple):
    """`method_state` is what the file holds of the method's tensors, such as the teacher's."""

    network: Segmentor
    card: Card
    method_state: Tensors

    def pretrained(self) -> nn.Module | None:
        """The frozen encoder that its features were held near."""
        if not (tensors := under(self.method_state, _REFERENCE)):
            return None
        encoder = copy.deepcopy(self.network.encoder)
        load_strictly(encoder, tensors, "The frozen encoder of the checkpoint")
        return encoder


def migrate(checkpoint: dict[str, Any]) -> None:
    """Bring the tensors' names up to date. In format 1 the teacher and the frozen encoder were not the method's."""
    if CARD_KEY in checkpoint and checkpoint[CARD_KEY]["format_version"] == 1:
        checkpoint["state_dict"] = renamed(checkpoint["state_dict"], [(r"^(labeller|reference)\.", r"method.\1.")])


def parsed_card(card: Config, path: Path) -> Card:
    if card["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {card['format_version']}, from a newer daformer_pl. Upgrade to read it.")
    return Card.parse(card, str(path))


def read_card(checkpoint: Path) -> Card:
    if CARD_KEY not in (content := read_file(checkpoint)):
        raise UserError(f"{checkpoint} is no daformer_pl checkpoint. Restore the run's own, or choose another run_dir.")
    return parsed_card(content[CARD_KEY], checkpoint)


def _checksum(card: str, tensors: Tensors) -> str:
    checksum = zlib.crc32(card.encode())
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].cpu().flatten().view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def save_slim(model: TrainedModel, path: Path) -> None:
    """The student alone."""
    tensors = {key: tensor.contiguous() for key, tensor in model.network.state_dict().items()}
    text = model.card.for_sharing().model_dump_json()
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {CARD_KEY: text, CHECKSUM_KEY: _checksum(text, tensors)}))


def load_model(path: str | Path, network: nn.Module | None = None) -> TrainedModel:
    """Needs no download, and never runs code from the file. A run folder stands for its last checkpoint.

    `network` takes the weights, in place of the one that the file names.
    """
    path = Path(path).expanduser()
    path = path / "checkpoints/last.ckpt" if path.is_dir() else path
    if path.suffix == ".onnx":
        raise UserError(f"{path} serves only `predict` and `evaluate`. Pass the checkpoint that it was exported from.")
    content = read_file(path)
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if card := metadata.get(CARD_KEY):
            if CHECKSUM_KEY in metadata and metadata[CHECKSUM_KEY] != _checksum(card, content):
                raise damaged(path)
            return _from_card(json.loads(card), content, {}, path, network)
    elif CARD_KEY in content:
        migrate(content)
        tensors = content["state_dict"]
        return _from_card(content[CARD_KEY], under(tensors, "network."), under(tensors, "method."), path, network)
    return _from_authors(content, path)


def _from_card(
    fields: Config, tensors: Tensors, method_state: Tensors, path: Path, network: nn.Module | None
) -> TrainedModel:
    card = parsed_card(fields, path)
    if network is None:
        network = build_segmentor(card.architecture, weights=None)
    if not isinstance(network, Segmentor):
        network = OwnNetwork(network, card.architecture.classes, card.architecture.bands)
    load_strictly(network, tensors, path)
    return TrainedModel(network, card, method_state)


def _from_authors(content: dict[str, Any], path: Path) -> TrainedModel:
    tensors = named_tensors(content)
    network = import_segmentor(under(tensors, "model.") or tensors, path)
    architecture, meta = network.architecture, content.get("meta") or {}
    reference = to_timm_names(under(tensors, "imnet_model.backbone."), architecture.encoder)
    if architecture.classes == len(CITYSCAPES):
        labels = CITYSCAPES
        hrda = Preprocessing(resize=(2048, 1024), tile=1024, overlap=512)
        preprocessing = hrda if architecture.detail else Preprocessing(resize=(1024, 512))
    else:
        names = tuple(meta.get("CLASSES") or ())
        names = names if len(names) == architecture.classes else tuple(map(str, range(architecture.classes)))
        labels, preprocessing = LabelSet.parse({"names": names}, str(path)), Preprocessing(tile=1024, overlap=128)
    card = Card(architecture=architecture, labels=labels, preprocessing=preprocessing, step=meta.get("iter"))
    return TrainedModel(network, card, renamed(reference, [("^", f"{_REFERENCE}model.")]))
