"""Predictions for files, folder trees and videos, written as masks and overlays."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from daformer_pl.core.drawing import overlay
from daformer_pl.core.errors import UserError, first_line, import_extra
from daformer_pl.data.decoding import IMAGE_SUFFIXES, is_image
from daformer_pl.data.own_output import PREDICTION_FOLDERS, Ledger
from daformer_pl.data.pairing import list_images
from daformer_pl.data.storage import File, list_files
from daformer_pl.inference.batching import Frame, in_background, predict_frames, read_frames
from daformer_pl.inference.encoding import image_files, map_files
from daformer_pl.inference.predictor import Predictor, Result

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")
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
        results = self._predicted(read_frames(self.predictor, images, self._fail))
        for _ in tqdm(in_background(self._save_image, results), total=len(images), unit="image", disable=not images):
            pass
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
        labels = self.predictor.labels if self.overlays else None
        self._save(image_files(self.names[frame.name], self.files[frame.name], frame, result, labels))

    def _predict_video(self, file: File, name: str) -> None:
        """One mask per frame, and the overlays as a video."""
        try:
            av = import_extra("av", "video")
            from daformer_pl.inference.video import VideoReader, video_writer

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
                            self._save(map_files(f"{name}/{index:06}", frame, result))
                            if self.overlays:
                                write(overlay(frame.pixels, result.mask, self.predictor.labels), frame.time)
            except (av.FFmpegError, IndexError) as error:
                raise UserError(f"{file} cannot be read as a video ({first_line(error)}).") from error
        except UserError as error:
            self._fail(error)
