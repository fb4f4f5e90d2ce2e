"""Whether the files of all sets mean the same by their bands, colours and orientation."""

from collections import Counter
from collections.abc import Iterator, Sequence

from daformer_pl.data.inspection import STORED, UPRIGHT
from daformer_pl.data.inventory import Inventory
from daformer_pl.data.mask_values import WHITE, WHITE_REMEDY
from daformer_pl.data.raster import QUARTER_TURNS
from daformer_pl.data.storage import File


def usual_bands(inventories: Sequence[Inventory]) -> int:
    counts = Counter(record.bands for inventory in inventories for record in inventory.records)
    return counts.most_common(1)[0][0] if counts else 3


def inconsistencies(inventories: Sequence[Inventory]) -> list[str]:
    unsettled = [each for each in inventories if not (each.image_set.public or each.image_set.settled)]
    doubts = [record.doubt for inventory in unsettled for record in inventory.records if record.doubt]
    problems = [*_odd_bands(inventories), *(doubts or _moved_colours(unsettled))]
    problems += [problem for inventory in inventories for problem in _resized_windows(inventory)]
    for inventory in unsettled:
        problems += [*_unsure_rotations(inventory), *_two_foregrounds(inventory), *_clear_ground(inventory)]
    return problems


def _resized_windows(inventory: Inventory) -> list[str]:
    return [
        f"{pair.image} is a large raster, which is read in windows at its own scale. Remove resize from its set."
        for pair, record in zip(inventory.pairs, inventory.records, strict=True)
        if record.is_window and inventory.image_set.box
    ]


def _odd_bands(inventories: Sequence[Inventory]) -> list[str]:
    bands = usual_bands(inventories)
    return [
        f"{pair.image} has {record.bands} bands (counting transparency), but most images have {bands}. "
        "Choose the bands to use, as in data.bands=[0,1,2]."
        + (" If its pages are a stack of images, pass data.pages=images." if record.pages > 1 else "")
        for inventory in inventories
        for pair, record in zip(inventory.pairs, inventory.records, strict=True)
        if record.bands != bands
    ]


def _moved_colours(inventories: Sequence[Inventory]) -> Iterator[str]:
    """Sets that map their values differently have said that their indices differ."""
    first_uses: dict[str, dict[str, tuple[int, int, File | None]]] = {}
    for inventory in inventories:
        first_use = first_uses.setdefault(repr(inventory.image_set.values), {})
        for pair, record in zip(inventory.pairs, inventory.records, strict=True):
            for colour, (index, class_id) in (record.legend or {}).items():
                first_index, first_class, first_file = first_use.setdefault(colour, (index, class_id, pair.mask))
                if first_class != class_id:
                    yield (
                        f"{pair.mask} has the colour {colour} at palette index {index}, but {first_file} has it at "
                        f"{first_index}. Read the masks by colour, with 'data.colours={{NAME:[R,G,B],…}}', or, if one "
                        "set's indices are right as they are, put 'values: {0: NAME, 1: NAME, …}' beside its masks."
                    )
                    return


def _unsure_rotations(inventory: Inventory) -> list[str]:
    """An oblong image that is turned by a quarter shows, by its size, how the set's masks were drawn."""
    turned = [
        (pair, record)
        for pair, record in zip(inventory.pairs, inventory.records, strict=True)
        if pair.mask and 1 < record.orientation <= 8
    ]
    shown = any(record.orientation in QUARTER_TURNS and record.height != record.width for _, record in turned)
    if shown or inventory.image_set.mask_orientation:
        return []
    return [f"{pair.image} is turned by an EXIF tag that its mask lacks. {UPRIGHT} {STORED}" for pair, _ in turned]


def _clear_ground(inventory: Inventory) -> list[str]:
    with_ground = [record for record in inventory.records if record.cutout or 0 in record.classes]
    if inventory.pairs[0].mask is None or not with_ground or not all(record.cutout for record in with_ground):
        return []
    return [
        f"The images of {inventory.image_set.title} are transparent, which means no data, wherever their masks have "
        "the first class. To learn it there, pass 'data.bands=[0,1,2]'; otherwise map it to ignore with data.values."
    ]


def _two_foregrounds(inventory: Inventory) -> list[str]:
    files = {record.foreground: pair.mask for pair, record in zip(inventory.pairs, inventory.records, strict=True)}
    if not {1, WHITE} <= files.keys():
        return []
    return [f"{files[WHITE]} holds 0 and 255, but {files[1]} holds the value 1. {WHITE_REMEDY}"]
