"""Losses, rate, throughput and scores, sent to the Trainer's loggers at the number of steps done."""

import time
from statistics import fmean

import pytorch_lightning as pl
import torch
from torch import Tensor

from daformer_pl.core.collectives import gather
from daformer_pl.lightning.base import ours


class Monitor(pl.Callback):
    """Training values are means over the ranks and over the steps since the last log."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._restart()

    def _restart(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.steps = self.crops = 0
        self.started = self.step_ended = time.perf_counter()
        self.loading = 0.0

    def on_train_batch_start(self, *_: object) -> None:
        self.loading += time.perf_counter() - self.step_ended

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: object) -> None:
        module = ours(pl_module)
        values = {f"loss/{name}": loss for name, loss in module.latest.losses.items()}
        if (pseudo := module.latest.inputs.pseudo) is not None:
            values["train/q"] = pseudo.confident_share
        for name, value in values.items():
            self.sums[name] = self.sums.get(name, 0) + value
        self.steps, self.step_ended = self.steps + 1, time.perf_counter()
        self.crops += trainer.world_size * module.latest.crops
        if self.steps == 1 and not trainer.progress_bar_metrics:
            self._show({name: float(value) for name, value in values.items()}, trainer)
        if not module.is_due(trainer.log_every_n_steps):  # type: ignore[attr-defined]
            return
        module.guard.check()
        ranks = gather({name: float(total) / self.steps for name, total in self.sums.items()})
        means = {name: fmean(rank.get(name, 0.0) for rank in ranks) for name in self.sums}
        seconds = time.perf_counter() - self.started
        self._show(means, trainer)
        speed = {"train/seconds_per_step": seconds / self.steps, "train/crops_per_second": self.crops / seconds}
        speed["train/loading_share"] = self.loading / seconds  # the time between steps, saving included
        if module.device.type == "cuda":
            speed["train/peak_gpu_gb"] = torch.cuda.memory_reserved(module.device) / 1e9
        module.log_values({**means, **speed, "train/rate": module.schedule.rate_at(trainer.global_step - 1)})
        self._restart()

    def _show(self, values: dict[str, float], trainer: pl.Trainer) -> None:
        # `log(prog_bar=True)` would make the host wait for the device at every step.
        trainer.progress_bar_metrics.update({name.partition("/")[2]: value for name, value in values.items()})

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.paused = time.perf_counter()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = ours(pl_module)
        if trainer.sanity_checking:
            return
        if hasattr(self, "started"):
            pause = time.perf_counter() - self.paused
            self.started, self.step_ended = self.started + pause, self.step_ended + pause
        for index, (name, scores) in enumerate(module.scores.items()):
            prefix = f"val {name}" if index else "val"
            classes = {f"{prefix}/iou/{label}": iou for label, iou in scores["iou"].items()}
            module.log_values({f"{prefix}/miou": scores["miou"], **classes})
            trainer.progress_bar_metrics.update({} if index else {"mIoU": scores["miou"] or 0.0})
