"""Whether the files of all sets mean the same by their bands and colours."""

from collections import Counter
from collections.abc import Iterator, Sequence

from daformer_pl.data.inventory import Inventory


def usual_bands(inventories: Sequence[Inventory]) -> int:
    counts = Counter(record.bands for inventory in inventories for record in inventory.records)
    return counts.most_common(1)[0][0] if counts else 3


def inconsistencies(inventories: Sequence[Inventory]) -> list[str]:
    return [*_odd_bands(inventories), *_moved_colours(inventories)]


def _odd_bands(inventories: Sequence[Inventory]) -> list[str]:
    bands = usual_bands(inventories)
    return [
        f"{pair.image} has {record.bands} bands (counting transparency), but most images have {bands}. "
        "Choose the bands to use, as in data.bands=[0,1,2]."
        for inventory in inventories
        for pair, record in zip(inventory.pairs, inventory.records, strict=True)
        if record.bands != bands
    ]


def _moved_colours(inventories: Sequence[Inventory]) -> Iterator[str]:
    for inventory in (each for each in inventories if not each.image_set.public):
        first_use: dict[str, tuple[int, object]] = {}
        for pair, record in zip(inventory.pairs, inventory.records, strict=True):
            for colour, index in record.legend.items():
                if (first := first_use.setdefault(colour, (index, pair.mask)))[0] != index:
                    yield (
                        f"{pair.mask} has the colour {colour} at palette index {index}, but {first[1]} has it at "
                        f"{first[0]}. Read the masks by colour, with 'data.colours={{NAME:[R,G,B],…}}'."
                    )
                    return
