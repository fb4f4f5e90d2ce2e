"""Photometric augmentation of B×C×H×W batches in [0, 1], on their device.

Choices that steer control flow are drawn on the host, so nothing here waits for the device.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from daformer_pl.core.options import Options, Share, Weight

BLUR_SIGMAS = 0.15, 1.15

Change = Callable[[Tensor, Tensor], Tensor]  # of images, by an amount for each; 0 leaves one as it is


class Augmentation(Options):
    """Colour jitter in random order, then Gaussian blur. The defaults are the authors' strong augmentation.

    `brightness` is added and `hue` turns the colour circle, each up to ± its value; `gain` and `saturation` multiply
    by 1 ± theirs. `jitter` is the chance that a batch is jittered, `each` that an image then gets any one change.
    Saturation and hue apply only to 3 bands. `gamma` and `contrast` are in octaves, `tint` is a gain for each band, and
    `noise` the largest σ of Gaussian noise.
    """

    jitter: Share = 0.8
    each: Share = 1.0
    brightness: Weight = 0.2
    gain: Share = 0.2
    saturation: Share = 0.2
    hue: Share = 0.2
    gamma: Weight = 0.0
    contrast: Weight = 0.0
    tint: Share = 0.0
    noise: Weight = 0.0
    blur: Share = 0.5

    def __call__(self, images: Tensor) -> Tensor:
        if torch.rand(()) < self.jitter:
            images = self._jittered(images.contiguous())
        if torch.rand(()) < self.blur:
            images = gaussian_blur(images, images.new_empty(len(images)).uniform_(*BLUR_SIGMAS))
        return images

    def _jittered(self, images: Tensor) -> Tensor:
        changes: list[tuple[Change, float]] = [(torch.add, self.brightness), (scale_gain, self.gain)]
        if images.shape[1] == 3:
            changes += [(scale_saturation, self.saturation), (turn_hue, self.hue)]
        further = (raise_gamma, self.gamma), (scale_contrast, self.contrast), (tint, self.tint), (add_noise, self.noise)
        changes += [(change, strength) for change, strength in further if strength]
        for index in torch.randperm(len(changes)).tolist():
            change, strength = changes[index]
            amount, chance = torch.rand(2, len(images), 1, 1, 1, device=images.device)
            images = change(images, (2 * amount - 1) * strength * (chance < self.each)).clamp_(0, 1)
        return images


NO_AUGMENTATION = Augmentation(jitter=0, blur=0)
PHOTOMETRIC_DISTORTION = Augmentation(
    jitter=1, each=0.5, brightness=32 / 255, gain=0.5, saturation=0.5, hue=0.1, blur=0
)


def scale_gain(images: Tensor, change: Tensor) -> Tensor:
    return images * (1 + change)


def raise_gamma(images: Tensor, octaves: Tensor) -> Tensor:
    return images ** octaves.exp2()


def scale_contrast(images: Tensor, octaves: Tensor) -> Tensor:
    return torch.lerp(images.mean((2, 3), keepdim=True), images, octaves.exp2())


def tint(images: Tensor, change: Tensor) -> Tensor:
    return images * (1 + change * torch.randn_like(images[..., :1, :1]))


def add_noise(images: Tensor, sigma: Tensor) -> Tensor:
    return images + sigma * torch.randn_like(images[:, :1])


def _value_and_chroma(images: Tensor) -> tuple[Tensor, Tensor]:
    value = images.amax(1, keepdim=True)
    return value, (value - images.amin(1, keepdim=True)).clamp_(min=1e-8)


def scale_saturation(images: Tensor, change: Tensor) -> Tensor:
    """Multiply HSV saturation by 1 + `change`, up to full saturation."""
    value, chroma = _value_and_chroma(images)
    return value - (value - images) * torch.minimum(1 + change, value / chroma)


def turn_hue(images: Tensor, turn: Tensor) -> Tensor:
    value, chroma = _value_and_chroma(images)
    red, green, blue = images.split(1, dim=1)
    otherwise = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    sextant = torch.where(red == value, green - blue, otherwise) / chroma + 6 * turn
    phase = sextant + torch.arange(5, 0, -2, device=images.device).view(3, 1, 1)
    phase -= 6 * (phase / 6).floor_()
    return value - chroma * torch.minimum(phase, 4 - phase).clamp_(0, 1)


def gaussian_blur(images: Tensor, sigmas: Tensor) -> Tensor:
    """One σ per image; the borders are mirrored."""
    radius = math.ceil(4 * BLUR_SIGMAS[1])
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    taps = (-0.5 * (offsets / sigmas[:, None]) ** 2).softmax(1).T[..., None, None, None]
    images = F.pad(images, [radius] * 4, mode="reflect")
    for axis in (2, 3):
        length = images.shape[axis] - 2 * radius
        blurred = images.narrow(axis, 0, length) * taps[0]
        for offset in range(1, len(taps)):
            blurred.addcmul_(images.narrow(axis, offset, length), taps[offset])
        images = blurred
    return images
