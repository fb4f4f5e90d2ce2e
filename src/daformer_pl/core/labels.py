"""Class names and what belongs to them."""

import colorsys
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from daformer_pl.core.errors import UserError, unknown_choice
from daformer_pl.core.options import Options

IGNORE = 255
MAX_CLASSES = 255  # class ids travel as bytes

Byte = Annotated[int, Field(ge=0, le=255)]
Colour = tuple[Byte, Byte, Byte]


class LabelSet(Options):
    """The classes, in the order of their ids.

    `things` are those whose features are held near the pretrained encoder's. `unscored` ones are left out of the mIoU,
    and each entry of `extra_means` gives one more mean that also leaves out the classes it lists.
    """

    names: tuple[str, ...]
    colours: dict[str, Colour] = Field(default_factory=dict)
    things: tuple[str, ...] = ()
    unscored: tuple[str, ...] = ()
    extra_means: tuple[tuple[str, ...], ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 2 <= len(self.names) <= MAX_CLASSES:
            raise UserError(f"Name 2 to {MAX_CLASSES} classes, the background included; got {len(self.names)}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise UserError(f"The class {repeated[0]!r} is named twice.")
        for names in (self.colours, self.things, self.unscored, *self.extra_means):
            self.ids(names)
        return self

    def __len__(self) -> int:
        return len(self.names)

    def ids(self, names: Iterable[str]) -> list[int]:
        for name in names:
            if name not in self.names:
                raise unknown_choice("class", name, self.names)
        return [self.names.index(name) for name in names]

    @property
    def palette(self) -> list[Colour]:
        return [self.colours.get(name) or _distinct_colour(index) for index, name in enumerate(self.names)]


def is_background(name: str) -> bool:
    return name.strip("_").casefold() == "background"


def _distinct_colour(index: int) -> Colour:
    golden_turn = 0.618034
    red, green, blue = colorsys.hsv_to_rgb((0.6 + index * golden_turn) % 1, 0.75, (0.7, 1.0, 0.85)[index % 3])
    return round(red * 255), round(green * 255), round(blue * 255)


def _coloured(colours: dict[str, Colour], things: tuple[str, ...]) -> LabelSet:
    return LabelSet(names=tuple(colours), colours=colours, things=things)


CITYSCAPES = _coloured(
    {
        "road": (128, 64, 128),
        "sidewalk": (244, 35, 232),
        "building": (70, 70, 70),
        "wall": (102, 102, 156),
        "fence": (190, 153, 153),
        "pole": (153, 153, 153),
        "traffic light": (250, 170, 30),
        "traffic sign": (220, 220, 0),
        "vegetation": (107, 142, 35),
        "terrain": (152, 251, 152),
        "sky": (70, 130, 180),
        "person": (220, 20, 60),
        "rider": (255, 0, 0),
        "car": (0, 0, 142),
        "truck": (0, 0, 70),
        "bus": (0, 60, 100),
        "train": (0, 80, 100),
        "motorcycle": (0, 0, 230),
        "bicycle": (119, 11, 32),
    },
    ("traffic light", "traffic sign", "person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"),
)
CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)

LABEL_SETS = {
    "cityscapes": CITYSCAPES,
    "synthia": CITYSCAPES.model_copy(
        update={"unscored": ("terrain", "truck", "train"), "extra_means": (("wall", "fence", "pole"),)}
    ),
    "camvid": _coloured(
        {
            "sky": (128, 128, 128),
            "building": (128, 0, 0),
            "pole": (192, 192, 128),
            "road": (128, 64, 128),
            "pavement": (60, 40, 222),
            "tree": (128, 128, 0),
            "sign": (192, 128, 128),
            "fence": (64, 64, 128),
            "car": (64, 0, 128),
            "pedestrian": (64, 64, 0),
            "bicyclist": (0, 128, 192),
        },
        ("sign", "car", "pedestrian", "bicyclist"),
    ),
    "loveda": _coloured(
        {
            "background": (255, 255, 255),
            "building": (255, 0, 0),
            "road": (255, 255, 0),
            "water": (0, 0, 255),
            "barren": (159, 129, 183),
            "forest": (0, 255, 0),
            "agriculture": (255, 195, 128),
        },
        (),
    ),
    "demo": _coloured(
        {
            name: CITYSCAPES.colours[name]
            for name in ("sky", "building", "vegetation", "sidewalk", "road", "car", "person", "traffic sign")
        },
        ("car", "person", "traffic sign"),
    ),
}
