"""One training run, from its config to its metrics."""

import gc
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException

from daformer_pl.core.collectives import gather
from daformer_pl.core.drawing import save_picture
from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Config
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.core.runtime import tune_allocator
from daformer_pl.data.stored import require_room
from daformer_pl.inference.checkpoint import TRAINING_KEY, read_card
from daformer_pl.inference.predictor import Predictor
from daformer_pl.lightning import weights_and_biases
from daformer_pl.lightning.callbacks.checkpointing import AtomicCheckpointIO, Checkpointing, Interrupted
from daformer_pl.lightning.callbacks.forecast import Forecast
from daformer_pl.lightning.callbacks.pictures import Pictures
from daformer_pl.lightning.callbacks.progress import StepProgress
from daformer_pl.lightning.callbacks.scale_matching import ScaleMatching
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.history import HistoryLogger
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.methods.choice import require_own_keys
from daformer_pl.reporting.comparison_page import target_sheet
from daformer_pl.runs.claim import Command, as_started, changes_to, claimed, record_start, require_same_run
from daformer_pl.runs.launcher import is_first_process, require_processes
from daformer_pl.runs.results import print_scores, save_scores
from daformer_pl.runs.run_data import holdout_digest, record_data, require_same_data
from daformer_pl.runs.safeguard import defend, safe_model
from daformer_pl.runs.settings import Settings
from daformer_pl.runs.stages import PlacedStage, stages_left
from daformer_pl.runs.trainer import accelerations, build_trainer, device_type, hardware
from daformer_pl.runs.workload import work_left

log = logging.getLogger(__name__)

QUICK = "That is long for a CPU: for your own data, experiment=folders preset=quick takes a few minutes."


def train(config: Config, command: Command) -> None:
    """Start the run in `config["run_dir"]`, or continue it."""
    folder = RunFolder(Path(config["run_dir"]).expanduser())
    config = as_started(folder, config, command)
    settings = Settings.parse(config)
    require_own_keys(settings.method, command.loss_keys)
    with ExitStack() as stack:
        stack.push(_leave_together)
        if is_first_process() and folder.path.exists():
            stack.enter_context(claimed(folder))
        require_same_run(folder, config)
        if folder.record().get("status") == "finished":
            _require_data_of_finished_run(settings, config, folder)
            log.info("%s is finished already. For a new run, choose another run_dir.", folder.path)
        else:
            _Run(settings, config, command, folder, stack).fit()
    if is_first_process():
        print_scores(folder.metrics())
        if verdict := folder.record().get("verdict"):
            log.info("%s", verdict)
        log.info("The model is %s; pictures are in %s.", folder.checkpoint, folder.pictures)


def _require_data_of_finished_run(settings: Settings, config: Config, folder: RunFolder) -> None:
    """Its scores must not pass for those of other files. It does not need its own any more."""
    if not folder.data_file.exists():
        return
    survey = settings.datamodule().take_survey()
    if survey.problems and not changes_to(folder, config)[1]:
        return
    survey.require_sound()
    require_same_data(folder, survey)


def _leave_together(failure: type[BaseException] | None, *_: object) -> None:
    """A launcher kills rank 0, which may still be closing its logs, as soon as another rank exits with an error."""
    if failure is Interrupted:
        gather(None)


