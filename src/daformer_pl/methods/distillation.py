"""A student learns from a trained, frozen teacher on the target, and from the labels if there are any."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from daformer_pl.core.batch import Prediction
from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Options, Weight
from daformer_pl.core.preprocessing import scaling_steps
from daformer_pl.core.tensors import resize
from daformer_pl.methods.base import Setup, StudentPass, register_method
from daformer_pl.methods.supervised import Supervised
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.models.sliding import slid
from daformer_pl.models.tiling import averaged
from daformer_pl.uda.augment import Augmentation
from daformer_pl.uda.strips import Probabilities
from daformer_pl.uda.terms import Losses, Supervision, View
from daformer_pl.uda.views import Inputs, source_view, target_view


class Teaching(Options):
    """
    flip, scales: the teacher averages over these views.
    soft_weight, temperature: of the loss on the teacher's probabilities, beside that on its classes.
    augmentation: of the target crops that the student sees. The teacher sees them as they are.
    """

    flip: bool = False
    scales: Annotated[tuple[Annotated[float, Field(gt=0, le=4)], ...], Field(min_length=1)] = (1.0,)
    soft_weight: Weight = 1.0
    temperature: PositiveFloat = 1.0
    augmentation: Augmentation = Augmentation(each=0.5, brightness=0.05, gain=0.15, saturation=0.15, hue=0.02, blur=0.0)


@dataclass(frozen=True)
class Lesson:
    """
    enlargement: by which a crop of the student's comes to the scale that the teacher knows.
    tile: the largest side that the teacher is shown at once.
    with_labels: the labelled crops have labels.
    """

    teacher: Segmentor
    enlargement: float = 1.0
    tile: int | None = None
    with_labels: bool = True


@register_method("distillation")
class Distillation(Supervised):
    """Set `lesson` before training. The teacher is not saved with the student, which knows it by a checksum."""

    class Settings(Supervised.Settings):
        teaching: Teaching = Teaching()

    settings: Settings
    uses_target = True
    teacher_checksum: Tensor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.lesson: Lesson | None = None
        self.register_buffer("teacher_checksum", torch.tensor(-1))

    def begin(self, source_shares: Sequence[float] | None, dtype: torch.dtype) -> None:
        if self.lesson is None:
            raise UserError("Distillation needs a trained model to learn from. Pass teacher=MODEL.")
        teacher, checksum = self.lesson.teacher, 0
        for tensor in teacher.state_dict().values():
            checksum = zlib.crc32(tensor.cpu().numpy().tobytes(), checksum)
        if int(self.teacher_checksum) not in (-1, checksum):
            raise UserError("The teacher has changed since this run began. Restore it, or choose another run_dir.")
        self.teacher_checksum.fill_(checksum)
        teacher.requires_grad_(False).eval().to(self.teacher_checksum.device)

    @torch.no_grad()
    def prepare(self, inputs: Inputs) -> Inputs:
        assert self.lesson
        images, (tile, how) = target_view(inputs).images, (self.lesson.tile, self.settings.teaching)
        for size in scaling_steps((images.shape[2], images.shape[3]), self.lesson.enlargement):
            images = resize(images, size)
        teacher = averaged(self.lesson.teacher, how.flip, how.scales)
        self.taught = slid(teacher, images, (tile, tile)) if tile and max(images.shape[2:]) > tile else teacher(images)
        return inputs

    def passes(self) -> list[StudentPass]:
        """One, so that BatchNorm sees both domains at once, as its running statistics will."""
        return [StudentPass("taught", self._view, [Supervision("taught", dice=self.settings.dice.weight), self._soft])]

    def _view(self, inputs: Inputs) -> View:
        assert self.lesson
        images, _, weights = target_view(inputs)
        assert weights is not None
        labels = torch.cat([strip.max(1).indices for _, strip in Probabilities(self.taught, images.shape[-2:])], dim=1)
        images = self.settings.teaching.augmentation(images)
        if not self.lesson.with_labels:
            return View(images, labels, weights)
        source = source_view(inputs, self.settings.source_augmentation)
        weights = torch.cat([weights, torch.ones_like(weights)])
        return View(torch.cat([images, source.images]), torch.cat([labels, source.labels]), weights)

    def _soft(self, prediction: Prediction, view: View) -> Losses:
        """Hinton's loss, on the target crops, which come first."""
        assert view.weights is not None
        how, logits = self.settings.teaching, prediction.heads[0].logits[: len(self.taught)]
        own, taught = (
            (each / how.temperature).log_softmax(1) for each in (logits, resize(self.taught, logits.shape[-2:]))
        )
        weights = resize(view.weights[: len(logits), None], logits.shape[-2:])
        divergence = (F.kl_div(own, taught, reduction="none", log_target=True).sum(1, keepdim=True) * weights).mean()
        return {"soft": how.soft_weight * how.temperature**2 * divergence}
