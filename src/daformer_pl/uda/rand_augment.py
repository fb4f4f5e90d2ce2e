"""ProDA's strong view: FixMatch's RandAugment and a cut-out square, with a record of where each pixel came from."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as vision
from torch import Tensor

GREY = 127 / 255
DRAWS, CHANCE = 2, 0.5
OUTSIDE = -1

Affine = tuple[float, float, float, float, float, float]  # from a pixel's x and y to those that it is taken from


def _grey(image: Tensor) -> Tensor:
    return vision.rgb_to_grayscale(image) if len(image) == 3 else image.mean(0, keepdim=True)


def _by_band(change: Callable[..., Tensor], image: Tensor, *arguments: float) -> Tensor:
    return change(image[:, None], *arguments)[:, 0]


def _factor(strength: float) -> float:
    return 0.05 + 0.9 * strength


# Of a C×H×W image in [0, 1], by a strength from 0.1 to 0.9
COLOUR_CHANGES: dict[str, Callable[[Tensor, float], Tensor]] = {
    "identity": lambda image, _: image,
    "autocontrast": lambda image, _: _by_band(vision.autocontrast, image),
    "equalise": lambda image, _: _by_band(vision.equalize, image),
    "brightness": lambda image, strength: image * _factor(strength),
    "colour": lambda image, strength: torch.lerp(_grey(image), image, _factor(strength)),
    "contrast": lambda image, strength: torch.lerp(_grey(image).mean(), image, _factor(strength)),
    "sharpness": lambda image, strength: _by_band(vision.adjust_sharpness, image, _factor(strength)),
    "posterise": lambda image, strength: vision.posterize(image, 4 + int(4 * strength)),
    "solarise": lambda image, strength: image.where(image < (255.5 - int(256 * strength)) / 255, 1 - image),
}


def _turn(strength: float, height: int, width: int) -> Affine:
    cos, sin, x, y = math.cos(math.radians(30 * strength)), math.sin(math.radians(30 * strength)), width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y


# By a signed strength, and the image's height and width
WARPS: dict[str, Callable[[float, int, int], Affine]] = {
    "rotate": _turn,
    "shear x": lambda strength, height, width: (1, 0.3 * strength, 0, 0, 1, 0),
    "shear y": lambda strength, height, width: (1, 0, 0, 0.3 * strength, 1, 0),
    "shift x": lambda strength, height, width: (1, 0, int(0.3 * strength * width), 0, 1, 0),
    "shift y": lambda strength, height, width: (1, 0, 0, 0, 1, int(0.3 * strength * height)),
}


def warped(maps: Tensor, affine: Affine, fill: float) -> Tensor:
    """Of …×H×W maps of integers by nearest neighbour, and of a C×H×W image bilinearly."""
    height, width = maps.shape[-2:]
    y, x = torch.arange(height, device=maps.device)[:, None] + 0.5, torch.arange(width, device=maps.device) + 0.5
    columns, rows = (a * x + b * y + c for a, b, c in (affine[:3], affine[3:]))
    inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    if not maps.is_floating_point():
        return maps[..., rows.long().clamp(0, height - 1), columns.long().clamp(0, width - 1)].where(inside, fill)
    grid = torch.stack([columns / width, rows / height], dim=2)[None] * 2 - 1
    return F.grid_sample(maps[None], grid, padding_mode="border", align_corners=False)[0].where(inside, fill)


class StrongView(NamedTuple):
    """`sources` is B×H×W: the flat index of the weak view's pixel that each one shows, or `OUTSIDE`."""

    images: Tensor
    sources: Tensor

    def follow(self, maps: Tensor, fill: float) -> Tensor:
        """B×N×h×w maps of the weak view, moved to this one."""
        (height, width), (rows, columns) = self.sources.shape[-2:], maps.shape[-2:]
        y, x = (
            (2 * torch.arange(count, device=maps.device) + 1) * side // (2 * count)
            for count, side in ((rows, height), (columns, width))
        )
        sources = self.sources[:, y[:, None], x][:, None]
        known = sources.clamp(min=0)
        cells = known // width * rows // height * columns + known % width * columns // width
        moved = maps.flatten(2).gather(2, cells.flatten(2).expand(-1, maps.shape[1], -1)).view(maps.shape)
        return moved.where(sources != OUTSIDE, fill)


def _draw(count: int) -> int:
    return int(torch.randint(count, ()))


def _strong(image: Tensor, flip: bool) -> tuple[Tensor, Tensor]:
    height, width = image.shape[-2:]
    sources = torch.arange(height * width, device=image.device).view(height, width)
    if flip and _draw(2):
        image, sources = image.flip(-1), sources.flip(-1)
    names = [*COLOUR_CHANGES, *WARPS]
    for _ in range(DRAWS):
        name, strength = names[_draw(len(names))], (1 + _draw(9)) / 10
        if torch.rand(()) >= CHANCE:
            continue
        if name in WARPS:
            affine = WARPS[name](strength * (2 * _draw(2) - 1), height, width)
            image, sources = warped(image, affine, GREY), warped(sources, affine, OUTSIDE)
        else:
            image = COLOUR_CHANGES[name](image, strength)
    side = min(height, width) // 3
    top, left = (max(0, _draw(length) - side // 2) for length in (height, width))
    image, sources = image.clone(), sources.clone()
    image[:, top : top + side, left : left + side], sources[top : top + side, left : left + side] = GREY, OUTSIDE
    return image, sources


def strong_view(images: Tensor, flip: bool) -> StrongView:
    with torch.autocast(images.device.type, enabled=False):
        return StrongView(*map(torch.stack, zip(*(_strong(image, flip) for image in images), strict=True)))
