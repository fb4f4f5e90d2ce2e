"""A student learns from a trained, frozen teacher on the target, and from the labels if there are any."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from daformer_pl.core.batch import PROBABILITIES, TRUSTED, Needs, Prediction, Stored
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Options, Weight
from daformer_pl.core.preprocessing import scaling_steps
from daformer_pl.core.tensors import resize, state_checksum
from daformer_pl.data.target_images import WholeImage
from daformer_pl.methods.base import MethodModule, Setup, Stage, StudentPass, register_method
from daformer_pl.methods.labelling import Labelling
from daformer_pl.methods.supervised import Supervised
from daformer_pl.models.segmentor import MIN_SIDE, Segmentor
from daformer_pl.models.tiling import averaged
from daformer_pl.uda.augment import Augmentation
from daformer_pl.uda.mixing import box_mask, from_neighbour
from daformer_pl.uda.strips import enlarged, strips
from daformer_pl.uda.terms import Losses, Supervision, View
from daformer_pl.uda.views import Inputs, source_view

STRIDE = 2  # the pixels a side of one cell of the teacher's probabilities


class Teaching(Options):
    """
    flip, scales: the teacher averages over these views.
    labelled_share: the teacher labels at most this share of as many pixels as the run's target crops have.
    soft_weight, temperature: of the loss on the teacher's probabilities, beside that on its classes.
    augmentation: of the target crops that the student sees. The teacher sees the images as they are.
    """

    flip: bool = False
    scales: Annotated[tuple[Annotated[float, Field(gt=0, le=4)], ...], Field(min_length=1)] = (1.0,)
    labelled_share: PositiveFloat = 0.125
    soft_weight: Weight = 1.0
    temperature: PositiveFloat = 1.0
    augmentation: Augmentation = Augmentation(each=0.5, brightness=0.05, gain=0.15, saturation=0.15, hue=0.02, blur=0.0)


@dataclass(frozen=True)
class Lesson:
    """
    enlargement: by which an image of the student's comes to the scale that the teacher knows.
    tile: the largest side that the teacher is shown at once.
    with_labels: the labelled crops have labels.
    """

    teacher: Segmentor
    enlargement: float
    tile: int
    with_labels: bool


@register_method("distillation")
class Distillation(Supervised):
    """Set `lesson` before training. The teacher is not saved with the student, which knows it by a checksum."""

    class Settings(Supervised.Settings):
        teaching: Teaching = Teaching()
        batches: PositiveInt | None = None  # of the whole run, which `stages` fills in

    settings: Settings
    uses_target = True
    teacher_checksum: Tensor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.lesson: Lesson | None = None
        self.register_buffer("teacher_checksum", torch.tensor(-1))

    @classmethod
    def needs(cls, settings: MethodModule.Settings) -> Needs:
        assert isinstance(settings, Distillation.Settings)
        most = settings.batches and settings.batches * settings.teaching.labelled_share
        return replace(super().needs(settings), stored=Stored((STRIDE, STRIDE), most_batches=most))

    @classmethod
    def stages(cls, settings: MethodModule.Settings, schedule: Schedule) -> list[Stage]:
        return super().stages(settings.model_copy(update={"batches": schedule.steps * schedule.accumulate}), schedule)

    def _same_lesson(self) -> Lesson:
        if self.lesson is None:
            raise UserError("Distillation needs a trained model to learn from. Pass teacher=MODEL.")
        checksum = state_checksum(self.lesson.teacher)
        if int(self.teacher_checksum) not in (-1, checksum):
            raise UserError("The teacher has changed since this run began. Restore it, or choose another run_dir.")
        self.teacher_checksum.fill_(checksum)
        return self.lesson

    def label(self, target: Labelling) -> None:
        """Once, and in the teacher's own windows, which give it more context than the student's crops."""
        lesson, how = self._same_lesson(), self.settings.teaching
        tile = max(MIN_SIDE, round(lesson.tile / lesson.enlargement))
        windows = target.preprocessing.model_copy(update={"tile": tile, "overlap": tile // 8})
        target = replace(target, predecessor=lambda: lesson.teacher, preprocessing=windows)

        def logits(images: Tensor) -> Tensor:
            for size in scaling_steps((images.shape[2], images.shape[3]), lesson.enlargement):
                images = resize(images, tuple(max(MIN_SIDE, side) for side in size))
            with target.autocast():
                return averaged(target.network, how.flip, how.scales)(images)

        def probabilities(image: WholeImage) -> Tensor:
            strips = target.strips(image, logits, STRIDE)
            return torch.cat([(strip / how.temperature).softmax(0).permute(1, 2, 0).half() for _, strip, _ in strips])

        target.write(range(len(target.images)), probabilities)
        lesson.teacher.cpu()

    def begin(self, source_shares: Sequence[float] | None, dtype: torch.dtype) -> None:
        self._same_lesson()

    def passes(self) -> list[StudentPass]:
        """One, so that BatchNorm sees both domains at once, as its running statistics will."""
        return [StudentPass("taught", self._view, [Supervision("taught", dice=self.settings.dice.weight), self._soft])]

    def _view(self, inputs: Inputs) -> View:
        """Each crop has a box of its neighbour, or the student would learn a few images' surroundings by heart."""
        assert self.lesson and inputs.target is not None
        target, taught = inputs.target, inputs.target.maps[PROBABILITIES]
        size = target.images.shape[-2:]
        best = [enlarged(taught, size, rows).max(1) for rows in strips(taught, size)]
        certainty, labels = (torch.cat(parts, dim=1) for parts in zip(*best, strict=True))
        labels = labels.where((target.regions == TRUSTED) & (certainty > 0), IGNORE)
        views = [View(self.settings.teaching.augmentation(target.images), labels)]
        if self.lesson.with_labels:
            views.append(source_view(inputs, self.settings.source_augmentation))
        box = box_mask(labels)
        self.taught = from_neighbour(box[:, None, STRIDE - 1 :: STRIDE, STRIDE - 1 :: STRIDE], taught)
        return View(
            torch.cat([from_neighbour(box[:, None], view.images) for view in views]),
            torch.cat([from_neighbour(box, view.labels) for view in views]),
        )

    def _soft(self, prediction: Prediction, view: View) -> Losses:
        """Hinton's loss, on the target crops, which come first. Pixels that are not trusted have no probabilities."""
        how, logits = self.settings.teaching, prediction.heads[0].logits[: len(self.taught)]
        own, taught = (logits / how.temperature).log_softmax(1), resize(self.taught, logits.shape[-2:])
        divergence = F.kl_div(own, taught, reduction="none").sum(1).mean()
        return {"soft": how.soft_weight * how.temperature**2 * divergence}
