"""What `teacher=MODEL` changes in a run."""

import math
from statistics import median

from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Config
from daformer_pl.core.preprocessing import fitted_size
from daformer_pl.inference.checkpoint import TrainedModel
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.methods.base import ConfiguredMethod
from daformer_pl.methods.distillation import Distillation, Lesson, Teaching

LEAST_WHOLE_SIDE = 1024  # a teacher without a tile gets one all the same, for an image far larger than the others


def taught(method: ConfiguredMethod, teaching: Teaching) -> ConfiguredMethod:
    """Distillation, or the plugin's subclass that was chosen, with those of the method's settings that it has."""
    kind = method.kind if issubclass(method.kind, Distillation) else Distillation
    shared: Config = method.settings.model_dump(include=set(kind.Settings.model_fields))
    return kind.configured(**shared | {"teaching": teaching})


def lesson(teacher: TrainedModel, data: DomainDataModule) -> Lesson:
    """The teacher sees a typical target image at the size at which it would predict it."""
    how = teacher.card.preprocessing
    if how.bands != (bands := data.preprocessing.bands):
        raise UserError(f"The teacher takes {how.bands} bands, but the images have {bands}. Set data.bands.")
    areas = [
        math.prod(fitted_size(size, how.resize)) / math.prod(fitted_size(size, inventory.image_set.box))
        for inventory in data.survey.target
        for size in ((record.height, record.width) for record in inventory.records)
    ]
    enlargement = math.sqrt(median(areas)) * how.scale / data.preprocessing.scale
    tile = how.tile or max([LEAST_WHOLE_SIDE, *(how.resize or ())])
    return Lesson(teacher.network, enlargement, tile, with_labels=bool(data.survey.source))
