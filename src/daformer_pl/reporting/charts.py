"""Line charts, as coordinates for the page's SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 220, 120
MOST_POINTS = 200


class Line(NamedTuple):
    colour: str
    values: dict[int, float]
    dashed: bool = False


class Chart(NamedTuple):
    title: str
    top: str
    last_step: int
    lines: list[tuple[Line, list[tuple[float, float]]]]


def series_colour(index: int) -> str:
    return f"hsl({(215 + index * 137.5) % 360:.0f} 65% 45%)"


def _round_up(value: float) -> float:
    unit = 10 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * unit >= value)


def chart(title: str, lines: Sequence[Line], top: float | None = None, percent: bool = False) -> Chart | None:
    """The y axis runs from 0 to `top`, by default just above the highest value. None if there is nothing to draw."""
    if not (lines := [line for line in lines if line.values]):
        return None
    last = max(max(line.values) for line in lines) or 1
    top = top or _round_up(max(max(line.values.values()) for line in lines) or 1)

    def points(line: Line) -> list[tuple[float, float]]:
        thinned = list(line.values.items())[:: -(1 + len(line.values) // MOST_POINTS)]
        return [(round(WIDTH * step / last, 1), round(HEIGHT * (1 - value / top), 1)) for step, value in thinned]

    return Chart(title, f"{100 * top:g}%" if percent else f"{top:g}", last, [(line, points(line)) for line in lines])
