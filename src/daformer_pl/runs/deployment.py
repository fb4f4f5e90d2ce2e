"""The `predict` and `export` commands."""

import logging
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.options import Config, Options, UserPath
from daformer_pl.core.preprocessing import Pages
from daformer_pl.core.runtime import tune_allocator
from daformer_pl.inference.checkpoint import load_model, save_slim
from daformer_pl.inference.onnx_export import export_onnx
from daformer_pl.inference.predictor import Predictor
from daformer_pl.inference.writing import PredictionWriter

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


def predict(config: Config) -> None:
    settings = PredictSettings.parse(config)
    tune_allocator()
    options = settings.model_dump(
        include={"device", "precision", "flip", "scales", "tile", "overlap", "resize", "value_range", "pages"}
    )
    predictor = Predictor.load(settings.checkpoint, select=settings.bands, **options)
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
    model = load_model(settings.checkpoint)
    if output.suffix == ".onnx":
        log.info("Exporting, which takes from seconds to minutes, by the encoder's depth.")
        log.info(
            "onnxruntime agrees with PyTorch to a relative error of %.1e.",
            export_onnx(model, output, settings.size, settings.resize),
        )
    else:
        save_slim(model, output)
    log.info("Wrote %s (%.0f MB).", output, output.stat().st_size / 1e6)
