"""The `suggest` command."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Annotated

import numpy as np
import tifffile
from pydantic import Field, NonNegativeInt
from tqdm import tqdm

from daformer_pl.core.drawing import displayable, overlay, save_picture, sheet
from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.files import atomic_write
from daformer_pl.core.options import Config, Options, UserPath
from daformer_pl.core.preprocessing import Pages, fit
from daformer_pl.core.runtime import tune_allocator
from daformer_pl.data.decoding import IMAGE_SUFFIXES, VIDEO_SUFFIXES, read_raster
from daformer_pl.data.fingerprints import fingerprint
from daformer_pl.data.pairing import list_images
from daformer_pl.data.picture import picture_of
from daformer_pl.data.raster import Raster
from daformer_pl.data.storage import File
from daformer_pl.inference.batching import Frame, predict_frames, read_frames
from daformer_pl.inference.drafts import MARK, CocoDraft, labelme_draft, without_specks
from daformer_pl.inference.predictor import Predictor
from daformer_pl.inference.selection import Candidate, assess, choose, shortlist
from daformer_pl.inference.writing import output_names
from daformer_pl.runs.run_data import content_key, labelled_images, run_of

log = logging.getLogger(__name__)

LIST, SHEET, IMAGES, LABELME, COCO = OUTPUTS = "suggested.txt", "suggested.jpg", "images", "labelme", "coco.json"
THUMBNAIL = 256, 256
SHEET_COLUMNS = 6
PLAIN_SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp"


class SuggestSettings(Options):
    checkpoint: UserPath
    plugins: str | list[str] | None
    input: UserPath
    output: UserPath
    count: Annotated[int, Field(ge=1, le=1000)]
    flip: bool
    bands: tuple[NonNegativeInt, ...] | None
    value_range: tuple[float, float] | None
    pages: Pages | None
    device: str
    precision: str


def suggest(config: Config) -> None:
    settings = SuggestSettings.parse(config)
    output = settings.output
    if settings.checkpoint.suffix == ".onnx":
        raise UserError("suggest needs the model's features, which an ONNX file does not give. Pass its checkpoint.")
    if taken := [name for name in OUTPUTS if (output / name).exists()]:
        raise UserError(f"{output / taken[0]} exists, and drafts there may have been corrected. Choose another output.")
    if output.resolve().is_relative_to(settings.input.resolve()):
        raise UserError(f"The copies in {output} would become part of {settings.input}. Choose an output outside it.")
    files = list_images(settings.input, IMAGE_SUFFIXES + VIDEO_SUFFIXES)
    tune_allocator()
    options = settings.model_dump(include={"device", "precision", "flip", "value_range", "pages"})
    predictor = Predictor.load(settings.checkpoint, select=settings.bands, **options)
    output.mkdir(parents=True, exist_ok=True)  # so that a bad place shows before the long part
    run, failures = run_of(settings.checkpoint), list[str]()
    candidates = shortlist(_candidates(predictor, files, labelled_images(run) if run else set(), failures))
    if candidates:
        chosen = choose(candidates, settings.count)
        _write(predictor, files, chosen, output)
        log.info("Suggested %d images in %s. Their drafts are %s; to correct them:", len(chosen), output / LIST, MARK)
        log.info("  in LabelMe, open %s; in CVAT, upload %s as COCO 1.0.", output / LABELME, output / COCO)
    if failures:
        raise UserError(f"{len(failures)} could not be read, and were left out:{listed(failures)}")
    if not candidates:
        raise UserError(f"Each image in {settings.input} is empty, or was trained on with its labels. Choose others.")


def _candidates(
    predictor: Predictor, files: dict[str, File], labelled: set[str], failures: list[str]
) -> Iterator[Candidate]:
    @lru_cache(maxsize=1)  # the pages of a stack share one
    def content(name: str) -> str:
        return fingerprint(files[name], whole=False)

    skipped = 0
    frames = read_frames(predictor, files, lambda error: failures.append(str(error)), in_parts=True)
    for frame in tqdm(frames, "Assessing", len(files), unit="image"):
        if labelled and content_key(content(frame.name), frame.page) in labelled:
            skipped += 1
        elif frame.real is None or frame.real.any():
            yield assess(predictor, frame)
    if skipped:
        log.info("Left out %d images that the model was trained on with their labels.", skipped)


def _write(predictor: Predictor, files: dict[str, File], chosen: list[Candidate], output: Path) -> None:
    labels, coco, cells = predictor.labels, CocoDraft(predictor.labels), []
    names = [each.name if each.page is None else f"{each.name}/{each.page:06}.tif" for each in chosen]
    stems = output_names(names)
    for rank, (each, name) in enumerate(zip(tqdm(chosen, "Drafting", unit="image"), names, strict=True), 1):
        file = files[each.name]
        raster = read_raster(file, each.page)
        with atomic_write(output / IMAGES / name) as copy, file.open() as original:
            if each.page is None:
                shutil.copyfileobj(original, copy)
            else:
                _write_tiff(copy, raster)
        frame = Frame(name, *predictor.conform(raster, str(file)))
        ((_, result),) = predict_frames(predictor, [frame], 1, confidence=False)
        mask, picture = without_specks(result.mask), displayable(frame.pixels)
        is_plain = raster.pixels.dtype == np.uint8 and name.lower().endswith(PLAIN_SUFFIXES)
        image_path = "../" * (1 + name.count("/")) + f"{IMAGES}/{name}"
        draft = labelme_draft(mask, labels, image_path, None if is_plain else picture)
        _save(output / LABELME / f"{stems[name]}.json", json.dumps(draft))
        coco.add(name, mask)
        caption = f"{rank}. {name[-34:]}".encode(errors="replace").decode()
        cells += [(caption, fit(picture, THUMBNAIL)), (MARK, fit(overlay(picture, mask, labels), THUMBNAIL))]
    _save(output / COCO, json.dumps(coco.content()))
    save_picture(output / SHEET, sheet([cells[at : at + SHEET_COLUMNS] for at in range(0, len(cells), SHEET_COLUMNS)]))
    places = (f"{files[each.name]}" + ("" if each.page is None else f"/{each.page:06}") for each in chosen)
    _save(output / LIST, "".join(f"{place}\n" for place in places))


def _write_tiff(file: IO[bytes], raster: Raster) -> None:
    pixels = picture_of(raster).pixels
    tifffile.imwrite(
        file,
        pixels,
        photometric="rgb" if pixels.shape[2:] == (3,) else "minisblack",
        planarconfig="contig" if pixels.ndim == 3 else None,
        extratags=[] if raster.no_data is None else [("GDAL_NODATA", "s", 0, str(raster.no_data), True)],
    )


def _save(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(os.fsencode(text))
