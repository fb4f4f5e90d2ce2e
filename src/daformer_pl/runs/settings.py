"""The training config, checked and typed, and the LightningModule that it describes."""

import copy
import logging
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt

from daformer_pl.runs.data_settings import DataSettings
from daformer_pl.core.errors import UserError
from daformer_pl.inference.checkpoint import TrainedModel, load_model
from daformer_pl.core.labels import LabelSet
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.models.decoders.blocks import Classifier
from daformer_pl.models.segmentor import Architecture, Patch, Segmentor, build_segmentor
from daformer_pl.models.weights import load_strictly
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Options, Share, UserPath
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.uda.method import Method

log = logging.getLogger(__name__)


class EncoderSettings(Options):
    name: str
    weights: str | None
    drop_path: Share | None
    patch: Patch | None = None


class DecoderSettings(Options):
    name: str
    width: PositiveInt | None
    dropout: Share


class HRDASettings(Options):
    detail: PositiveInt | None


class Regime(Options):
    name: str
    adapt: bool
    train_on: Literal["source", "target"]


class CheckpointSettings(Options):
    every: PositiveInt


class TrainerSettings(Options):
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: PositiveInt | list[NonNegativeInt]
    num_nodes: PositiveInt
    precision: str
    sync_batchnorm: bool
    compile: bool | Literal["auto", "cuda_graphs"]
    activation_checkpointing: bool
    log_every: PositiveInt
    validate_every: PositiveInt | None
    pictures_every: PositiveInt | None

    @property
    def device_count(self) -> int:
        return self.devices if isinstance(self.devices, int) else len(self.devices)


class LoggerSettings(Options):
    name: Literal["local", "wandb"]
    project: str | None = None
    entity: str | None = None
    offline: bool = False


class Settings(Options):
    name: str
    seed: NonNegativeInt
    run_dir: UserPath | None
    group: str | None
    file: str | None
    init: UserPath | None
    row: str | None
    sweep: dict[str, Any] | None
    data: DataSettings
    encoder: EncoderSettings
    decoder: DecoderSettings
    hrda: HRDASettings
    loss: Method
    schedule: Schedule
    regime: Regime
    checkpoint: CheckpointSettings
    trainer: TrainerSettings
    logger: LoggerSettings

    @property
    def method(self) -> Method:
        return self.loss if self.regime.adapt else Method.supervised(self.loss.dice)

    @property
    def validate_every(self) -> int:
        return min(self.trainer.validate_every or max(self.schedule.steps // 10, 100), self.schedule.steps)

    @property
    def pictures_every(self) -> int:
        return self.trainer.pictures_every or self.validate_every

    def datamodule(self, preprocessing: Preprocessing | None = None) -> DomainDataModule:
        return self.data.datamodule(self.seed, self.regime.adapt, self.regime.train_on, preprocessing)

    def module(self, data: DomainDataModule, resumed: Architecture | None = None) -> DAFormerModule:
        """With the architecture of a `resumed` run, no weights are fetched: they come from its checkpoint."""
        labels, preprocessing = data.labels, data.preprocessing
        torch.manual_seed(self.seed)
        reference = None
        if resumed:
            network = build_segmentor(resumed, weights=None)
        elif self.init:
            network, reference = _starting_point(load_model(self.init), labels, preprocessing.bands, self.init)
        else:
            architecture = Architecture(
                encoder=self.encoder.name,
                decoder=self.decoder.name,
                classes=len(labels),
                bands=preprocessing.bands,
                width=self.decoder.width,
                dropout=self.decoder.dropout,
                drop_path=self.encoder.drop_path,
                patch=self.encoder.patch,
                detail=self.hrda.detail,
            )
            network = build_segmentor(architecture, self.encoder.weights)
        method = self.method
        if method.feature_distance.weight and not method.uses_feature_distance(labels):
            log.info("Feature distance is off, since data.things names no class.")
        return DAFormerModule(
            network, labels, preprocessing, method, self.schedule, self.seed, reference, self.trainer.sync_batchnorm
        )


def _starting_point(
    model: TrainedModel, labels: LabelSet, bands: int, path: Path
) -> tuple[Segmentor, torch.nn.Module | None]:
    """The model's student, with new classifiers if the classes differ, and its frozen encoder if it has one."""
    network, architecture = model.network, model.network.architecture
    if architecture.bands != bands:
        raise UserError(f"{path} takes {architecture.bands} bands, but the images have {bands}. Set data.bands.")
    log.info("Starting from the %s + %s of %s.", architecture.encoder, architecture.decoder, path)
    if model.card.labels.names != labels.names:
        log.info("Its classes differ from these, so the classifier starts anew.")
        network = build_segmentor(architecture.model_copy(update={"classes": len(labels)}), weights=None)
        tensors = model.network.state_dict()
        for name, module in network.named_modules():
            if isinstance(module, Classifier):
                tensors.update(module.state_dict(prefix=f"{name}."))
        network.load_state_dict(tensors)
    if not model.reference:
        return network, None
    reference = copy.deepcopy(network.encoder)
    load_strictly(reference, model.reference, path)
    return network, reference
