"""Telling by their content which tool wrote the files in a place, and reading them."""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from tqdm import tqdm

from daformer_pl.core.errors import UserError
from daformer_pl.data.annotations.coco import compacted, read_coco
from daformer_pl.data.annotations.label_studio import BRUSH_FILE, is_label_studio, read_tasks, with_brush_files
from daformer_pl.data.annotations.labelme import read_labelme
from daformer_pl.data.annotations.shapes import Export, malformed
from daformer_pl.data.annotations.yolo import find_names, is_yolo, read_yolo
from daformer_pl.data.storage import File, read_text


def is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def may_be_export(name: str) -> bool:
    return is_json(name) or is_yolo(name) or bool(BRUSH_FILE.search(name))


def read_export(files: dict[str, File], problems: list[str]) -> Export:
    """All of the files' drawings. Other JSON is passed over; that which is broken goes to `problems`."""
    documents, faults = _read_documents(tuple(file for name, file in files.items() if is_json(name)))
    problems += faults
    drawings = with_brush_files([drawing for export in documents for drawing in export.drawings], files)
    if not drawings and (texts := tuple(file for name, file in files.items() if is_yolo(name))):
        return _read_texts(texts, find_names(texts[0]))
    return Export(drawings, list(dict.fromkeys(chain.from_iterable(export.classes for export in documents))))


# A command reads its labels for their classes and again for the scan. A `File` changes with its content.
_read_texts = lru_cache(maxsize=4)(read_yolo)


@lru_cache(maxsize=4)
def _read_documents(files: Sequence[File]) -> tuple[list[Export], list[str]]:
    documents, faults = [], []
    for file in tqdm(files, desc="Reading labels", unit="file", delay=1, leave=False):
        try:
            documents.append(_read_document(file))
        except UserError as error:
            faults.append(str(error))
    return documents, faults


def _read_document(file: File) -> Export:
    with malformed(file, "JSON"):
        content = json.loads(read_text(file), object_hook=compacted, strict=False)
    if isinstance(content, dict) and "shapes" in content:
        with malformed(file, "LabelMe's labels"):
            return read_labelme(file, content)
    if isinstance(content, dict) and len({"images", "annotations", "categories"} & content.keys()) > 1:
        with malformed(file, "COCO labels"):
            return read_coco(file, content)
    if is_label_studio(content):
        with malformed(file, "Label Studio's labels"):
            return read_tasks(file, content)
    return Export()
