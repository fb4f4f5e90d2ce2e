"""ProDA (Zhang et al., CVPR 2021): an adversarial warm-up, labels denoised by prototypes, and distillation."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call

from daformer_pl.core.batch import PADDING, PROBABILITIES, TRUSTED, Needs, Prediction, Stored
from daformer_pl.core.collectives import sum_over_ranks
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Config, Options, Share, Weight
from daformer_pl.core.tensors import cells, resize
from daformer_pl.data.target_images import WholeImage
from daformer_pl.methods.base import (
    ConfiguredMethod,
    MethodModule,
    NewStudent,
    Setup,
    Stage,
    StudentPass,
    divided,
    register_method,
)
from daformer_pl.methods.labelling import Labelling
from daformer_pl.methods.source import SourceStage
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.uda.prototypes import class_sums, nearness, summed_means
from daformer_pl.uda.rand_augment import strong_view
from daformer_pl.uda.teacher import Frozen, NoisyTeacher
from daformer_pl.uda.terms import Losses, View, distance_from_uniform, mean_where
from daformer_pl.uda.views import Inputs, target_view

FINEST_EMBEDDING = 4  # pixels a side of a cell; finer ones would take too much memory
REVERSE_PENALTY = 9.210340371976184  # -log(1e-4), which stands for -log(0)


class WarmUpSettings(Options):
    length: Weight = 0.5
    adversarial: Weight = 0.01
    critic_rate: PositiveFloat = 1e-4


class DenoisingSettings(Options):
    length: PositiveFloat = 0.3
    rate: PositiveFloat = 0.5
    schedule: Config = Field(default_factory=dict)
    stored_stride: PositiveInt = 2
    momentum: Share = 0.99
    prototype_momentum: Share = 0.999
    cross_entropy: Weight = 0.1
    reverse: Weight = 1.0
    uniform: Weight = 0.1
    structure: Weight = 10.0


class DistillingSettings(Options):
    stages: NonNegativeInt = 2
    length: PositiveFloat = 0.1
    rate: PositiveFloat = 0.5
    schedule: Config = Field(default_factory=dict)
    threshold: Share = 0.95
    weight: Weight = 1.0
    student: NewStudent = NewStudent()


class _ProDAStage(SourceStage):
    class Settings(SourceStage.Settings):
        """docs/baselines.md explains them."""

        warm_up: WarmUpSettings = WarmUpSettings()
        denoising: DenoisingSettings = DenoisingSettings()
        distilling: DistillingSettings = DistillingSettings()
        stride: PositiveInt = 2
        flip: bool = False

    settings: Settings
    uses_target = True

    def _logits(self, prediction: Prediction, size: tuple[int, ...]) -> Tensor:
        return self.setup.network.resize(prediction.heads[0].logits, size)


def critic(classes: int) -> nn.Sequential:
    """Tells, for each patch of a prediction, the target's (1) from the source's (0)."""
    layers: list[nn.Module] = []
    for channels, width in ((classes, 64), (64, 128), (128, 256), (256, 512)):
        layers += [nn.Conv2d(channels, width, 3, 2, 1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1], nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(512, 1, 1))


class WarmUp(_ProDAStage):
    """The student learns the source, and to make its predictions of the target pass for the source's."""

    def __init__(self, settings: _ProDAStage.Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.critic = critic(len(setup.labels))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        self.adam = torch.optim.Adam(self.critic.parameters(), self.settings.warm_up.critic_rate, betas=(0.9, 0.99))
        return [self.adam]

    def begin_step(self, step: int) -> None:
        schedule = self.setup.schedule
        self.adam.param_groups[0]["lr"] = self.settings.warm_up.critic_rate * schedule.rate_at(step) / schedule.rate

    def prepare(self, inputs: Inputs) -> Inputs:
        self.inputs = inputs
        return inputs

    def passes(self) -> list[StudentPass]:
        (source,) = super().passes()
        return [
            source._replace(terms=[*source.terms, self._source_critique]),
            StudentPass("target", target_view, [self._target_critique]),
        ]

    def _shown(self, prediction: Prediction, regions: Tensor) -> Tensor:
        return self._logits(prediction, regions.shape[-2:]).softmax(1) * (regions != PADDING)[:, None]

    def _source_critique(self, prediction: Prediction, view: View) -> Losses:
        shown = self._shown(prediction, self.inputs.source.regions).detach()
        return {"critic": self.critic(shown).float().square().mean()}

    def _target_critique(self, prediction: Prediction, view: View) -> Losses:
        assert self.inputs.target is not None
        shown = self._shown(prediction, self.inputs.target.regions)
        fixed = {name: each.detach() for name, each in self.critic.named_parameters()}
        verdict = functional_call(self.critic, fixed, (shown,)).float()
        return {
            "adversarial": self.settings.warm_up.adversarial * verdict.square().mean(),
            "critic": (self.critic(shown.detach()).float() - 1).square().mean(),
        }


def _seen_by(teacher: Frozen, images: Tensor) -> Prediction:
    assert isinstance(teacher.network, Segmentor)
    return teacher.network.embedding_pass(images)


def _entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")


def _divergence(logits: Tensor, expected: Tensor, counted: Tensor) -> Tensor:
    """KL(expected ‖ softmax), averaged over the classes as well as the cells."""
    return mean_where(F.kl_div(logits.log_softmax(1), expected, reduction="none").mean(1), counted)


@register_method("proda")
class ProDA(_ProDAStage):
    """The denoising stage. The run's stages are the warm-up, this one, and the distillations."""

    prototypes: Tensor

    def __init__(self, settings: _ProDAStage.Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.teacher = NoisyTeacher(setup.network, settings.denoising.momentum, setup.schedule.batch_norm != "frozen")
        self.register_buffer("prototypes", torch.zeros(len(setup.labels), setup.network.embedding_channels))
        self.embedding_stride = max(settings.stride, FINEST_EMBEDDING)

    @classmethod
    def needs(cls, settings: MethodModule.Settings) -> Needs:
        assert isinstance(settings, ProDA.Settings)
        stored = Stored(soft_strides=(settings.denoising.stored_stride, settings.stride), surroundings=True)
        return replace(super().needs(settings), stored=stored)

    @classmethod
    def stages(cls, settings: MethodModule.Settings, schedule: Schedule) -> list[Stage]:
        assert isinstance(settings, ProDA.Settings)
        denoising, distilling = settings.denoising, settings.distilling
        lengths = [settings.warm_up.length, denoising.length, *[distilling.length] * distilling.stages]
        first, second, *later = divided(schedule, lengths)
        assert second is not None
        stages = [Stage("warm_up", ConfiguredMethod(WarmUp, settings), first)] if first else []
        second = second.changed(denoising.rate, denoising.schedule, "loss.denoising.schedule")
        stages.append(Stage("denoising", ConfiguredMethod(cls, settings), second))
        for number, each in enumerate(filter(None, later), 1):
            own = each.changed(distilling.rate, distilling.schedule, "loss.distilling.schedule")
            student = distilling.student if number == 1 and distilling.student != NewStudent() else None
            stages.append(Stage(f"distilling_{number}", ConfiguredMethod(Distilling, settings), own, student))
        return stages

    def label(self, target: Labelling) -> None:
        numbers, stride, classes = (
            range(len(target.images)),
            self.settings.denoising.stored_stride,
            len(self.prototypes),
        )

        def both(images: Tensor) -> Tensor:
            heads, _, _, embedding, _ = target.passed(images)
            assert embedding is not None
            parts = heads[0].logits, embedding.float()
            return torch.cat([target.network.resize(each, max(part.shape[-2:] for part in parts)) for each in parts], 1)

        def means(image: WholeImage) -> Tensor:
            strips = target.strips(image, both, max(stride, FINEST_EMBEDDING))
            sums = sum(class_sums(strip[None, classes:], strip[None, :classes], on[None]) for _, strip, on in strips)
            return summed_means(torch.as_tensor(sums))

        def soft(image: WholeImage) -> Tensor:
            strips = target.strips(image, target.probabilities(stride=stride), stride)
            return torch.cat([strip.permute(1, 2, 0).half() for _, strip, _ in strips])

        if not target.is_resumed:
            total = target.kept("prototypes", lambda: target.total(numbers, "Finding prototypes", means))
            self.prototypes.copy_(total[:, :-1] / total[:, -1:].clamp(min=1))
        target.write(numbers, soft)

    def begin_step(self, step: int) -> None:
        self.teacher.follow(self.setup.network, step)

    @torch.no_grad()
    def prepare(self, inputs: Inputs) -> Inputs:
        target, network = inputs.target, self.setup.network
        assert target is not None and target.surroundings is not None
        images, regions, places = target.surroundings
        heads, _, _, embedding, _ = _seen_by(self.teacher, images)
        assert embedding is not None
        size = cells(images.shape[-2:], self.embedding_stride)
        embedding, logits = network.resize(embedding.float(), size), network.resize(heads[0].logits, size)

        self.anchors = self.prototypes.clone()  # as they were before this batch
        coarse = resize(places.permute(0, 3, 1, 2), cells(target.images.shape[-2:], self.embedding_stride))
        followed = F.grid_sample(embedding, coarse.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
        soft = target.maps[PROBABILITIES]
        self.assignments = resize(nearness(followed, self.anchors), soft.shape[-2:]).softmax(1)
        self.labels = (self.assignments * soft).argmax(1).where(soft.sum(1) > 0, IGNORE)

        trusted = F.interpolate((regions == TRUSTED)[:, None].float(), size, mode="nearest-exact")[:, 0]
        total = sum_over_ranks(summed_means(class_sums(embedding, logits, trusted)))
        share = 1 - self.settings.denoising.prototype_momentum ** total[:, -1:].double()  # one update for each image
        self.prototypes.lerp_(total[:, :-1] / total[:, -1:].clamp(min=1), share.float())
        return inputs

    def passes(self) -> list[StudentPass]:
        weak = StudentPass("weak", self._weak_view, [self._denoised], embeds=True)
        strong = StudentPass("strong", self._strong_view, [self._structure], embeds=True)
        return [*super().passes(), weak, *([strong] if self.settings.denoising.structure else [])]

    def _weak_view(self, inputs: Inputs) -> View:
        return View(target_view(inputs).images, self.labels)

    def _strong_view(self, inputs: Inputs) -> View:
        strong = strong_view(target_view(inputs).images, self.settings.flip)
        self.expected = strong.follow(self.assignments, 0)
        return View(strong.images, strong.follow(self.labels[:, None], IGNORE)[:, 0])

    def _denoised(self, prediction: Prediction, view: View) -> Losses:
        weights, logits = self.settings.denoising, self._logits(prediction, view.labels.shape[-2:])
        entropy, counted = _entropy(logits, view.labels), view.labels != IGNORE
        return {
            "target": weights.cross_entropy * mean_where(entropy, counted),
            "reverse": weights.reverse * REVERSE_PENALTY * mean_where(1 - (-entropy).exp(), counted),
            "uniform": weights.uniform * distance_from_uniform(logits, counted),
        }

    def _structure(self, prediction: Prediction, view: View) -> Losses:
        assert prediction.embedding is not None
        size = cells(view.images.shape[-2:], self.embedding_stride)
        near = nearness(self.setup.network.resize(prediction.embedding.float(), size), self.anchors)
        divergence = _divergence(resize(near, view.labels.shape[-2:]), self.expected, view.labels != IGNORE)
        return {"structure": self.settings.denoising.structure * divergence}


class Distilling(_ProDAStage):
    """The model before is a frozen teacher. It gives stored hard labels, and soft ones for the strong view."""

    def __init__(self, settings: _ProDAStage.Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.teacher = Frozen(setup.predecessor() if setup.predecessor else setup.network)

    @classmethod
    def needs(cls, settings: MethodModule.Settings) -> Needs:
        return replace(super().needs(settings), stored=Stored())

    def label(self, target: Labelling) -> None:
        def hard(image: WholeImage) -> Tensor:
            strips = target.strips(image, target.probabilities(self.settings.flip))
            parts, least = (
                ((*strip.max(0), trusted) for _, strip, trusted in strips),
                self.settings.distilling.threshold,
            )
            return torch.cat([labels.where(trusted & (best > least), IGNORE).byte() for best, labels, trusted in parts])

        target.write(range(len(target.images)), hard)

    def passes(self) -> list[StudentPass]:
        return [*super().passes(), StudentPass("strong", self._strong_view, [self._distilled], embeds=True)]

    def _strong_view(self, inputs: Inputs) -> View:
        assert inputs.target is not None
        images, labels, regions = inputs.target[:3]
        strong = strong_view(images, self.settings.flip)
        maps = torch.stack([labels, regions.long()], dim=1).float()
        maps = F.interpolate(maps, cells(labels.shape[-2:], self.settings.stride), mode="nearest-exact").long()
        labels, regions = strong.follow(maps, IGNORE).unbind(1)
        self.is_real = regions != PADDING
        return View(strong.images, labels)

    def _distilled(self, prediction: Prediction, view: View) -> Losses:
        size = view.labels.shape[-2:]
        with torch.no_grad():
            expected = self._logits(_seen_by(self.teacher, view.images), size).softmax(1)
        logits = self._logits(prediction, size)
        return {
            "target": mean_where(_entropy(logits, view.labels), view.labels != IGNORE),
            "distillation": self.settings.distilling.weight * _divergence(logits, expected, self.is_real),
        }
