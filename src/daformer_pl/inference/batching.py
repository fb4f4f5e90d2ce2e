"""Predicting a stream of images in batches, while the next ones are being decoded."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np

from daformer_pl.core.errors import UserError
from daformer_pl.data.decoding import is_video, opened, opened_video, read_pages
from daformer_pl.data.geo import Georeference, read_georeference
from daformer_pl.data.raster import NeedsWindows, Raster
from daformer_pl.data.storage import File
from daformer_pl.inference.predictor import Predictor, Result

BATCH_PIXELS = 1 << 22  # a batch closes early at this size
THREADS = 2


class Frame(NamedTuple):
    """`pixels` is conformed and at native size. `name` is its file's; `time` is a video frame's timestamp."""

    name: str
    pixels: np.ndarray
    real: np.ndarray | None = None
    georeference: Georeference | None = None
    page: int | None = None
    time: int = 0


def in_background[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, in threads, and never more than a few items ahead."""
    with ThreadPoolExecutor(THREADS) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def georeference_of(file: File) -> Georeference | None:
    with opened(file) as stream:
        return read_georeference(file, stream)


def _as_trained_on(predictor: Predictor, file: File) -> Iterator[tuple[int | None, Raster]]:
    if is_video(str(file)):
        with opened_video(file) as video:
            yield from ((time, Raster(video.frame_at(time))) for time in video.chosen_times())
        return
    try:
        yield from predictor.images_in(file)
    except NeedsWindows:
        yield from enumerate(read_pages(file, in_windows=True))


def read_frames(
    predictor: Predictor, files: dict[str, File], failed: Callable[[UserError], None], in_parts: bool = False
) -> Iterator[Frame]:
    """`in_parts` gives those frames of a video, and windows of a large raster, that training takes for its images."""

    def frames(name: str) -> Iterator[Frame | UserError]:
        file = files[name]
        try:
            for page, raster in _as_trained_on(predictor, file) if in_parts else predictor.images_in(file):
                georeference = georeference_of(file) if raster.orientation == 1 and not raster.whole else None
                yield Frame(name, *predictor.conform(raster, str(file)), georeference, page)
        except UserError as error:
            yield error

    def begun(name: str) -> Iterator[Frame | UserError]:
        """The rest of a stack is read as it is needed."""
        rest = frames(name)
        return chain([next(rest)], rest)

    for frame in chain.from_iterable(in_background(begun, files)):
        if isinstance(frame, UserError):
            failed(frame)
        else:
            yield frame


def _batches(frames: Iterable[Frame], batch_size: int) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    for frame in frames:
        if batch and frame.pixels.shape != batch[0].pixels.shape:
            yield batch
            batch = []
        batch.append(frame)
        if len(batch) == batch_size or len(batch) * frame.pixels[..., 0].size >= BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def predict_frames(
    predictor: Predictor, frames: Iterable[Frame], batch_size: int | None, confidence: bool
) -> Iterator[tuple[Frame, Result]]:
    """A CPU gains nothing from batches, so `batch_size` defaults to 1 there, and to 8 elsewhere."""
    for batch in _batches(frames, batch_size or (1 if predictor.network.mean.is_cpu else 8)):
        images = [predictor.preprocessing.fit(frame.pixels) for frame in batch]
        results = predictor.predict_prepared(images, batch[0].pixels.shape[:2], confidence)
        yield from ((frame, result.only_where(frame.real)) for frame, result in zip(batch, results, strict=True))
