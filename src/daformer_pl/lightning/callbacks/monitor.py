"""Losses, rate, throughput and scores, sent to the Trainer's loggers at the number of steps done."""

import time
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import pytorch_lightning as pl
import torch

from daformer_pl.lightning.ranks import gather


def is_due(trainer: pl.Trainer, module: Any, every: int) -> bool:
    return trainer.global_step % every == 0 or trainer.global_step >= module.schedule.steps


def log_values(trainer: pl.Trainer, values: Mapping[str, float | None]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics({key: value for key, value in values.items() if value is not None}, trainer.global_step)


class Monitor(pl.Callback):
    """Training values are means over the ranks and over the steps since the last log."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self._restart()

    def _restart(self) -> None:
        self.sums: dict[str, Any] = defaultdict(float)
        self.steps = self.crops = 0
        self.started = time.perf_counter()

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        values = {f"loss/{name}": loss for name, loss in outputs["losses"].items()}
        if (pseudo := outputs["inputs"].pseudo) is not None:
            values["train/q"] = pseudo.confident_share
        for name, value in values.items():
            self.sums[name] += value
        self.steps += 1
        self.crops += trainer.world_size * sum(len(crops.images) for each in batch for crops in each if crops)
        if self.steps == 1 and not trainer.progress_bar_metrics:
            self._show({name: float(value) for name, value in values.items()}, trainer)
        if not is_due(trainer, pl_module, trainer.log_every_n_steps):  # type: ignore[attr-defined]
            return
        pl_module.guard.check()
        ranks = gather({name: float(total) / self.steps for name, total in self.sums.items()})
        means = {name: fmean(rank[name] for rank in ranks) for name in self.sums}
        seconds = time.perf_counter() - self.started
        self._show(means, trainer)
        speed = {"train/seconds_per_step": seconds / self.steps, "train/crops_per_second": self.crops / seconds}
        if pl_module.device.type == "cuda":
            speed["train/peak_gpu_gb"] = torch.cuda.memory_reserved(pl_module.device) / 1e9
        log_values(trainer, {**means, **speed, "train/rate": pl_module.schedule.rate_at(trainer.global_step - 1)})
        self._restart()

    def _show(self, values: dict[str, float], trainer: pl.Trainer) -> None:
        # `log(prog_bar=True)` would make the host wait for the device at every step.
        trainer.progress_bar_metrics.update({name.partition("/")[2]: value for name, value in values.items()})

    def on_validation_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.paused = time.perf_counter()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        if hasattr(self, "started"):
            self.started += time.perf_counter() - self.paused
        for index, (name, scores) in enumerate(pl_module.scores.items()):
            prefix = f"val {name}" if index else "val"
            classes = {f"{prefix}/iou/{label}": iou for label, iou in scores["iou"].items()}
            log_values(trainer, {f"{prefix}/miou": scores["miou"], **classes})
            trainer.progress_bar_metrics.update({} if index else {"mIoU": scores["miou"] or 0.0})
