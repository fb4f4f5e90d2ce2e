"""A plugin with one of each part. Its method has two stages, a head, a second optimiser, and depth."""

import os
import signal

import torch
import torch.nn.functional as F
from torch import nn

import daformer_pl as dp


@dp.register_method("adversarial")
class Adversarial(dp.Supervised):
    class Settings(dp.Supervised.Settings):
        warm_share: float = 0.5

    uses_target, maps = True, ("depth",)

    @classmethod
    def stages(cls, settings, schedule):
        warm = round(settings.warm_share * schedule.steps)
        return [
            dp.Stage("warm", Stoppable.configured(), schedule.model_copy(update={"steps": warm})),
            dp.Stage("adapt", cls.configured(), schedule.model_copy(update={"steps": schedule.steps - warm})),
        ]

    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.head = nn.Conv2d(setup.network.feature_channels, 1, 1)
        self.critic = nn.Conv2d(len(setup.labels), 1, 1)

    def optimizers(self):
        return [torch.optim.SGD(self.critic.parameters(), 0.1, momentum=0.9)]

    def begin_step(self, step):
        stop_if_asked(f"adapt {step}")

    def prepare(self, inputs):
        self.depth = inputs.source.maps["depth"]
        return inputs

    def passes(self):
        (source,) = super().passes()
        source = source._replace(terms=[*source.terms, self.depth_loss])
        return [source, dp.StudentPass("target", dp.target_view, [self.critic_loss])]

    def depth_loss(self, prediction, view):
        guess = F.interpolate(self.head(prediction.features), self.depth.shape[-2:])[:, 0]
        return {"depth": (guess - self.depth.nan_to_num()).abs().mean()}

    def critic_loss(self, prediction, view):
        """The step's last backward pass, which reaches none of the student."""
        return {"critic": self.critic(prediction.heads[0].logits.detach()).square().mean()}


class Stoppable(dp.Supervised):
    def begin_step(self, step):
        stop_if_asked(f"warm {step}")


def stop_if_asked(place):
    if os.environ.get("STOP_AT") == place:
        signal.raise_signal(signal.SIGUSR1)


@dp.register_policy("distrust")
class Distrust(dp.Policy):
    def weigh(self, labels, confidence, trusted, share):
        return share.new_tensor(0.0)


@dp.register_encoder("two_layers")
class TwoLayers(dp.Encoder):
    channels, strides = (4, 8), (2, 4)

    def __init__(self, bands, pretrained):
        super().__init__()
        self.layers = nn.ModuleList([nn.Conv2d(bands, 4, 3, 2, 1), nn.Conv2d(4, 8, 3, 2, 1)])

    def forward(self, images):
        return [first := self.layers[0](images).relu(), self.layers[1](first)]


dp.register_dataset(
    "boxes",
    dp.PublicSet(
        folder="my data",
        download="it from its makers",
        images=r"SPLIT/images/KEY\.png",
        masks=r"SPLIT/masks/KEY\.png",
        splits={"train": "source", "val": "val"},
        values={0: "ground", 1: "box", 2: "bar"},
    ),
)
