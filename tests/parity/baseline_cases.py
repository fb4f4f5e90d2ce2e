"""Weights and inputs for the cases of CBST, ProDA and CorDA. README.md explains them."""

import numpy as np
import torch
import torch.nn.functional as F
from parity import recipe
from torch import nn

from daformer_pl import Architecture, Encoder, build_segmentor
from daformer_pl.models.decoders.blocks import Classifier, Embedding
from daformer_pl.models.segmentor import Segmentor, TaskSegmentor
from daformer_pl.models.tasks import Tasks
from daformer_pl.uda.rand_augment import OUTSIDE, StrongView, warped

CLASSES, SIZE = 19, (64, 96)
NETWORKS = {
    "cbst": {"encoder": "resnet101_cbst", "decoder": "deeplabv2_four"},
    "proda": {"encoder": "resnet101_proda", "decoder": "proda"},
    "proda_normed": {"encoder": "resnet101_proda", "decoder": "proda_normed"},
    "corda_gta": {"encoder": "resnet101_corda", "decoder": "deeplabv2", "tasks": {}},
    "corda_synthia": {"encoder": "resnet101_corda", "decoder": "deeplabv2", "tasks": {"initial": "branch"}},
}
CORNERS = (16, 8), (32, 24)  # of ProDA's two crops in their images; the second is then flipped
SHIFT, SQUARE = 8, (slice(20, 40), slice(32, 52))  # of its strong view, which also flips the first


def noise(name, *shape):
    return torch.from_numpy(recipe.noise(name, shape))


def filled(module, salt=""):
    tensors = {key: recipe.weight(key, tuple(each.shape), salt) for key, each in module.state_dict().items()}
    gains = {key: 0.2 if key.endswith("bn3.weight") else 1 for key in tensors if key not in ("mean", "std")}
    module.load_state_dict({key: torch.as_tensor(tensors[key] * gain) for key, gain in gains.items()}, strict=False)
    return module


def network(name):
    return filled(build_segmentor(Architecture(**NETWORKS[name]), weights=None)).eval()


def images(name, size=SIZE, batch=2):
    return torch.from_numpy(recipe.images(name, batch, *size)).float().sigmoid()


def labels(name):
    return torch.from_numpy(recipe.labels(name, 2, *SIZE))


def probabilities(name, size=SIZE, batch=2):
    """Smooth, and the later a class the rarer."""
    logits = F.interpolate(noise(name, batch, CLASSES, 6, 8), size, mode="bilinear")
    return (4 * logits - 0.6 * torch.arange(CLASSES)[:, None, None]).softmax(1)


def inverse_depth(name):
    """NaN in some blocks."""
    values = 1 + 6 * noise(name, 1, 1, 8, 12).abs()
    return F.interpolate(values.where(values > 2, np.nan), SIZE)[0]


def weak(whole):
    first, second = (each[..., y : y + SIZE[0], x : x + SIZE[1]] for each, (y, x) in zip(whole, CORNERS, strict=True))
    return torch.stack([first, second.flip(-1)])


def strong(images, flip=True):
    def changed(maps, fill):
        maps = torch.stack([warped(each, (1, 0, 0, 0, 1, SHIFT), fill) for each in (maps[0].flip(-1), maps[1])])
        maps[..., *SQUARE] = fill
        return maps

    return StrongView(changed(images, 0.5), changed(torch.arange(np.prod(SIZE)).view(SIZE).expand(2, -1, -1), OUTSIDE))


class _OneLayer(Encoder):
    channels, strides, aligns_corners = (16,), (8,), True

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 9, 8, 4)

    def forward(self, images):
        return [self.conv(images).tanh() * 4]


class _Linear(Embedding):
    def __init__(self):
        super().__init__()
        self.classifier = Classifier(16, CLASSES, dropout=0)

    def embedding(self, features):
        return features[-1]


def small_network(salt="", tasks=False):
    """Stands in for the published one on both sides, where whole steps are compared."""
    if tasks:
        return filled(TaskSegmentor(Architecture(decoder="deeplabv2"), _OneLayer(), Tasks()), salt)
    return filled(Segmentor(Architecture(), _OneLayer(), _Linear()), salt)


def gradients(module):
    return torch.cat([each.grad.flatten()[:200] for each in module.parameters() if each.grad is not None])
