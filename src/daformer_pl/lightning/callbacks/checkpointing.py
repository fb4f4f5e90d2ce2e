"""Saving a run at intervals, at its end, and when it is told to stop."""

import signal
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from daformer_pl.core.collectives import gather
from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.files import atomic_write
from daformer_pl.core.signals import STOP_SIGNALS
from daformer_pl.lightning.base import ours


class Interrupted(SystemExit):
    """The run was saved after a signal. Exits as shells report death by that signal."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Keeps a failure for `Checkpointing` to raise on all ranks; raised here, it would leave the others waiting."""

    failure: str | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: object = None) -> None:
        try:
            with atomic_write(Path(path)) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch turns some failed writes into the latter
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            self.failure = (
                f"Cannot save {path} ({first_line(cause)}). Is the disk full? The previous checkpoint is intact: "
                "make room and run the same command again."
            )


class Checkpointing(pl.callbacks.Checkpoint):
    """Lightning calls a `Checkpoint` after all other callbacks. It needs `io` among the Trainer's plugins."""

    def __init__(self, path: Path, every: int, io: AtomicCheckpointIO) -> None:
        self.path, self.every, self.io = path, every, io
        self.received = 0

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        self.received = number

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: object) -> None:
        # Lightning does not make up for a validation after a resume, so saving waits for it.
        validates = any(trainer.num_val_batches) and trainer.global_step % (trainer.val_check_batch or 1) == 0
        if not validates or trainer.global_step >= ours(pl_module).schedule.steps:
            self._save_or_stop(trainer, pl_module)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not trainer.should_stop:
            self._save_or_stop(trainer, pl_module)

    def _save_or_stop(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        received = max(gather(self.received))
        if received or ours(pl_module).is_due(self.every):
            trainer.save_checkpoint(self.path, weights_only=False)
            if failure := next(filter(None, gather(self.io.failure)), None):
                raise UserError(failure)
        if received:
            raise Interrupted(received)