@dataclass
class _Run:
    """One start of a run, through the stages that are left."""

    settings: Settings
    config: Config
    command: Command
    folder: RunFolder
    stack: ExitStack
    wandb: WandbLogger | None = None

    def fit(self) -> None:
        settings, folder = self.settings, self.folder
        is_new_folder = not folder.path.exists()
        if settings.logger.name == "wandb" and not _offline(settings):
            weights_and_biases.require_login()
        require_processes(settings.trainer.device_count, settings.trainer.num_nodes)
        stages = stages_left(settings.stages, folder)
        data = self._data(stages)
        for placed in stages:
            pictures = Pictures(
                folder.pictures, settings.trainer.pictures_every or settings.validate_every(placed.stage.schedule)
            )
            trainer, module = self._trainer(placed, pictures, data, stages), self._module(data, placed)
            if is_first_process():
                if placed is stages[0]:
                    self._begin(data, placed.steps_done, is_new_folder)
                if len(settings.stages) > 1:
                    log.info("Stage %s: %d steps.", placed.stage.name, placed.stage.schedule.steps)
                if self.wandb:
                    trainer.loggers = [*trainer.loggers, self.wandb]
                    trainer.callbacks += [weights_and_biases.WandbMedia(self.wandb, pictures)]  # type: ignore[attr-defined]
            tune_allocator()
            with _endings(module, folder):
                trainer.fit(module, data, ckpt_path=placed.checkpoint if placed.card else None, weights_only=True)
                if placed is stages[-1]:
                    self._finish(trainer, module, data, placed)
            del trainer, module
            gc.collect()  # they refer to each other, and the next stage needs their memory

    def _data(self, stages: list[PlacedStage]) -> DomainDataModule:
        """Its faults, for any of the stages, come before any download."""
        card = stages[0].card or (read_card(stages[0].previous) if stages[0].previous else None)
        data = self.settings.datamodule(card.preprocessing if card else None)
        for placed in stages:
            data.streams(placed.stage.method.needs)
        if card:
            require_same_data(self.folder, data.survey)
        storing = [(each.folder, each.stage.method.needs) for each in stages]
        require_room((path, data.target_images(of).stored_bytes(of.stored)) for path, of in storing if of.stored)
        for student in (each.stage.student for each in stages if not each.card):
            if student:  # whose weights would otherwise be missed days later
                self.settings.new_student(data, student)
        return data

    def _module(self, data: DomainDataModule, placed: PlacedStage) -> DAFormerModule:
        module = self.settings.module(data, placed)
        training = {
            "train_on": self.settings.regime.train_on,
            "holdout": holdout_digest(data.survey),
            "precision": self.settings.trainer.precision,
        }
        module.data_config = self.config["data"] | {TRAINING_KEY: training}
        module.symmetries = data.symmetries
        return module

    def _trainer(
        self, placed: PlacedStage, pictures: Pictures, data: DomainDataModule, stages: list[PlacedStage]
    ) -> pl.Trainer:
        settings, io = self.settings, AtomicCheckpointIO()
        callbacks = [StepProgress(), pictures, Checkpointing(placed.checkpoint, settings.checkpoint.every, io)]
        if placed is stages[0]:
            callbacks.append(Forecast(work_left(settings, stages, data), QUICK))
        searches_scale = settings.data.matches_scale and not data.labels_tell_scale
        if searches_scale and placed.stage.name == settings.first_adapting and not placed.card:
            callbacks.append(ScaleMatching(data))
        return build_trainer(
            settings.trainer,
            plugins=(io,),
            callbacks=[*callbacks, *accelerations(settings.trainer)],
            logger=HistoryLogger(self.folder),
            default_root_dir=self.folder.path,
            max_steps=placed.stage.schedule.steps,
            val_check_interval=settings.validate_every(placed.stage.schedule),
            check_val_every_n_epoch=None,
            num_sanity_val_steps=1,
            limit_val_batches=None if settings.validations(placed.stage) else 0,
            benchmark=device_type(settings.trainer) == "cuda",
        )

    def _begin(self, data: DomainDataModule, step: int, is_new_folder: bool) -> None:
        folder, machine = self.folder, hardware(self.settings.trainer)
        if is_new_folder:  # only now, so that a mistyped command leaves nothing behind
            self.stack.enter_context(claimed(folder))
            require_same_run(folder, self.config)
        record_start(folder, self.config, self.command, data.labels.names, step, machine)
        record_data(folder, data.survey)
        HistoryLogger(folder).rewind(step)
        log.info("Training %s from step %d on %s, with %d-pixel crops.", folder.path, step, machine, data.crop)
        if data.labels_tell_scale and data.preprocessing.scale != data.preprocessing.source_scale:
            log.info("The target's images are scaled by %.2g, now and in prediction.", data.preprocessing.scale)
        if data.preprocessing.value_range:
            log.info("16-bit and float images are scaled from %s.", data.preprocessing.range_text)
        if self.settings.logger.name == "wandb":
            self.wandb = _start_wandb(self.settings, self.config, folder, self.stack)

    def _finish(self, trainer: pl.Trainer, module: DAFormerModule, data: DomainDataModule, placed: PlacedStage) -> None:
        folder, settings, device = self.folder, self.settings, str(trainer.strategy.root_device)
        if start := settings.safeguard and settings.safe_model(folder):
            safe = safe_model(start, module)
            fell_back = trainer.is_global_zero and defend(folder, safe, placed.folder, module, data, device)
            if gather(fell_back)[0]:
                module.network.load_state_dict(safe.network.state_dict())
                module.scores = {}
        if data.validation_names and not module.scores:  # also if stopped between the last step and its validation
            trainer.validate(module, data, verbose=False)
        if trainer.is_global_zero:
            if data.survey.target and not data.sets[2]:
                predictor = Predictor(
                    module.network.to(device).eval(), data.labels, data.preprocessing, trainer.precision
                )
                picture = target_sheet(predictor, data.target_readers())
                save_picture(folder.pictures / f"target_{module.run_step:06}.jpg", picture)
            if module.scores:
                save_scores(self.folder.metrics_file, module, data, module.run_step)
            self.folder.update_record(status="finished")


@contextmanager
def _endings(module: DAFormerModule, folder: RunFolder) -> Iterator[None]:
    """Tell and record how a run ended early."""
    try:
        yield
    except Interrupted:
        log.info("Saved step %d. Run the same command to continue.", module.run_step)
        raise
    except SIGTERMException:  # before the first step; Lightning would exit with 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU is out of memory. Pass trainer.compile=false or trainer.activation_checkpointing=true, or lower "
            "data.batch_size (schedule.accumulate makes up for it), data.crop or data.tile."
        ) from error
    except UserError:
        if is_first_process():
            folder.update_record(status="failed")
        raise


def _offline(settings: Settings) -> bool:
    return settings.logger.offline or os.environ.get("WANDB_MODE") in weights_and_biases.OFFLINE_MODES


def _start_wandb(settings: Settings, config: Config, folder: RunFolder, stack: ExitStack) -> WandbLogger:
    distance = settings.chosen.settings.model_dump().get("feature_distance", {})
    columns = {
        "lambda_fd": distance.get("weight"),
        "rcs_temperature": settings.data.rcs["temperature"]
        if settings.regime.adapt and settings.data.rcs["enabled"]
        else None,
    }
    logger = weights_and_biases.create_logger(
        folder.path,
        folder.record()["id"],
        config | columns,
        _offline(settings),
        name=folder.path.resolve().name,
        project=settings.logger.project,
        entity=settings.logger.entity,
        group=settings.group,
    )
    run = logger.experiment
    stack.push(lambda failure, *_: run.finish(exit_code=int(failure is not None)))
    return logger
