"""Segmenting images with a trained model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image, ImageOps

from daformer_pl.data.decoding import MAX_PIXELS, read_image
from daformer_pl.data.storage import File
from daformer_pl.errors import UserError, first_line
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.labels import LabelSet
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.models.tiling import averaged, segment
from daformer_pl.preprocessing import Preprocessing, Size, fit
from daformer_pl.runtime import autocast, default_device, resolve_precision


class Result(NamedTuple):
    mask: np.ndarray  # H×W uint8 class ids
    confidence: np.ndarray | None  # H×W float32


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
        """Further arguments (`tile`, `overlap`, `resize`, `select`, `value_range`) change the `Preprocessing`."""
        network, card, _ = load_model(checkpoint)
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
            name, image = str(image), read_image(File(str(image)))
        elif isinstance(image, Image.Image):
            image = ImageOps.exif_transpose(image)
            image = np.asarray(image.convert("RGB") if image.mode in ("1", "P", "CMYK", "YCbCr") else image)
        if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or not 0 < image[..., :1].size <= MAX_PIXELS:
            raise UserError(f"Pass one image as a path, or as an H×W or H×W×C array of up to {MAX_PIXELS:,} pixels.")
        prepared = fit(self.preprocessing.conform(image, name), self.preprocessing.resize)
        return self.predict_prepared([prepared], image.shape[:2], confidence)[0]

    @torch.inference_mode()
    def predict_prepared(self, images: Sequence[np.ndarray], size: Size, confidence: bool = False) -> list[Result]:
        """For equally large images that are conformed and resized already. The results have `size`."""
        device, tiling = self.network.mean.device, self.preprocessing
        batch = torch.from_numpy(np.stack(images)).to(device)
        with autocast(self.precision, device.type):
            network = averaged(self.network, self.flip, self.scales)
            classes, certainty = segment(network, batch, size, tiling.tile, tiling.overlap, confidence)
        confidences = [None] * len(images) if certainty is None else list(certainty.cpu().numpy())
        return list(map(Result, classes.cpu().numpy(), confidences))
