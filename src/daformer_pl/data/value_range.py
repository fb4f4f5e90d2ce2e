"""The values that become black and white in 16-bit and float images."""

import logging
from collections.abc import Sequence

import numpy as np

from daformer_pl.core.errors import listed
from daformer_pl.core.preprocessing import Domain, ValueRange
from daformer_pl.data.inventory import Inventory
from daformer_pl.data.measuring import FAR

log = logging.getLogger(__name__)

USABLE = 0.3  # a band that would fill less of a shared range gets its own
FOREIGN = 0.1  # so does a validation set of which no band would fill this much


def by_type(inventory: Inventory) -> dict[str, Inventory]:
    """The set's images of each type but 8 bits. One folder may hold reflectances as floats and as integers."""
    types = np.array([record.values.dtype if record.values else "" for record in inventory.records])
    return {name: inventory.subset(types == name) for name in sorted(set(types.tolist()) - {""})}


def _spans(inventory: Inventory, warn: bool = False) -> np.ndarray:
    """Bands × (low, high) of images of one type. A few files far outside the others are clipped, not accommodated."""
    ranges = np.array([record.values.spans for record in inventory.records if record.values], float)
    for band in ranges.swapaxes(0, 1):  # where a file has no data in a band, another's range stands in
        known = ~np.isnan(band[:, 0])
        band[~known] = band[known][0] if known.any() else 0
    lows, highs = ranges[..., 0], ranges[..., 1]
    varied = (highs > lows).any(1)
    typical = varied if varied.any() else ~varied  # however many blank tiles there are
    low = np.quantile(lows[typical], 0.1, axis=0, method="higher")
    high = np.quantile(highs[typical], 0.9, axis=0, method="lower")
    slack = np.where(high > low, FAR * (high - low), np.inf)
    far = ((lows < low - slack) | (highs > high + slack)).any(1)
    if far.all():
        far[:] = False
    if warn and (far & varied).any():
        files = [str(inventory.pairs[index].image) for index in np.flatnonzero(far & varied)]
        log.warning(
            "These are clipped to the range of the other images; data.value_range overrides it:%s", listed(files)
        )
    return np.stack([lows[~far].min(0), highs[~far].max(0)], axis=1)


def _hull(spans: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([np.min(spans, axis=0)[:, 0], np.max(spans, axis=0)[:, 1]], axis=1)


def _all_usable(spans: Sequence[np.ndarray], hull: np.ndarray) -> bool:
    widths = np.ptp(spans, axis=-1)
    return bool(((widths == 0) | (widths >= USABLE * np.ptp(hull, axis=-1))).all())


def _joint_range(spans: Sequence[np.ndarray]) -> ValueRange:
    """Per band, though three bands in like units share one range, which keeps their colour balance."""
    hull = _hull(spans)
    shared = np.array([hull.min(), hull.max()])
    if len(hull) == 3 and _all_usable([hull], shared):
        hull = np.tile(shared, (3, 1))
    return tuple((low, high if high > low else low + 1) for low, high in hull.tolist())


def _overlap(spans: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Each band's intersection over union."""
    both = np.array([spans, value_range])
    return (both[..., 1].min(0) - both[..., 0].max(0)).clip(0) / np.ptp(_hull(list(both)), axis=1)


def find_domains(training: Sequence[Inventory], validation: Sequence[Inventory]) -> list[Domain]:
    """Sets share a range as long as each of their bands stays usable in it. The first set's domain comes first."""
    groups: list[list[tuple[Inventory, np.ndarray]]] = []
    for part in (part for inventory in training for part in by_type(inventory).values()):
        spans = _spans(part, warn=True)
        for group in groups:
            joined = [spans, *(other for _, other in group)]
            if _all_usable(joined, _hull(joined)):
                group.append((part, spans))
                break
        else:
            groups.append([(part, spans)])
    domains = [_domain(group) for group in groups]
    if not domains:
        return find_domains(validation, ()) if validation else []
    for part in (part for inventory in validation for part in by_type(inventory).values()):
        spans = _spans(part)
        if np.ptp(spans, axis=1).any() and all(_overlap(spans, each.value_range).max() < FOREIGN for each in domains):
            domains.append(_domain([(part, spans)]))
    return domains


def _domain(group: list[tuple[Inventory, np.ndarray]]) -> Domain:
    found = np.array([record.values.levels for part, _ in group for record in part.records if record.values])
    value_range = _joint_range([spans for _, spans in group])
    return Domain(value_range=value_range, least=found.min(0).tolist(), most=found.max(0).tolist())


def ranges_by_type(inventory: Inventory, domains: Sequence[Domain]) -> dict[str, ValueRange]:
    """A whole set tells its domain more surely than one image, which may just be dark."""
    spans = {name: _spans(part) for name, part in by_type(inventory).items()} if domains else {}
    return {
        name: max((domain.value_range for domain in domains), key=lambda each: _overlap(found, each).sum())
        for name, found in spans.items()
        if len(found) == len(domains[0].value_range)
    }


def bytes_are_8_bit(inventories: Sequence[Inventory]) -> bool:
    """Whether, in these sets, an image of whole numbers from 0 to 255 is sure to come from an 8-bit file."""
    values = [record.values for inventory in inventories for record in inventory.records]
    ranges = np.array([each.spans for each in values if each], float)
    if None in values or not len(ranges):
        return True
    return not ((ranges >= 0) & (ranges <= 255)).all((1, 2)).any()
