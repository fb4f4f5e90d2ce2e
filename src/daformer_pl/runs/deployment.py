"""The `predict` and `export` commands."""

import logging
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.options import Config, Options, Share, UserPath
from daformer_pl.core.preprocessing import Pages
from daformer_pl.core.runtime import tune_allocator
from daformer_pl.inference.checkpoint import Card, TrainedModel, load_model, save_slim
from daformer_pl.inference.onnx_export import Precision, export_onnx
from daformer_pl.inference.predictor import Predictor
from daformer_pl.inference.writing import PredictionWriter
from daformer_pl.runs.real_images import real_images

log = logging.getLogger(__name__)


class PredictSettings(Options):
    checkpoint: UserPath
    plugins: str | list[str] | None
    input: UserPath
    output: UserPath
    overlays: bool
    confidence: bool
    flip: bool
    scales: Annotated[list[Annotated[float, Field(gt=0, le=4)]], Field(min_length=1)]
    tile: PositiveInt | None
    overlap: NonNegativeInt | None
    resize: tuple[PositiveInt, PositiveInt] | None
    scale: Annotated[float, Field(gt=0, le=16)] | None
    bands: tuple[NonNegativeInt, ...] | None
    value_range: tuple[float, float] | None
    pages: Pages | None
    batch_size: PositiveInt | None
    device: str
    precision: str


class ExportSettings(Options):
    checkpoint: UserPath
    plugins: str | list[str] | None
    output: UserPath
    size: tuple[PositiveInt, PositiveInt] | None
    resize: bool
    precision: Annotated[Precision, BeforeValidator(lambda value: str(value).removeprefix("fp"))]
    input: UserPath | None
    min_agreement: Share


def predict(config: Config) -> None:
    settings = PredictSettings.parse(config)
    tune_allocator()
    options = settings.model_dump(
        include={"device", "precision", "flip", "scales", "tile", "overlap", "resize", "value_range", "pages"}
    )
    predictor = Predictor.load(settings.checkpoint, select=settings.bands, scale=settings.scale, **options)
    writer = PredictionWriter(predictor, settings.output, settings.overlays, settings.confidence, settings.batch_size)
    count = writer.run(settings.input)
    log.info("The masks of %d of %d inputs are in %s.", count - len(writer.failures), count, settings.output / "masks")
    if writer.failures:
        raise UserError(f"{len(writer.failures)} failed:{listed(writer.failures)}")


def export(config: Config) -> None:
    settings = ExportSettings.parse(config)
    output: Path = settings.output
    if output.suffix not in (".onnx", ".safetensors"):
        raise UserError(f"output={output} must end in .onnx or .safetensors.")
    if output.resolve() == settings.checkpoint.resolve():
        raise UserError("The output would overwrite the checkpoint. Choose another name.")
    if output.suffix == ".safetensors" and settings.precision != "32":
        raise UserError(f"precision={settings.precision} is for ONNX. Let the output end in .onnx.")
    model = load_model(settings.checkpoint)
    if output.suffix == ".onnx":
        _export_onnx(settings, model)
    else:
        save_slim(model, output)
    log.info("Wrote %s (%.1f MB).", output, output.stat().st_size / 1e6)


def _images(settings: ExportSettings, card: Card) -> list[np.ndarray]:
    """Only int8 cannot do without."""
    try:
        return real_images(card, settings.input, max(settings.size or [0]))
    except UserError as error:
        if settings.input:
            raise
        if settings.precision == "int8":
            raise UserError(f"int8 is calibrated on real images. {error} Pass input=DIR.") from error
        log.warning("Checking on noise only. %s Pass input=DIR to check on real images.", error)
        return []


def _export_onnx(settings: ExportSettings, model: TrainedModel) -> None:
    images = _images(settings, model.card)
    log.info("Exporting, which takes from seconds to minutes, by the encoder's depth.")
    error, agreement = export_onnx(
        model, settings.output, settings.size, settings.resize, settings.precision, images, settings.min_agreement
    )
    if settings.precision == "32" or not agreement:
        log.info("onnxruntime agrees with PyTorch to a relative error of %.1e.", error)
    if agreement:
        log.info(
            "%.2f%% of the pixels of %d samples of real images agree with PyTorch.",
            100 * agreement.share,
            agreement.images,
        )
        timing = 1000 * agreement.seconds, *agreement.size, torch.get_num_threads()
        log.info("Latency: %.1f ms for %d×%d pixels, in onnxruntime on %d CPU thread(s).", *timing)
