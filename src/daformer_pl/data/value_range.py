"""The values that become black and white in 16-bit and float images."""

import logging
from collections.abc import Sequence

import numpy as np

from daformer_pl.data.inventory import Inventory
from daformer_pl.errors import listed

log = logging.getLogger(__name__)

ValueRange = tuple[tuple[float, float], ...]

FAR = 4  # times the typical file's span
NARROW = 0.05


def _range_of_set(inventory: Inventory) -> np.ndarray | None:
    """Bands × (low, high). A few files far outside the others are clipped, not accommodated."""
    deep = [index for index, record in enumerate(inventory.records) if record.value_range]
    if not deep:
        return None
    ranges = np.array([inventory.records[index].value_range for index in deep])
    lows, highs = ranges[..., 0], ranges[..., 1]
    low, high = np.quantile(lows, 0.1, axis=0, method="higher"), np.quantile(highs, 0.9, axis=0, method="lower")
    slack = np.where(high > low, FAR * (high - low), np.inf)
    far = ((lows < low - slack) | (highs > high + slack)).any(1)
    if far.all():
        far[:] = False
    if far.any():
        files = [str(inventory.pairs[deep[index]].image) for index in np.flatnonzero(far)]
        log.warning(
            "These are clipped to the range of the other images; data.value_range overrides it:%s", listed(files)
        )
    return np.stack([lows[~far].min(0), highs[~far].max(0)], axis=1)


def common_range(inventories: Sequence[Inventory]) -> ValueRange | None:
    """Per band, though three bands share one range, which keeps their colour balance. None if all files have 8 bits."""
    found = [(each.image_set.title, spans) for each in inventories if (spans := _range_of_set(each)) is not None]
    if not found:
        return None
    ranges = np.array([spans for _, spans in found])
    lows, highs = ranges[..., 0].min(0), ranges[..., 1].max(0)
    if len(lows) == 3:
        lows, highs = np.full(3, lows.min()), np.full(3, highs.max())
    for title, spans in found:
        if np.ptp(spans) < NARROW * (highs - lows).min():
            log.warning(
                "%s spans only %g to %g, far less than the other sets. Save all on one scale.",
                title,
                spans.min(),
                spans.max(),
            )
    return tuple(
        (low, high if high > low else low + 1) for low, high in zip(lows.tolist(), highs.tolist(), strict=True)
    )
