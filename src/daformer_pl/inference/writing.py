"""Predictions for files, folder trees and videos, written as masks and overlays."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rasterio.windows import Window
from tqdm import tqdm

from daformer_pl.core.drawing import encoded_picture, overlay
from daformer_pl.core.errors import UserError, first_line, import_extra
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.decoding import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_image
from daformer_pl.data.geo import map_writer
from daformer_pl.data.own_output import PREDICTION_FOLDERS, Ledger
from daformer_pl.data.pairing import list_images
from daformer_pl.data.raster import NeedsWindows
from daformer_pl.data.storage import File, list_files
from daformer_pl.inference.batching import Frame, georeference_of, in_background, predict_frames, read_frames
from daformer_pl.inference.encoding import image_files, legend, map_files, maps_of, world_files
from daformer_pl.inference.large import Preview, predict_windows
from daformer_pl.inference.predictor import Predictor, Result

log = logging.getLogger(__name__)

CLASSES_FILE = "classes.json"


def output_names(names: list[str]) -> dict[str, str]:
    """Without the suffix, unless that would give two inputs (a.jpg, a.png) one output."""
    stems = {name: name.rpartition(".")[0] for name in names}
    while True:
        counts = Counter(stem.casefold() for stem in stems.values())
        clashing = [name for name, stem in stems.items() if counts[stem.casefold()] > 1 and stem != name]
        if not clashing:
            return stems
        stems.update({name: name for name in clashing})


@dataclass
class PredictionWriter:
    predictor: Predictor
    output: Path
    overlays: bool = True
    confidence: bool = False
    batch_size: int | None = None
    failures: list[str] = field(default_factory=list)

    def run(self, location: Path) -> int:
        """Returns the number of inputs. Those that could not be read end up in `failures`."""
        self.files = files = self._inputs(location)
        self.names = output_names(list(files))
        self.ledger = Ledger(self.output)
        self._require_own_output()
        labels = self.predictor.labels
        classes = [
            {"id": index, "name": name, "colour": labels.palette[index]} for index, name in enumerate(labels.names)
        ]
        self._save({CLASSES_FILE: f"{json.dumps(classes, indent=2, ensure_ascii=False)}\n".encode()})

        images = {name: file for name, file in files.items() if is_image(name)}
        large: dict[File, Size] = {}

        def not_read(error: UserError) -> None:
            if isinstance(error, NeedsWindows):
                large[error.file] = error.size
            else:
                self._fail(error)

        results = self._predicted(read_frames(self.predictor, images, not_read))
        for _ in tqdm(in_background(self._save_image, results), total=len(images), unit="image", disable=not images):
            pass
        for name, file in images.items():
            if file in large:
                try:
                    self._predict_raster(file, large[file], self.names[name])
                except UserError as error:
                    self._fail(error)
        for name in sorted(files.keys() - images.keys()):
            self._predict_video(files[name], self.names[name])
        return len(files)

    def _inputs(self, location: Path) -> dict[str, File]:
        ours = [self.output / name for name in PREDICTION_FOLDERS]
        if any(location.resolve().is_relative_to(path.resolve()) for path in ours):
            raise UserError(f"The results would overwrite the input {location}. Choose another output.")
        return list_images(location, IMAGE_SUFFIXES + VIDEO_SUFFIXES)

    def _require_own_output(self) -> None:
        """Before any work: no file to be replaced has been edited, and no labels will be mixed with predictions."""
        self.ledger.require_ours(CLASSES_FILE)
        stems = set(self.names.values())
        for subfolder in PREDICTION_FOLDERS:
            for name in list_files(self.output / subfolder) if (self.output / subfolder).exists() else ():
                path = f"{subfolder}/{name}"
                if not is_image(name) and path not in self.ledger:
                    continue
                if path not in self.ledger or stems & {name.rpartition(".")[0], name.rpartition("/")[0]}:
                    self.ledger.require_ours(path)

    def _fail(self, error: UserError) -> None:
        self.failures.append(str(error))
        log.error("%s", error)

    def _predicted(self, frames: Iterator[Frame]) -> Iterator[tuple[Frame, Result]]:
        return predict_frames(self.predictor, frames, self.batch_size, self.confidence)

    def _save(self, files: dict[str, bytes]) -> None:
        for path, content in files.items():
            with self.ledger.writing(path) as staged:
                staged.write_bytes(content)

    def _save_image(self, predicted: tuple[Frame, Result]) -> None:
        frame, result = predicted
        name, file = self.names[frame.name], self.files[frame.name]
        self._save(image_files(name, file, frame, result, self.predictor.labels, self.overlays))

    def _predict_raster(self, file: File, size: Size, name: str) -> None:
        """The maps as GeoTIFFs, written window by window, and a reduced overlay."""
        labels, preview, georeference = self.predictor.labels, Preview(size), georeference_of(file)
        with ExitStack() as stack:
            writers = {}
            for subfolder in ("masks", "confidence") if self.confidence else ("masks",):
                staged = stack.enter_context(self.ledger.writing(f"{subfolder}/{name}.tif"))
                writer = map_writer(staged.absolute(), size, georeference, *legend(subfolder, labels))
                writers[subfolder] = stack.enter_context(writer)
            for box, pixels, result in predict_windows(self.predictor, file, size, self.confidence):
                for subfolder, values in maps_of(result).items():
                    writers[subfolder].write(values, 1, window=Window.from_slices(*box))
                preview.add(box, pixels, result.mask, labels)
        self._save(world_files(name, file, ".tfw"))
        if self.overlays:
            self._save({f"overlays/{name}.jpg": encoded_picture(preview.picture, ".jpg")})

    def _predict_video(self, file: File, name: str) -> None:
        """One mask per frame, and the overlays as a video."""
        try:
            av = import_extra("av", "video")
            from daformer_pl.data.video import VideoReader
            from daformer_pl.inference.video import video_writer

            try:
                with file.open() as stream, VideoReader(stream) as video:
                    conform = self.predictor.preprocessing.conform
                    frames = (Frame(name, conform(pixels, str(file)), time=time) for time, pixels in video)
                    results = tqdm(self._predicted(frames), name, video.length, unit="frame")
                    with ExitStack() as stack:
                        if self.overlays:
                            staged = stack.enter_context(self.ledger.writing(f"overlays/{name}.mp4"))
                            write = stack.enter_context(video_writer(staged, video))
                        for index, (frame, result) in enumerate(results):
                            self._save(map_files(f"{name}/{index:06}", frame, result, self.predictor.labels))
                            if self.overlays:
                                write(overlay(frame.pixels, result.mask, self.predictor.labels), frame.time)
            except (av.FFmpegError, IndexError) as error:
                raise UserError(f"{file} cannot be read as a video ({first_line(error)}).") from error
        except UserError as error:
            self._fail(error)
