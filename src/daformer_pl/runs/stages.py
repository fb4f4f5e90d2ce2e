"""A run is a list of stages, most often one. Each resumes exactly, and is skipped when it is finished."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from daformer_pl.core.errors import UserError
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.inference.checkpoint import Card, read_card
from daformer_pl.methods.base import Stage


@dataclass(frozen=True)
class PlacedStage:
    """The last stage's checkpoint is the run's. `previous` is that of the stage before."""

    stage: Stage
    steps_before: int
    folder: Path
    checkpoint: Path
    previous: Path | None

    @cached_property
    def card(self) -> Card | None:
        """As this start of the run found it."""
        return read_card(self.checkpoint) if self.checkpoint.exists() else None

    @property
    def steps_done(self) -> int:
        """Of the whole run."""
        return self.card.step or 0 if self.card else self.steps_before

    @property
    def is_finished(self) -> bool:
        return self.steps_done >= self.steps_before + self.stage.schedule.steps


def stages_left(stages: list[Stage], folder: RunFolder) -> list[PlacedStage]:
    """The last stage is always among them, since it writes the run's scores."""
    names = [stage.name for stage in stages]
    if not names or len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]+", name) for name in names):
        raise UserError(f"A method's stages need distinct names of letters, digits, _ and -, but have {names}.")
    checkpoints = [*(folder.stage(name) / folder.checkpoint.name for name in names[:-1]), folder.checkpoint]
    starts = accumulate((stage.schedule.steps for stage in stages), initial=0)
    placed = [
        PlacedStage(stage, start, folder.stage(stage.name), checkpoint, previous)
        for stage, start, checkpoint, previous in zip(stages, starts, checkpoints, [None, *checkpoints], strict=False)
    ]
    latest = max((index for index, each in enumerate(placed) if each.checkpoint.exists()), default=0)
    return placed[latest + (placed[latest].is_finished and latest + 1 < len(placed)) :]
