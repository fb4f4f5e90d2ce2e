"""The classes of labels that name them, for a run that is given none."""

import logging
from collections.abc import Sequence

from daformer_pl.core.errors import UserError
from daformer_pl.data.annotations.finding import Found, find_drawings
from daformer_pl.data.annotations.painting import class_names
from daformer_pl.data.description import ImageSet
from daformer_pl.data.pairing import list_images
from daformer_pl.data.storage import list_files

log = logging.getLogger(__name__)


def _drawings(image_set: ImageSet) -> Found | None:
    if not (image_set.images and image_set.masks):
        return None
    problems: list[str] = []
    found = find_drawings(list_images(image_set.images), list_files(image_set.masks), image_set.masks, problems)
    problems += [drawing.fault for drawing in found.drawings.values() if drawing.fault] if found else []
    if problems:
        raise UserError(problems[0])
    return found


def named_classes(trained: Sequence[ImageSet], others: Sequence[ImageSet]) -> list[str]:
    """The background, the classes that the `trained` sets declare, and then the other labels by the alphabet.

    The `others` add none, so that a misspelt name in them is an error.
    """
    exports = list(map(_drawings, trained))
    if not exports or not all(exports):
        raise UserError("Name the classes in the order of their ids, as in 'data.classes=[background,road]'.")
    names: dict[str, None] = {}
    for image_set, found in zip(trained, filter(None, exports), strict=True):
        drawn = sorted({shape.label for drawing in found.drawings.values() for shape in drawing.shapes})
        names |= dict.fromkeys(class_names([*found.classes, *drawn], image_set.rename or {}, image_set.background))
    if len(names) < 2:
        raise UserError(f"{trained[0].masks} has no objects with an area, so there is nothing to learn. Label some.")
    for image_set in others if len(names) > 2 else ():
        by_name = image_set.values and all(isinstance(each, str) for each in image_set.values.values())
        if not by_name and not _drawings(image_set):
            raise UserError(
                f"The masks of {image_set.title} hold numbers, not names. Give the classes in the order of those "
                f"numbers, as in 'data.classes=[{','.join(names)}]'."
            )
    log.info("The classes are those of the labels: %s.", ", ".join(names))
    return list(names)
