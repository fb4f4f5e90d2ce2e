"""From a drawing to class ids, by the names of its shapes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from daformer_pl.core.errors import UserError
from daformer_pl.core.files import digest
from daformer_pl.core.labels import IGNORE, LabelSet, is_background
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.annotations.shapes import Drawing, Shape, malformed
from daformer_pl.data.mask_values import IGNORED, OTHER
from daformer_pl.data.masks import Mask

BACKGROUND = "background"
HIDDEN = 0.9  # of a shape
MOST_UNDRAWN = 0.25  # of an image in which every class, the first too, is drawn


def _is_ignored(name: str) -> bool:
    return name.strip("_") == IGNORED


def class_names(labels: Iterable[str], rename: Mapping[str, str], background: str | None) -> list[str]:
    """The classes of an export with these labels, the background first."""
    names = [rename.get(label, rename.get(OTHER, label)) for label in labels]
    if background != IGNORED:
        names = [background or BACKGROUND, *(name for name in names if not is_background(name))]
    return [name for name in dict.fromkeys(names) if not _is_ignored(name)]


class Painter:
    """For the drawings of one set, in which the labels `drawn` occur. See `ImageSet` for `rename` and `background`."""

    def __init__(self, labels: LabelSet, drawn: set[str], rename: Mapping[str, str], background: str | None) -> None:
        self.labels, self.rename = labels, rename
        named = [name for name in labels.names if is_background(name)]
        self.ground = self._given(background, "background") if background else labels.ids(named or labels.names)[0]
        self.ids = {label: self._class_id(label) for label in sorted(drawn)}
        # If the first class is drawn like any other, nothing says that it is also what lies between the shapes.
        self.is_unsure = not (background or named) and any(
            rename.get(label, label) == labels.names[0] for label in drawn
        )
        self.identity = digest(labels.names, self.ids, self.ground, self.is_unsure)

    def _given(self, name: str, key: str) -> int:
        if name in self.labels.names:
            return self.labels.names.index(name)
        if _is_ignored(name):
            return IGNORE
        raise UserError(f"data.{key}: there is no class {name!r}. Choose from: {', '.join(self.labels.names)}, ignore.")

    def _class_id(self, label: str) -> int | None:
        is_known = label in self.labels.names or is_background(label) or _is_ignored(label)
        name = self.rename.get(label, label if is_known else self.rename.get(OTHER))
        if name is None:
            return None
        return self.ground if is_background(name) and name not in self.labels.names else self._given(name, "rename")

    def __call__(self, drawing: Drawing, size: Size, real: np.ndarray | None = None) -> Mask:
        """`real` marks the pixels that have data, and so need a label."""
        if drawing.fault:
            raise UserError(drawing.fault)
        ids = [self.ids[shape.label] for shape in drawing.shapes]
        if None in ids:
            label = drawing.shapes[ids.index(None)].label
            raise UserError(
                f"{drawing.file} has the unknown class {label!r}. The classes are: {', '.join(self.labels.names)}. "
                f"Add it to data.classes, or map it with 'data.rename={{{label}:NAME}}', where NAME may be ignore."
            )
        with malformed(drawing.file, f"the labels of {drawing.names[0]}"):
            owners = _owners(drawing.shapes, size)
        ids = [IGNORE if shape.is_box else found for shape, found in zip(drawing.shapes, ids, strict=True)]
        mask = Mask(np.array([IGNORE if self.is_unsure else self.ground, *ids], np.uint8)[owners])
        needed = owners.size if real is None else np.count_nonzero(real)
        if self.is_unsure and np.count_nonzero(owners) < (1 - MOST_UNDRAWN) * needed:
            first = self.labels.names[0]
            return mask._replace(
                doubt=f"{drawing.file} has pixels that no shape covers, and no class is named background. Add it to "
                f"data.classes, or say what they are: data.background={first}, or data.background=ignore."
            )
        return mask


def _owners(shapes: Sequence[Shape], size: Size) -> np.ndarray:
    """For each pixel, the number from 1 of the shape on top, or 0.

    Later shapes cover earlier ones, but larger ones never hide a shape. Mere boxes lie beneath all outlines.
    """
    owners = np.zeros(size, np.min_scalar_type(len(shapes)))
    areas = np.zeros(len(shapes) + 1, np.int64)
    boxes = {}
    for number, shape in sorted(enumerate(shapes, 1), key=lambda each: not each[1].is_box):
        patch = shape.patch(size)
        np.putmask(owners[patch.box], patch.inside, number)
        if not shape.is_box:
            areas[number], boxes[number] = np.count_nonzero(patch.inside), patch.box
    covered = [
        number
        for number, box in boxes.items()
        if np.count_nonzero(owners[box] == number) < (1 - HIDDEN) * areas[number]
    ]
    for number in covered:  # filled anew, as all patches at once might not fit in memory
        patch = shapes[number - 1].patch(size)
        beneath_larger = patch.inside & (areas[owners[patch.box]] > areas[number])
        if np.count_nonzero(beneath_larger) > HIDDEN * areas[number]:
            np.putmask(owners[patch.box], beneath_larger, number)
    return owners
