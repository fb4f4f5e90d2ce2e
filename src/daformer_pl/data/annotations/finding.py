"""Whether the place of a set's masks holds a labelling tool's export, and which images that labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from daformer_pl.core.errors import UserError, listed
from daformer_pl.data.annotations.exports import may_be_export, read_export
from daformer_pl.data.annotations.label_studio import BRUSH_FILE
from daformer_pl.data.annotations.matching import match_drawings
from daformer_pl.data.annotations.shapes import Drawing
from daformer_pl.data.decoding import is_image
from daformer_pl.data.name_rules import pair_names
from daformer_pl.data.storage import File


class Found(NamedTuple):
    """`drawings` by their images' names, the `spare` ones that have no image, and the `classes` that are declared."""

    drawings: dict[str, Drawing]
    spare: list[str]
    classes: Sequence[str]


def find_drawings(
    images: dict[str, File], files: dict[str, File], location: Path | None, problems: list[str]
) -> Found | None:
    """Among the `files` of `location`. None if its labels are mask images."""
    if not any(map(may_be_export, files)):
        return None
    pictures = {name: file for name, file in files.items() if is_image(name) and not BRUSH_FILE.search(name)}
    if _has_every_mask(images, pictures):  # as Cityscapes has, beside its polygons
        return None
    images = {name: file for name, file in images.items() if not BRUSH_FILE.search(name)}
    faults: list[str] = []
    export = read_export(files, faults)
    drawings, spare = match_drawings(images, export.drawings, files, faults)
    if (
        pictures
        and not any(not drawing.fault for drawing in drawings.values())
        and not _are_the_images(images, pictures)
    ):
        return None
    names = [f"{drawing.names[0]} in {drawing.file}" for drawing in spare]
    if not drawings and not faults:
        if pictures and not export.classes and all(drawing.fault for drawing in spare):
            return None  # images and masks share a folder with some other text
        raise _nothing_labelled(files, location, names, images)
    shapes = [shape for drawing in drawings.values() for shape in drawing.shapes]
    if shapes and all(shape.is_box for shape in shapes):
        raise UserError(f"{location} holds boxes for detection, but no outlines. Export labels for segmentation.")
    problems += faults
    return Found(drawings, names, export.classes)


def _copy_key(name: str, file: File) -> tuple[str, int]:
    return name.rpartition("/")[2], file.version[0]


def _are_the_images(images: dict[str, File], pictures: dict[str, File]) -> bool:
    """Or copies of them, which tools keep beside the labels."""
    known = {_copy_key(*each) for each in images.items()}
    return all(_copy_key(*each) in known for each in pictures.items())


def _has_every_mask(images: dict[str, File], pictures: dict[str, File]) -> bool:
    if _are_the_images(images, pictures):
        return False
    return not pair_names(images, pictures).images


def _nothing_labelled(
    files: dict[str, File], location: Path | None, spare: list[str], images: dict[str, File]
) -> UserError:
    if any(map(BRUSH_FILE.search, files)) and all(name.startswith("task-") for name in spare):
        return UserError(
            f"The brush masks in {location} name Label Studio's tasks, but not their images. Export the project as "
            "JSON too, and put that file in the same folder."
        )
    if not spare:
        return UserError(
            f"There are no labels in {location}. These are read: mask images, COCO or LabelMe JSON, YOLO text files, "
            "and Label Studio's JSON or brush masks."
        )
    return UserError(
        f"{location} labels none of the images, such as {next(iter(images.values()), '')}. It names:"
        f"{listed(spare, 3)}\nSet images to the folder that holds those."
    )
