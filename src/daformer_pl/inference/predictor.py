"""Segmenting images with a trained model."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.core.preprocessing import Conformed, Preprocessing, Size
from daformer_pl.core.runtime import autocast, default_device, resolve_precision
from daformer_pl.data.decoding import pillow_raster, read_pages, read_raster
from daformer_pl.data.picture import picture_of
from daformer_pl.data.raster import MAX_PIXELS, Raster
from daformer_pl.data.storage import File
from daformer_pl.inference.onnx_network import load_for_prediction
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.models.tiling import averaged, segment


class Result(NamedTuple):
    mask: np.ndarray  # H×W uint8 class ids, and 255 where the image has no data
    confidence: np.ndarray | None  # H×W float32

    def only_where(self, real: np.ndarray | None) -> "Result":
        if real is None:
            return self
        confidence = None if self.confidence is None else self.confidence * real
        return Result(np.where(real, self.mask, np.uint8(IGNORE)), confidence)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """`Predictor.load(checkpoint)(image)` gives the class ids, at the image's size.

    `flip` and `scales` average the probabilities over a mirrored view and over rescaled ones.
    """

    network: Segmentor
    labels: LabelSet
    preprocessing: Preprocessing
    precision: str = "auto"
    flip: bool = False
    scales: Sequence[float] = (1.0,)

    @classmethod
    def load(
        cls,
        checkpoint: str | Path,
        device: str = "auto",
        precision: str = "auto",
        flip: bool = False,
        scales: Sequence[float] = (1.0,),
        **preprocessing: Any,
    ) -> Self:
        """Further arguments (`tile`, `overlap`, `resize`, `scale`, `select`, …) change `Preprocessing`."""
        network, card, _ = load_for_prediction(checkpoint)
        try:
            network.to(default_device() if device == "auto" else device).eval()
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"Cannot use device={device} ({first_line(error)}). Try device=cpu.") from error
        precision = resolve_precision(precision, network.mean.device.type)
        return cls(network, card.labels, card.preprocessing.changed(**preprocessing), precision, flip, scales)

    def __call__(self, image: str | Path | np.ndarray | Image.Image) -> np.ndarray:
        """`image` is a file, a Pillow image, or an H×W or H×W×C array in RGB order."""
        return self.predict(image).mask

    def predict(self, image: str | Path | np.ndarray | Image.Image, confidence: bool = False) -> Result:
        name = "The image"
        if isinstance(image, str | Path):
            name = str(image)
            page, raster = next(self.images_in(File(name)))
            if page is not None:
                raise UserError(f"{name} is a stack of {raster.pages} images. Pass each, or use daformer_pl.predict.")
        elif isinstance(image, Image.Image):
            raster = pillow_raster(image)
        elif isinstance(image, np.ndarray) and image.ndim in (2, 3) and 0 < np.prod(image.shape[:2]) <= MAX_PIXELS:
            raster = Raster(image, alpha=image.shape[2:] in ((2,), (4,)))
        else:
            raise UserError(f"Pass one image as a path, or as an H×W or H×W×C array of up to {MAX_PIXELS:,} pixels.")
        pixels, real = self.conform(raster, name)
        prepared = self.preprocessing.fit(pixels)
        return self.predict_prepared([prepared], pixels.shape[:2], confidence)[0].only_where(real)

    def images_in(self, file: File) -> Iterator[tuple[int | None, Raster]]:
        """The pages of a stack with their numbers, or the whole file."""
        how, pages = self.preprocessing, read_pages(file)
        first = next(pages)
        fits_as_bands = first.pages == how.bands != 3 or (how.pages is None and len(set(how.select or ())) > 1)
        if first.is_stack("bands" if fits_as_bands else how.pages):
            yield from enumerate(chain([first], pages))
            return
        if first.pages > 1 and first.pages != how.bands and not how.select:
            raise UserError(
                f"{file} has {first.pages} pages, but the model takes {how.bands} bands. If they are a stack of "
                "images, pass pages=images; if they are bands, choose some with bands=[0,1,2]."
            )
        yield None, first if first.pages == 1 else read_raster(file)

    def conform(self, raster: Raster, name: str) -> Conformed:
        how = self.preprocessing
        return how.conform_picture(*picture_of(raster, how.select, how.bands), name)

    @torch.inference_mode()
    def predict_prepared(self, images: Sequence[np.ndarray], size: Size, confidence: bool = False) -> list[Result]:
        """For equally large images that are conformed and resized already. The results have `size`."""
        device, tiling = self.network.mean.device, self.preprocessing
        batch = torch.from_numpy(np.stack(images)).to(device)
        with autocast(self.precision, device.type):
            network = averaged(self.network, self.flip, self.scales)
            classes, certainty = segment(
                network, batch, size, tiling.tile, tiling.overlap, confidence, self.network.grid
            )
        confidences = [None] * len(images) if certainty is None else list(certainty.cpu().numpy())
        return list(map(Result, classes.cpu().numpy(), confidences))
