"""What the callbacks may know of the module."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
from torch import Tensor

from daformer_pl.core.batch import Needs
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.optim import Schedule
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.core.scores import Scores
from daformer_pl.lightning.guard import FiniteGuard
from daformer_pl.methods.base import ConfiguredMethod, MethodModule
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.uda.terms import Losses, View
from daformer_pl.uda.views import Inputs


class StepRecord(NamedTuple):
    """`inputs` and `views` are those of the step's last batch; `crops` counts all that this rank was given."""

    losses: Losses
    inputs: Inputs
    views: dict[str, View]
    crops: int


class TrainingModule(pl.LightningModule):
    network: Segmentor
    method: MethodModule
    labels: LabelSet
    preprocessing: Preprocessing
    adopts_preprocessing: bool  # the data module's, since it was given none
    schedule: Schedule
    chosen: ConfiguredMethod
    guard: FiniteGuard
    latest: StepRecord
    source_shares: list[float] | None = None  # of each class's labelled pixels
    set_names: list[str] | None = None  # the scored sets, the main one first
    steps_before = 0  # those of a run's earlier stages
    confusions: dict[str, Tensor]
    image_counts: dict[str, np.ndarray]  # the `margins` of each image
    scores: dict[str, Scores]

    @property
    def needs(self) -> Needs:
        batches, folder = self.schedule.accumulate, self.method.setup.folder
        return replace(self.chosen.needs, batches=batches, first_step=self.steps_before, folder=folder)

    @property
    def run_step(self) -> int:
        """The steps done in the whole run."""
        return self.steps_before + self.global_step

    def place_of(self, batch_index: int) -> int:
        """A validation batch's number among those of all ranks."""
        return batch_index * self.trainer.world_size + self.global_rank

    def is_due(self, every: int) -> bool:
        return self.global_step % every == 0 or self.global_step >= self.schedule.steps

    def log_values(self, values: dict[str, float | None]) -> None:
        for logger in self.loggers:
            logger.log_metrics({key: value for key, value in values.items() if value is not None}, self.run_step)


def ours(module: pl.LightningModule) -> TrainingModule:
    assert isinstance(module, TrainingModule)
    return module
