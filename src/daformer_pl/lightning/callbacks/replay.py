"""When a training run records and replays its networks' passes, and when it gives that up. Nothing here calls CUDA."""

import gc
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.lightning.callbacks.recording import Recorder, Recording
from daformer_pl.models.encoders import Encoder
from daformer_pl.models.segmentor import Segmentor

log = logging.getLogger(__name__)

SPARE_BYTES = 1 << 30  # for the parts of a step that are not replayed


class Replaying(pl.Callback):
    """Replays every encoder and decoder during training steps. Validation, whose sizes vary, stays eager.

    Each pass is recorded when it first occurs, and checked against an eager one. On any trouble the run goes on
    eagerly, after calling `on_failure`.
    """

    def __init__(self, on_failure: Callable[[], None] = lambda: None) -> None:
        self.on_failure = on_failure
        self.modules: list[nn.Module] = []
        self.recordings: dict[Hashable, list[Recording]] = defaultdict(list)
        self.held_bytes = self.adam_bytes = 0

    def recorder_for(self, device: torch.device) -> Recorder | None:
        """None where the device cannot replay."""
        raise NotImplementedError

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if (recorder := self.recorder_for(pl_module.device)) is None:
            return
        self.recorder = recorder
        modules: list[nn.Module] = [each for each in pl_module.modules() if isinstance(each, Encoder)]
        modules += [each.decoder for each in pl_module.modules() if isinstance(each, Segmentor)]
        self.modules = [each for each in modules if _is_worth_recording(each)]
        self.adam_bytes = 2 * sum(each.nbytes for each in pl_module.parameters() if each.requires_grad)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: object) -> None:
        self.needed_bytes = SPARE_BYTES + (0 if trainer.global_step else self.adam_bytes)  # the first step makes them
        for alike in self.recordings.values():
            for recording in alike:
                recording.awaits_backward = False  # also one whose result no loss used
        self._attach()

    def on_train_batch_end(self, *_: object) -> None:
        self._detach()

    def on_validation_start(self, *_: object) -> None:
        # Recordings keep the memory that eager steps would leave to a validation.
        if self.recordings and self.recorder.memory()[0] < self.held_bytes:
            self._forget()

    def on_train_end(self, *_: object) -> None:
        self._detach()
        self.modules = []
        self._forget()

    def on_exception(self, *_: object) -> None:
        self.on_train_end()

    def _attach(self) -> None:
        for module in self.modules:
            module.forward = partial(self._forward, module)

    def _detach(self) -> None:
        for module in self.modules:
            vars(module).pop("forward", None)

    def _forget(self) -> None:
        self.recordings.clear()
        self.held_bytes = 0

    def _forward(self, module: nn.Module, argument: Tensor | list[Tensor]) -> list[Tensor]:
        inputs = [argument] if isinstance(argument, Tensor) else argument
        mode = module, module.training, torch.is_grad_enabled(), torch.is_autocast_enabled(inputs[0].device.type)
        alike = self.recordings[*mode, *((each.shape, each.dtype, each.requires_grad) for each in inputs)]
        # HRDA runs a network twice before the backward pass, so one kind of input can need several.
        if all(each.awaits_backward for each in alike) and (trouble := self._record(module, inputs, alike)):
            log.warning("Training without CUDA graphs, which is slower: %s.", trouble.rstrip("."))
            alike.clear()
            self.on_train_end()
            self.on_failure()
            gc.collect()  # the failed recording's memory
            return module.forward(argument)
        return next(each for each in alike if not each.awaits_backward)(inputs)

    def _record(self, module: nn.Module, inputs: list[Tensor], alike: list[Recording]) -> str | None:
        """Adds a recording to `alike`, or says why it cannot."""
        self._detach()
        _, held_before = self.recorder.memory()
        try:
            alike.append(Recording(module, inputs, self.recorder))
        except torch.OutOfMemoryError:
            return "they need more memory than the GPU has"
        except UserError:
            raise
        except Exception as error:  # a fault of the network's own comes again in the eager pass
            return first_line(error)
        free, held = self.recorder.memory()
        if free < self.needed_bytes:
            return f"they would leave only {free / 1e9:.1f} GB of the GPU's memory"
        self.held_bytes += held - held_before
        self._attach()
        return None


def _is_worth_recording(module: nn.Module) -> bool:
    """Not the `nn.Identity` behind a user's own network, whose graph would be empty, nor what talks to other ranks."""
    return bool([*module.parameters()]) and not any(isinstance(each, nn.SyncBatchNorm) for each in module.modules())
