"""COCO's instance format, as COCO itself, CVAT, Roboflow and Label Studio write it."""

from collections import defaultdict
from functools import partial

import numpy as np
from pycocotools import mask as coco_mask

from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Config
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.annotations.shapes import (
    Drawing,
    Export,
    Patch,
    Shape,
    clean,
    polygons,
    rectangle,
    require_size,
)
from daformer_pl.data.storage import File


def compacted(entry: Config) -> Config:
    """For the JSON parser: as lists, a large file's outlines would take eight times the memory."""
    if "category_id" in entry and isinstance(rings := entry.get("segmentation"), list) and rings:
        rings = rings if isinstance(rings[0], list) else [rings]
        entry["segmentation"] = [np.array(ring, np.float32).reshape(-1, 2) for ring in rings]
    return entry


def read_coco(file: File, content: Config) -> Export:
    names = {str(each["id"]): clean(each["name"]) for each in content["categories"]}
    sizes = {str(image["id"]): _size(image) for image in content["images"]}
    if len(sizes) < len(content["images"]):
        raise ValueError("two images have the same id")
    shapes, lines = defaultdict(list), dict.fromkeys(sizes, 0)
    for entry in content["annotations"]:
        if "segments_info" in entry:
            raise UserError(f"{file} is in COCO's panoptic format, which is not read. Export instances.")
        image, category = str(entry["image_id"]), str(entry["category_id"])
        if category not in names:
            raise ValueError(f"an object has the category {category}, which is not declared")
        if shape := _shape(entry, names[category]):
            shapes[image].append(shape)
        elif image in lines:
            lines[image] += 1
    drawings = [
        Drawing(file, (str(image["file_name"]),), shapes[key], sizes[key], upright=False, lines=lines[key])
        for key, image in zip(sizes, content["images"], strict=True)
    ]
    # Roboflow heads the list with the project's name, as the parent of the real classes.
    parents = {each.get("supercategory") for each in content["categories"]}
    used = {str(entry["category_id"]) for entry in content["annotations"]}
    headings = {
        str(each["id"])
        for each in content["categories"]
        if each.get("supercategory") == "none" and each["name"] in parents
    }
    return Export(drawings, [name for key, name in names.items() if key in used or key not in headings])


def _size(image: Config) -> Size | None:
    return (int(image["height"]), int(image["width"])) if image.get("height") and image.get("width") else None


def _shape(entry: Config, label: str) -> Shape | None:
    """A crowd is of its class like any object; CVAT marks all that is painted with a brush as one."""
    outline = entry.get("segmentation")
    if isinstance(outline, dict):
        return Shape(label, partial(_runs, outline["counts"], outline["size"]))
    if outline and any(len(ring) > 2 for ring in outline):
        return Shape(label, partial(polygons, outline))
    if outline or not entry.get("bbox"):
        return None
    left, top, width, height = map(float, entry["bbox"])
    return Shape(label, partial(polygons, [rectangle((left, top), (left + width, top + height))]), is_box=True)


def _runs(counts: str | list[int], stated: list[int], size: Size) -> Patch:
    require_size(stated, size)
    runs = {"counts": counts, "size": list(size)}
    if isinstance(counts, list):
        if sum(counts) != size[0] * size[1] or min(counts) < 0:
            raise ValueError("a mask's runs do not add up to its size")
        runs = coco_mask.frPyObjects(runs, *size)
    left, top, width, height = map(int, coco_mask.toBbox(runs))
    inside = coco_mask.decode(runs)[top : top + height, left : left + width]
    # pycocotools leaves the pixels behind a string that ends early unset.
    if inside.max(initial=0) > 1 or np.count_nonzero(inside) != coco_mask.area(runs):
        raise ValueError("a mask's runs do not add up to its size")
    return Patch(inside.view(bool), top, left)
