"""The training config, checked and typed, and the LightningModule that it describes."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import NonNegativeInt, PositiveInt, model_validator

from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Config, Options, Share, UserPath
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.inference.checkpoint import Card, TrainedModel, load_model
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.methods.base import ConfiguredMethod, NewStudent, Stage
from daformer_pl.methods.choice import configure
from daformer_pl.methods.distillation import Distillation, Teaching
from daformer_pl.methods.source_free import SourceFree
from daformer_pl.models.decoders.blocks import Classifier
from daformer_pl.models.segmentor import Architecture, Blocks, Patch, Segmentor, build_segmentor
from daformer_pl.runs.data_settings import DataSettings
from daformer_pl.runs.inheriting import inheritance
from daformer_pl.runs.stages import PlacedStage
from daformer_pl.runs.teaching import lesson, taught

log = logging.getLogger(__name__)


class EncoderSettings(Options):
    name: str
    weights: str | None
    drop_path: Share | None
    patch: Patch | None = None
    blocks: Blocks | None = None


class DecoderSettings(Options):
    name: str
    width: PositiveInt | None
    dropout: Share


class HRDASettings(Options):
    detail: PositiveInt | None


class Regime(Options):
    name: str
    adapt: bool
    train_on: Literal["source", "target", "labelled_target"]
    quick_steps: PositiveInt | None = None  # read by preset=quick

    @property
    def is_source_free(self) -> bool:
        return self.train_on == "labelled_target"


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
    teacher: UserPath | None = None
    teaching: Teaching = Teaching()
    row: str | None
    sweep: Config | None
    data: DataSettings
    encoder: EncoderSettings
    decoder: DecoderSettings
    hrda: HRDASettings
    method: str = "daformer"
    safeguard: bool = False
    plugins: str | list[str] | None = None
    loss: Config
    schedule: Schedule
    regime: Regime
    checkpoint: CheckpointSettings
    trainer: TrainerSettings
    logger: LoggerSettings

    @model_validator(mode="after")
    def _check_the_method(self) -> Self:
        if issubclass(configure(self.method, self.loss).kind, Distillation) and not self.teacher:
            raise UserError(f"method={self.method} needs a trained model to learn from. Pass teacher=MODEL.")
        if self.regime.is_source_free != issubclass(self.chosen.kind, SourceFree):
            raise UserError("regime=source_free goes with its own method only. Leave out method= and teacher=.")
        if self.regime.is_source_free and not self.init:
            raise UserError("regime=source_free adapts a trained model. Pass init=MODEL.")
        return self

    @cached_property
    def starting_card(self) -> Card | None:
        """Of the model that gives a source-free run its classes and its preprocessing."""
        return load_model(self.init).card if self.init and self.regime.is_source_free else None

    @cached_property
    def teacher_model(self) -> TrainedModel | None:
        return load_model(self.teacher) if self.teacher and self.regime.adapt else None

    @property
    def chosen(self) -> ConfiguredMethod:
        method = configure(self.method, self.loss)
        method = taught(method, self.teaching) if self.teacher else method
        return method if self.regime.adapt else method.kind.baseline(method.settings)

    @property
    def stages(self) -> list[Stage]:
        stages = self.chosen.kind.stages(self.chosen.settings, self.schedule)
        if stages and stages[0].method.needs.stored and not (self.init or self.teacher):
            raise UserError(
                f"The first stage, {stages[0].name}, needs a trained model to label the target. Pass init=MODEL, or "
                "give the stage before it a length."
            )
        return stages

    @property
    def first_adapting(self) -> str | None:
        """The first stage that uses the target, if its model has been trained on the source before it."""
        adapting = [stage.name for stage in self.stages if stage.method.needs.target]
        return adapting[0] if adapting and (adapting[0] != self.stages[0].name or self.regime.is_source_free) else None

    def safe_model(self, folder: RunFolder) -> Path | None:
        """The last that was trained on the source alone, if the later stages keep its network."""
        if not self.first_adapting or any(stage.student for stage in self.stages):
            return None
        names = [stage.name for stage in self.stages]
        index = names.index(self.first_adapting)
        return folder.stage(names[index - 1]) / folder.checkpoint.name if index else self.init

    def validations(self, stage: Stage) -> int:
        """A stage before the last is not scored if it is shorter than the interval that was asked for."""
        if stage.name != self.stages[-1].name and (self.trainer.validate_every or 0) > stage.schedule.steps:
            return 0
        return -(-stage.schedule.steps // self.validate_every(stage.schedule))

    def validate_every(self, schedule: Schedule) -> int:
        return min(self.trainer.validate_every or max(schedule.steps // 10, 100), schedule.steps)

    def datamodule(self, preprocessing: Preprocessing | None = None) -> DomainDataModule:
        data, inherited = self.data, None
        if card := self.starting_card:
            data, inherited = data.like(card.preprocessing), inheritance(card, self.init, keeps_network=True)
        elif self.teacher_model:
            inherited = inheritance(self.teacher_model.card, self.teacher, keeps_network=False)
        return data.datamodule(self.seed, self.regime.adapt, self.regime.train_on, preprocessing, inherited)

    def module(self, data: DomainDataModule, placed: PlacedStage) -> DAFormerModule:
        """For a stage that is resumed no weights are fetched: they come from its checkpoint."""
        torch.manual_seed(self.seed)
        pretrained: torch.nn.Module | Callable[[], torch.nn.Module] | None = None
        if placed.card:
            network = build_segmentor(placed.card.architecture, weights=None)
        elif placed.stage.student:
            network = self.new_student(data, placed.stage.student)
        elif placed.previous:
            network, pretrained = load_model(placed.previous).network, partial(self._first_encoder, data)
        else:
            network, pretrained = self.first_network(data)
        method, schedule, before = placed.stage.method, placed.stage.schedule, placed.previous
        predecessor = partial(_student_of, before) if before else partial(self._initial, data) if self.init else None
        arguments = method, schedule, self.seed, pretrained, self.trainer.sync_batchnorm, placed.folder
        module = DAFormerModule(network, data.labels, data.preprocessing, *arguments, predecessor)
        module.steps_before = placed.steps_before
        if isinstance(module.method, Distillation) and self.teacher_model:
            module.method.lesson = lesson(self.teacher_model, data)
        return module

    def first_network(self, data: DomainDataModule) -> tuple[Segmentor, torch.nn.Module | None]:
        """The student as a run begins, and the pretrained encoder if that is not its own."""
        if self.init:
            model = load_model(self.init)
            architecture = self._architecture(data, model.card.architecture)
            return _starting_point(model, architecture, data.labels, self.init), model.pretrained()
        return build_segmentor(self._architecture(data), self.encoder.weights), None

    def _first_encoder(self, data: DomainDataModule) -> torch.nn.Module:
        with torch.random.fork_rng([]):
            torch.manual_seed(self.seed)  # so that a random start is the first stage's
            network, pretrained = self.first_network(data)
        return pretrained or network.encoder

    def _initial(self, data: DomainDataModule) -> Segmentor:
        assert self.init is not None
        if (model := load_model(self.init)).card.labels.names != data.labels.names:
            raise UserError(f"{self.init} has other classes, so it cannot label the target. Train on the source first.")
        return model.network

    def new_student(self, data: DomainDataModule, student: NewStudent) -> Segmentor:
        architecture = self._architecture(data, load_model(self.init).card.architecture if self.init else None)
        changes = {"decoder": student.decoder, "width": None} if student.decoder else {}
        return build_segmentor(architecture.model_copy(update=changes), student.weights or self.encoder.weights)

    def _architecture(self, data: DomainDataModule, of_init: Architecture | None = None) -> Architecture:
        if of_init and of_init.bands != (bands := data.preprocessing.bands):
            raise UserError(f"{self.init} takes {of_init.bands} bands, but the images have {bands}. Set data.bands.")
        given = (
            of_init.model_copy(update={"classes": len(data.labels)})
            if of_init
            else Architecture(
                encoder=self.encoder.name,
                decoder=self.decoder.name,
                classes=len(data.labels),
                bands=data.preprocessing.bands,
                width=self.decoder.width,
                dropout=self.decoder.dropout,
                drop_path=self.encoder.drop_path,
                patch=self.encoder.patch,
                blocks=self.encoder.blocks,
                detail=self.hrda.detail,
            )
        )
        return self.chosen.kind.architecture(self.chosen.settings, given)


def _student_of(checkpoint: Path) -> Segmentor:
    return load_model(checkpoint).network


def _starting_point(model: TrainedModel, architecture: Architecture, labels: LabelSet, path: Path) -> Segmentor:
    """The model's student, with new classifiers if the classes differ, and any parts that the method adds."""
    log.info("Starting from the %s + %s of %s.", architecture.encoder, architecture.decoder, path)
    has_other_classes = model.card.labels.names != labels.names
    if has_other_classes:
        log.info("Its classes differ from these, so the classifier starts anew.")
    elif architecture == model.card.architecture:
        return model.network
    network, given = build_segmentor(architecture, weights=None), model.network.state_dict()
    tensors = {
        key: given[key] if key in given and given[key].shape == new.shape else new
        for key, new in network.state_dict().items()
    }
    for name, module in network.named_modules():
        if has_other_classes and isinstance(module, Classifier):
            tensors.update(module.state_dict(prefix=f"{name}."))
    network.load_state_dict(tensors)
    return network
