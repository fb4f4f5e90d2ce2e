"""How much of a run is left, counted in passes of crops through the network, to within a few tens of percent."""

from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.methods.base import Stage
from daformer_pl.runs.settings import Settings
from daformer_pl.runs.stages import PlacedStage

SCORING = 0.55  # a scored pixel against a trained one: no backward pass, but larger windows that overlap
JUDGING = 100  # supervised steps, for matching the scale and for the final comparison together


def _cost(stage: Stage) -> float:
    """Of a step, against a supervised one."""
    if not stage.method.needs.target:
        return 1.0
    return 1.3 if getattr(stage.method.settings, "joined", False) else 2.4


def work_left(settings: Settings, stages: list[PlacedStage], data: DomainDataModule) -> float:
    """In steps of the first of these stages."""
    how, ranks = data.preprocessing, settings.trainer.device_count * settings.trainer.num_nodes
    sizes = (
        how.input_size((record.height, record.width)) for each in data.survey.validation for record in each.records
    )
    step_pixels = ranks * settings.schedule.accumulate * data.batch_size * data.crop**2
    scoring = SCORING * sum(height * width for height, width in sizes) / step_pixels
    work = JUDGING * float(bool(settings.safeguard and settings.first_adapting))
    for placed in stages:
        steps = placed.stage.schedule.steps
        left = steps - (placed.steps_done - placed.steps_before)
        work += left * _cost(placed.stage) + scoring * settings.validations(placed.stage) * left / steps
    return work / _cost(stages[0].stage)
