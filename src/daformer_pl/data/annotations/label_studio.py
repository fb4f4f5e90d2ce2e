"""Label Studio's exports: JSON or JSON-MIN, and the brush masks, of which there is a file for each region."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from daformer_pl.core.options import Config
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.annotations.shapes import (
    Drawing,
    Export,
    Patch,
    Shape,
    clean,
    ellipse,
    malformed,
    painted,
    png_values,
    polygons,
    rectangle,
    require_size,
    trimmed,
)
from daformer_pl.data.decoding import is_image
from daformer_pl.data.storage import File

BRUSH_FILE = re.compile(r"(?:^|/)task-(\d+)-annotation-(\d+)-by-[^-/]*-[^-/]+-([^/]+)-\d+\.(?:png|npy)$")


def is_label_studio(content: object) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and ({"data", "annotations"} <= first.keys() or "annotation_id" in first)


def read_tasks(file: File, content: list[Config]) -> Export:
    """Of a task's annotations, the newest counts. One that has none, or was skipped, is not labelled."""
    drawings: dict[str, Drawing] = {}
    for task in sorted(content, key=lambda task: task.get("annotation_id") or 0):
        if "annotations" in task:
            done = [each for each in task["annotations"] if not each.get("was_cancelled")]
            if not done:
                continue
            results, data = max(done, key=lambda each: each.get("id", 0))["result"], task["data"]
            regions = [each | each["value"] for each in results if "original_width" in each]
        elif task.get("annotation_id"):
            entries = [each for value in task.values() if isinstance(value, list) for each in value]
            regions, data = [each for each in entries if isinstance(each, dict) and "original_width" in each], task
        else:
            continue
        # With separate <Labels>, a region is two results: one with its shape alone, and one that also has its class.
        regions = [region for region in regions if _label(region)]
        shapes = [shape for region in regions if (shape := _shape(region))]
        size = (int(regions[0]["original_height"]), int(regions[0]["original_width"])) if regions else None
        name = f"task-{task.get('id', len(drawings))}.json"
        drawings[name] = Drawing(file, (*_image_names(data), name), shapes, size, lines=len(regions) - len(shapes))
    return Export(list(drawings.values()))


def _image_names(data: Config) -> Iterator[str]:
    for value in data.values():
        if isinstance(value, str):
            address = urlsplit(value)
            path = parse_qs(address.query)["d"][0] if address.query.startswith("d=") else unquote(address.path)
            if is_image(path):
                yield path.rpartition("/")[2] if "/upload/" in path else path
                return


def _label(region: Config) -> str | None:
    return next((clean(value[0]) for key, value in region.items() if key.endswith("labels") and value), None)


def _shape(region: Config) -> Shape | None:
    label, percent = _label(region) or "", np.array([region["original_width"], region["original_height"]]) / 100
    if "rle" in region:
        return Shape(label, partial(_strokes, bytes(region["rle"])))
    if "points" in region:
        return Shape(label, partial(polygons, [np.array(region["points"], float).reshape(-1, 2) * percent]))
    if "radiusX" in region:
        outline = ellipse((0, 0), (region["radiusX"], region["radiusY"]))
    elif "height" in region:
        outline = rectangle((0, 0), (region["width"], region["height"]))
    elif "x" in region:
        return None
    else:
        raise ValueError(f"a region of {label!r} is not a brush, polygon, rectangle or ellipse")
    angle = math.radians(region.get("rotation") or 0)
    turned = outline * percent @ [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
    return Shape(label, partial(polygons, [turned + percent * (region["x"], region["y"])]))


def _strokes(packed: bytes, size: Size) -> Patch:
    """RGBA bytes as a stream of bits: a header, then runs of one value and rows of several, each after its length."""
    bits = io.StringIO(f"{int.from_bytes(packed):0{8 * len(packed)}b}")

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    total, width, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * size[0] * size[1]:
        raise ValueError(f"a brush mask does not have the size of its image, {size[1]}×{size[0]}")
    values, done = np.zeros(total, np.uint8), 0
    while done < total:
        is_run, length = take(1), take(widths[take(2)]) + 1
        values[done : done + length] = take(width) if is_run else [take(width) for _ in range(length)]
        done += length
    return trimmed(painted(values[3::4].reshape(size)))


def with_brush_files(drawings: Sequence[Drawing], files: dict[str, File]) -> list[Drawing]:
    """The files name a task, not its image. That comes from the JSON export, unless images are named as task-7.jpg."""
    tasks: dict[str, dict[int, list[tuple[str, File]]]] = defaultdict(lambda: defaultdict(list))
    for name, file in files.items():
        if parts := BRUSH_FILE.search(name):
            tasks[f"task-{parts[1]}.json"][int(parts[2])].append((clean(parts[3]), file))
    known = {drawing.names[-1]: drawing for drawing in drawings} if tasks else {}
    result = [drawing for drawing in drawings if drawing.names[-1] not in tasks]
    for task, annotations in tasks.items():
        regions = annotations[max(annotations)]
        exported = known.get(task, Drawing(regions[0][1], (task,)))
        if not exported.shapes:  # the JSON's own also hold the regions that are not painted, and their order
            shapes = [Shape(label, partial(_brush_file, file)) for label, file in regions]
            exported = exported._replace(shapes=shapes, also_from=tuple(file for _, file in regions))
        result.append(exported)
    return result


def _brush_file(file: File, size: Size) -> Patch:
    with malformed(file, "a brush mask"), file.open() as stream:
        values = np.load(stream) if str(file).endswith(".npy") else png_values(stream.read())
        require_size(values.shape, size)
    return trimmed(painted(values))
