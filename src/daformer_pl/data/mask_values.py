"""The class that each value or colour of a mask stands for, and what to say of those that stand for none."""

import re
from collections.abc import Mapping

import numpy as np

from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.data.storage import File

Values = Mapping[int | str, int | str]

OTHER = "other"
IGNORED = "ignore"
TRANSPARENT = "transparent"
WHITE = 255
GREY = 0x010101  # times a grey value gives its packed colour
MANY = 20  # distinct unknown values
WHITE_REMEDY = (
    "If 255 is the second class, pass 'data.values={0:0,1:1,255:1}'; "
    "if it means 'unlabelled', pass 'data.values={0:0,1:1,255:ignore}'."
)


def packed(colours: np.ndarray) -> np.ndarray:
    numbers = colours[..., 0].astype(np.int32)
    for band in (1, 2):
        numbers <<= 8
        numbers |= colours[..., band]
    return numbers


def colour_name(colour: int) -> str:
    return f"{colour >> 16}-{colour >> 8 & 255}-{colour & 255}"


def some(values: list[int] | list[str]) -> str:
    return ", ".join(map(str, values[:6])) + (f" and {len(values) - 6} more" if len(values) > 6 else "")


class ValueTable:
    """`values` maps a file's values (7), colours ("128-64-128"), "transparent" or all "other" ones to a class's name,
    its id, or "ignore". Without numeric entries, a value is the class id itself.
    """

    def __init__(self, labels: LabelSet, values: Values | None) -> None:
        self.labels = labels
        self.by_value: dict[int, int] = {}
        self.by_colour: dict[int, int] = {}
        self.other: int | None = None
        self.transparent: int | None = None
        for key, target in (values or {}).items():
            if key == OTHER:
                self.other = self._class_id(target)
            elif key == TRANSPARENT:
                self.transparent = self._class_id(target)
            elif re.fullmatch(r"-?\d+", str(key)):
                self.by_value[int(key)] = self._class_id(target)
            elif re.fullmatch(r"\d+-\d+-\d+", str(key)):
                self.by_colour[int(packed(np.array(str(key).split("-"), int)))] = self._class_id(target)
            else:
                raise UserError(
                    f"data.values: {key!r} is not a number, a colour such as 128-64-128, '{TRANSPARENT}' or '{OTHER}'."
                )
        self.given = frozenset(self.by_value)
        self.has_colours = bool(self.by_colour) and not self.given
        if not self.given:
            self.by_value = {index: index for index in range(len(labels))}
        if len(labels) > 2 and self.other is None:  # with two classes, 255 is as likely to be the foreground
            self.by_value.setdefault(IGNORE, IGNORE)
        self.identity = sorted(self.by_value.items()), sorted(self.by_colour.items()), self.other, self.transparent

    def _class_id(self, target: int | str) -> int:
        if isinstance(target, str):
            return IGNORE if target == IGNORED and target not in self.labels.names else self.labels.ids([target])[0]
        if not (0 <= target < len(self.labels) or target == IGNORE):
            raise UserError(f"data.values: there is no class {target}; the ids are 0 to {len(self.labels) - 1}.")
        return target

    def of_grey(self, grey: int) -> int | None:
        return self.by_colour.get(grey * GREY, self.other) if self.has_colours else self.by_value.get(grey, self.other)

    @property
    def of_black_and_white(self) -> list[int] | None:
        """The classes of the two, if they can be all that a mask holds."""
        if len(self.labels) != 2:
            return None
        if not (self.given or self.by_colour or self.other is not None):
            return [0, 1]
        black, white = self.of_grey(0), self.of_grey(WHITE)
        return [black, white] if black is not None and white is not None and {black, white} == {0, 1} else None

    def from_colours(self, colours: list[int], file: File) -> np.ndarray:
        ids = [self.by_colour.get(colour, self.other) for colour in colours]
        if None not in ids:
            return np.array(ids, np.uint8)
        unknown = [colour_name(colour) for colour, found in zip(colours, ids, strict=True) if found is None]
        if set(colours) <= {1 << 16, 1 << 8, 1} and len(self.labels) == 3:
            first, second, third = self.labels.names
            raise UserError(
                f"{file} is one-hot, with its classes in RGB or in BGR order. For RGB, pass "
                f"'data.colours={{{first}:[1,0,0],{second}:[0,1,0],{third}:[0,0,1]}}'."
            )
        raise UserError(
            f"{file} has the unknown colour {some(unknown)}. "
            + (self.soft_remedy() if len(unknown) > MANY else self._colour_remedy(unknown[0]))
        )

    def _colour_remedy(self, colour: str) -> str:
        return (
            "Give the classes' colours as 'data.colours={NAME:[R,G,B],…}', "
            f"and map any others with 'data.values={{{colour}:ignore}}'."
        )

    def from_values(self, values: list[int], file: File, lossy: bool = False) -> np.ndarray:
        ids = [self.by_value.get(value, self.other) for value in values]
        if self.has_colours and min(values) >= 0 and max(values) <= WHITE:
            greys = [value * GREY for value in values]
            if any(value >= len(self.labels) and value * GREY in self.by_colour for value in values):
                return self.from_colours(greys, file)
            if all(grey in self.by_colour for grey in greys) and ids != [self.by_colour[grey] for grey in greys]:
                raise UserError(
                    f"{file} is grey, and its values {some(values)} are both class ids and colours of other classes. "
                    "Save it as RGB, or say which with 'data.values={0:NAME,1:NAME,…}'."
                )
        if None in ids:
            unknown = [value for value, found in zip(values, ids, strict=True) if found is None]
            remedy = self.soft_remedy(values) if lossy else self._remedy(unknown)
            raise UserError(f"{file} has the unknown value {some(unknown)}. {remedy}")
        return np.array(ids, np.uint8)

    def soft_remedy(self, values: list[int] | None = None) -> str:
        cause = "JPEG and smooth resizing blur a mask's values"
        if len(self.labels) > 2 or (values and max(values) < 16):
            return f"{cause}. Save the original masks as PNG, and resize them by nearest neighbour."
        return f"{cause}. To part the two classes halfway, pass 'data.threshold={(max(values or [WHITE]) + 1) // 2}'."

    def _remedy(self, unknown: list[int]) -> str:
        count = len(self.labels)
        soft = f" {self.soft_remedy(unknown)}" if len(unknown) > MANY else ""
        if self.given:
            return f"Add it to data.values, as {unknown[0]}:NAME or {unknown[0]}:ignore.{soft}"
        if count == 2 and unknown == [WHITE]:
            return WHITE_REMEDY
        if unknown == [count]:
            shifted = ",".join(f"{value}:{value - 1}" for value in range(1, count + 1))
            return (
                f"The class ids are 0 to {count - 1}. If 0 means 'no data', pass 'data.values={{0:ignore,{shifted}}}'; "
                f"if {count} does, pass 'data.values={{{self.own_ids()},{count}:ignore}}'."
            )
        return (
            f"The class ids are 0 to {count - 1}.{soft} Map each value as in "
            f"'data.values={{0:NAME,{unknown[0]}:NAME}}', or one number per object with 'data.values={{0:0,other:1}}'."
        )

    def own_ids(self, ignored: int | None = None) -> str:
        return ",".join(f"{value}:{IGNORED if value == ignored else value}" for value in range(len(self.labels)))
