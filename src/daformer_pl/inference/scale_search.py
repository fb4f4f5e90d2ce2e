"""At which scale a source-trained network should see the target, judged without labels.

A network is surest, and answers a mirrored image most alike, where objects are as large as it knows them.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from daformer_pl.core.batch import PADDING, Crops
from daformer_pl.core.tensors import resize, to_unit_range
from daformer_pl.models.segmentor import MIN_SIDE, Segmentor

STEP = 2**0.5
REACH = -4, 2  # steps from the source's own scale, or from the scale that makes the images equally large
COST_OF_A_STEP = 0.002, 0.006  # of shrinking, and of enlarging, which also makes every prediction slower
LEAST_GAIN = 0.02  # chance gives about half of this, and a target of 2.5 times the size five times as much
BATCH = 4


@torch.no_grad()
def steadiness(network: Segmentor, crops: Crops, has_sides: bool) -> float:
    """The soft Dice score between the predictions for the crops and for their mirror images, averaged over classes.

    Where classes keep to a side, the crops are shrunk by one of the network's cells instead, which moves all others.
    """
    both = either = network.mean.new_zeros(())
    for pixels, regions in zip(crops.images.split(BATCH), crops.regions.split(BATCH), strict=True):
        real = (regions[:, None] != PADDING).to(network.mean.device)
        images = torch.where(real, to_unit_range(pixels.to(real.device)), network.mean)
        plain, smaller = network(images), [max(MIN_SIDE, side - network.grid) for side in images.shape[-2:]]
        other = network(resize(images, tuple(smaller))) if has_sides else network(images.flip(-1)).flip(-1)
        plain, other = plain.softmax(1), resize(other, plain.shape[-2:]).softmax(1)
        counted: Tensor = resize(real.float(), plain.shape[-2:]) > 0.99
        both = both + (2 * plain * other * counted).sum((0, 2, 3))
        either = either + ((plain + other) * counted).sum((0, 2, 3))
    return float((both / either.clamp(min=1)).mean())


def best_scale(score: Callable[[float], float], own: float, likely: float, least: float) -> float:
    """Climbs from the source's `own` scale, and from a `likely` one, such as makes both's images equally large.

    Below `least`, the target's images would not fill a crop.
    """
    equal = round(math.log(likely / own, STEP))
    lowest = max(min(0, equal) + REACH[0], min(0, math.ceil(math.log(least / own, STEP))))
    highest = max(REACH[1], min(equal + 1, 4 * REACH[1]))

    @cache
    def worth(step: int) -> float:
        return score(own * STEP**step) - min(abs(step), abs(step - equal) + 1) * COST_OF_A_STEP[step > 0]

    def climbed(step: int) -> int:
        best = max((each for each in (step, step - 1, step + 1) if lowest <= each <= highest), key=worth)
        return step if best == step else climbed(best)

    starts = [0, *([min(max(equal, lowest), highest)] if abs(equal) > 1 else [])]
    best = max(map(climbed, starts), key=worth)
    return round(own * STEP**best, 3) if worth(best) - worth(0) >= LEAST_GAIN else own
