"""Telling how long a run will take, as soon as a few steps have shown the machine's speed."""

import logging
import time

import pytorch_lightning as pl

log = logging.getLogger(__name__)

TIMED_STEPS, PATIENCE = 8, 10  # steps; seconds
LONG = 20 * 60  # seconds


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.{int(seconds < 9.5 * length and unit != 'minutes')}f} {unit}"
    return f"{max(2, round(seconds))} seconds"


class Forecast(pl.Callback):
    """`work` is all that is left of the run, in steps of this stage. `advice` is for a long run on a CPU."""

    def __init__(self, work: float, advice: str) -> None:
        self.work, self.advice = work, advice
        self.seconds: list[float] = []
        self.has_told = False

    def on_train_start(self, *_: object) -> None:
        self.started = time.perf_counter()

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: object) -> None:
        if self.has_told:
            return
        self.seconds.append(time.perf_counter() - self.started)
        self.started += self.seconds[-1]
        is_known = len(self.seconds) >= TIMED_STEPS or sum(self.seconds[1:]) > PATIENCE
        if is_known or trainer.global_step >= trainer.max_steps:
            self.has_told = True
            # The first steps also fill caches and compile.
            left = sorted(self.seconds)[(len(self.seconds) - 1) // 3] * max(self.work - len(self.seconds), 0)
            advice = f" {self.advice}" if left > LONG and pl_module.device.type == "cpu" else ""
            log.info("\nExpected time: about %s more.%s", duration(left), advice)
