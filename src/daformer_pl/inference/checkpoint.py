"""Trained models in files: our checkpoints, slim safetensors files, and the authors' checkpoints."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from daformer_pl.errors import UserError
from daformer_pl.files import atomic_write
from daformer_pl.labels import CITYSCAPES, LabelSet
from daformer_pl.models.authors import import_segmentor
from daformer_pl.models.segmentor import Architecture, Segmentor, build_segmentor
from daformer_pl.models.weights import Tensors, load_strictly, read_file, renamed, to_timm_names, under
from daformer_pl.preprocessing import Preprocessing

FORMAT_VERSION = 1
CARD_KEY = "daformer_pl"


@dataclass
class TrainedModel:
    """`reference` is the frozen pretrained encoder's tensors, and `data` the run's data config, if the file has them."""

    network: Segmentor
    labels: LabelSet
    preprocessing: Preprocessing
    step: int | None = None
    reference: Tensors = field(default_factory=dict)
    data: dict[str, Any] | None = None

    def card(self) -> dict[str, Any]:
        """All but the tensors, as plain data."""
        return {
            "format_version": FORMAT_VERSION,
            "architecture": self.network.architecture.model_dump(),
            "labels": self.labels.model_dump(),
            "preprocessing": self.preprocessing.model_dump(),
            "step": self.step,
            "data": self.data,
        }


def save_slim(model: TrainedModel, path: Path) -> None:
    """The student alone. The data config stays behind: it names the user's folders, and this file is for sharing."""
    tensors = {key: tensor.contiguous() for key, tensor in model.network.state_dict().items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {CARD_KEY: json.dumps({**model.card(), "data": None})}))


def load_model(path: str | Path) -> TrainedModel:
    """Needs no download, and never runs code from the file. A run folder stands for its last checkpoint."""
    path = Path(path).expanduser()
    path = path / "checkpoints/last.ckpt" if path.is_dir() else path
    content = read_file(path)
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            if card := (file.metadata() or {}).get(CARD_KEY):
                return _from_card(json.loads(card), content, {}, path)
    elif CARD_KEY in content:
        tensors = content["state_dict"]
        return _from_card(content[CARD_KEY], under(tensors, "network."), under(tensors, "reference.network."), path)
    return _from_authors(content, path)


def _from_card(card: dict[str, Any], tensors: Tensors, reference: Tensors, path: Path) -> TrainedModel:
    if card["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} has format {card['format_version']}, from a newer daformer_pl. Upgrade to read it.")
    network = build_segmentor(Architecture.parse(card["architecture"], str(path)), weights=None)
    load_strictly(network, tensors, path)
    labels, preprocessing = LabelSet.parse(card["labels"]), Preprocessing.parse(card["preprocessing"])
    return TrainedModel(network, labels, preprocessing, card["step"], reference, card["data"])


def _from_authors(content: dict[str, Any], path: Path) -> TrainedModel:
    tensors = {key: value for key, value in content.get("state_dict", content).items() if torch.is_tensor(value)}
    tensors = under(tensors, "module.") or tensors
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
    return TrainedModel(network, labels, preprocessing, meta.get("iter"), renamed(reference, [("^", "model.")]))
