"""YOLO's text files, one for each image: on each line a class's number, and an outline in shares of the sides."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML, YAMLError

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.data.annotations.shapes import Drawing, Export, Shape, clean, malformed, polygons, rectangle
from daformer_pl.data.storage import File, list_files, read_text

NAME_FILES = "data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names"
LEVELS = 4  # folders in which they are looked for, from that of the labels upwards
_OTHER_TEXT = re.compile(r"(?:^|/)(?:classes|labels|train|val|valid|test|license|readme[^/]*)\.txt$", re.IGNORECASE)


def is_yolo(name: str) -> bool:
    return name.lower().endswith(".txt") and not _OTHER_TEXT.search(name)


def find_names(labels: File) -> File | None:
    for folder in Path(str(labels)).parents[:LEVELS]:
        for name in NAME_FILES:
            with suppress(UserError):
                if found := list_files(folder / name).get(name):
                    return found
    return None


def read_yolo(files: Sequence[File], names_file: File | None) -> Export:
    if names_file is None:
        fault = (
            f"The text files in {Path(str(files[0])).parent} look like YOLO labels, but nothing names their classes. "
            "Put the export's data.yaml, with 'names: [NAME, …]', in that folder or the one above it."
        )
        return Export([Drawing(file, (Path(str(file)).name,), fault=fault) for file in filter(_is_numbers, files)])
    names = _names(names_file)
    return Export([_drawing(file, names, names_file) for file in files], [names[key] for key in sorted(names)])


def _is_numbers(file: File) -> bool:
    with malformed(file, "text"), file.open() as stream:
        return not re.search(rb"[a-df-z]", stream.read(256))


def _names(file: File) -> dict[int, str]:
    with malformed(file, "YOLO's class names"):
        text = read_text(file)
        if not str(file).endswith((".yaml", ".yml")):
            return dict(enumerate(map(clean, text.rstrip().splitlines())))
        try:
            settings = YAML(typ="base").load(text)  # which leaves names such as "no" and "007" as they are
        except YAMLError as error:
            raise ValueError(first_line(error)) from error
        if "kpt_shape" in settings:
            raise UserError(f"{file} describes key points, not outlines. Export the labels for segmentation.")
        names = settings["names"]
        if isinstance(names, str):
            raise ValueError("'names' is not a list")
        return {int(key): clean(name) for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}


def _drawing(file: File, names: dict[int, str], names_file: File) -> Drawing:
    drawing = Drawing(file, (Path(str(file)).name,), also_from=(names_file,))
    try:
        with malformed(file, "YOLO labels"):
            rows = [np.array(line.split(), np.float32) for line in read_text(file).splitlines() if line.strip()]
            if unknown := [row[0] for row in rows if row[0] not in names]:
                raise UserError(f"{file} has the class number {unknown[0]:g}, which {names_file} lacks. Add its name.")
            return drawing._replace(shapes=[_shape(names[int(row[0])], row[1:]) for row in rows])
    except UserError as error:
        return drawing._replace(fault=str(error))


def _shape(label: str, numbers: np.ndarray) -> Shape:
    if len(numbers) % 2 or len(numbers) < 4:
        raise ValueError("a line is not a class followed by pairs of x and y")
    if not np.abs(numbers).max() < 2:
        raise ValueError("its points are not shares of the width and height, from 0 to 1")
    points = numbers.reshape(-1, 2)
    if is_box := len(points) == 2:
        points = rectangle(points[0] - points[1] / 2, points[0] + points[1] / 2)
    return Shape(label, partial(polygons, [points], relative=True), is_box)
