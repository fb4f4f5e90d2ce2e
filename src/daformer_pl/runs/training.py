"""One training run, from its config to its metrics."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import SIGTERMException

from daformer_pl.runs.claim import as_started, changes_to, claimed, record_start, require_same_run
from daformer_pl.runs.launcher import is_first_process
from daformer_pl.runs.results import print_scores, save_scores
from daformer_pl.runs.run_data import holdout_digest, record_data, require_same_data
from daformer_pl.runs.settings import Settings
from daformer_pl.runs.trainer import accelerations, build_trainer, device_type, hardware
from daformer_pl.core.errors import UserError
from daformer_pl.inference.checkpoint import TRAINING_KEY, read_card
from daformer_pl.lightning import weights_and_biases
from daformer_pl.lightning.callbacks.checkpointing import AtomicCheckpointIO, Checkpointing, Interrupted
from daformer_pl.lightning.history import HistoryLogger
from daformer_pl.lightning.callbacks.pictures import Pictures
from daformer_pl.lightning.callbacks.progress import StepProgress
from daformer_pl.lightning.ranks import gather
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.core.runtime import tune_allocator

log = logging.getLogger(__name__)


def train(config: dict[str, Any]) -> None:
    """Start the run in `config["run_dir"]`, or continue it."""
    folder = RunFolder(Path(config["run_dir"]).expanduser())
    config = as_started(folder, config)
    settings = Settings.parse(config)
    with ExitStack() as stack:
        stack.push(_leave_together)
        if is_first_process() and folder.path.exists():
            stack.enter_context(claimed(folder))
        require_same_run(folder, config)
        if folder.record().get("status") == "finished":
            _require_data_of_finished_run(settings, config, folder)
            log.info("%s is finished already. For a new run, choose another run_dir.", folder.path)
        else:
            _fit(settings, config, folder, stack)
    if is_first_process():
        print_scores(folder.metrics())
        log.info("The model is %s; pictures are in %s.", folder.checkpoint, folder.pictures)


def _require_data_of_finished_run(settings: Settings, config: dict[str, Any], folder: RunFolder) -> None:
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


def _fit(settings: Settings, config: dict[str, Any], folder: RunFolder, stack: ExitStack) -> None:
    is_new_folder = not folder.path.exists()
    if settings.logger.name == "wandb" and not _offline(settings):
        weights_and_biases.require_login()
    card = read_card(folder.checkpoint) if folder.checkpoint.exists() else None
    history, pictures = HistoryLogger(folder), Pictures(folder.pictures, settings.pictures_every)
    trainer = _trainer(settings, folder, history, pictures)
    data = settings.datamodule(card.preprocessing if card else None)
    data.streams_for(settings.method)  # faults of the data come before any download
    if card:
        require_same_data(folder, data.survey)
    module = settings.module(data, card.architecture if card else None)
    training = {
        "train_on": settings.regime.train_on,
        "holdout": holdout_digest(data.survey),
        "precision": settings.trainer.precision,
    }
    module.data_config = config["data"] | {TRAINING_KEY: training}

    if is_first_process():
        if is_new_folder:  # only now, so that a mistyped command leaves nothing behind
            stack.enter_context(claimed(folder))
            require_same_run(folder, config)
        step, machine = (card and card.step) or 0, hardware(settings.trainer)
        record_start(folder, config, data.labels.names, step, machine)
        record_data(folder, data.survey)
        history.rewind(step)
        log.info("Training %s from step %d on %s, with %d-pixel crops.", folder.path, step, machine, data.crop)
        if data.preprocessing.value_range:
            log.info("16-bit and float images are scaled from %s.", data.preprocessing.range_text)
        if settings.logger.name == "wandb":
            _add_wandb(trainer, settings, config, folder, pictures, stack)

    tune_allocator()
    with _endings(trainer, folder):
        trainer.fit(module, data, ckpt_path=folder.checkpoint if card else None, weights_only=True)
        if data.validation_names and not module.scores:  # stopped between the last step and its validation
            trainer.validate(module, data, verbose=False)
        if trainer.is_global_zero and module.scores:
            save_scores(folder.metrics_file, module, data, trainer.global_step)


def _trainer(settings: Settings, folder: RunFolder, history: HistoryLogger, pictures: Pictures) -> pl.Trainer:
    io = AtomicCheckpointIO()
    callbacks = [StepProgress(), pictures, Checkpointing(folder.checkpoint, settings.checkpoint.every, io)]
    return build_trainer(
        settings.trainer,
        plugins=(io,),
        callbacks=[*callbacks, *accelerations(settings.trainer)],
        logger=history,
        default_root_dir=folder.path,
        max_steps=settings.schedule.steps,
        val_check_interval=settings.validate_every,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=1,
        benchmark=device_type(settings.trainer) == "cuda",
    )


@contextmanager
def _endings(trainer: pl.Trainer, folder: RunFolder) -> Iterator[None]:
    """Tell and record how the run ended."""
    try:
        yield
    except Interrupted:
        log.info("Saved step %d. Run the same command to continue.", trainer.global_step)
        raise
    except SIGTERMException:  # before the first step; Lightning would exit with 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU is out of memory. Pass trainer.activation_checkpointing=true, or lower data.batch_size "
            "(schedule.accumulate makes up for it), data.crop or data.tile."
        ) from error
    except UserError:
        if trainer.is_global_zero:
            folder.update_record(status="failed")
        raise
    if trainer.is_global_zero:
        folder.update_record(status="finished")


def _offline(settings: Settings) -> bool:
    return settings.logger.offline or os.environ.get("WANDB_MODE") in weights_and_biases.OFFLINE_MODES


def _add_wandb(
    trainer: pl.Trainer,
    settings: Settings,
    config: dict[str, Any],
    folder: RunFolder,
    pictures: Pictures,
    stack: ExitStack,
) -> None:
    columns = {
        "lambda_fd": settings.loss.feature_distance.weight if settings.regime.adapt else None,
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
    trainer.loggers = [*trainer.loggers, logger]
    trainer.callbacks += [weights_and_biases.WandbMedia(logger, pictures)]  # type: ignore[attr-defined]
