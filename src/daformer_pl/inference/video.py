"""Video in and out, through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Self

import av
import numpy as np

from daformer_pl.files import atomic_write


class VideoReader:
    """Yields each frame's timestamp and its RGB pixels, upright as a player shows them."""

    def __init__(self, file: IO[bytes]) -> None:
        # A playlist named like a video must not make FFmpeg fetch anything.
        self.container = av.open(file, "r", container_options={"protocol_whitelist": "none"})
        self.stream = self.container.streams.video[0]
        self.length = self.stream.frames or None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def __iter__(self) -> Iterator[tuple[int | None, np.ndarray]]:
        for frame in self.container.decode(self.stream):
            yield (
                frame.pts,
                np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))),
            )


@contextmanager
def video_writer(path: Path, like: VideoReader) -> Iterator[Callable[[np.ndarray, int | None], None]]:
    """Gives a function that appends a picture at a timestamp of `like`. The file appears only if it is called."""
    with ExitStack() as stack:
        stream: Any = None

        def write(picture: np.ndarray, timestamp: int | None) -> None:
            nonlocal stream
            if stream is None:
                container = stack.enter_context(av.open(stack.enter_context(atomic_write(path)), "w", format="mp4"))
                stream = container.add_stream("h264", like.stream.average_rate or 25, {"preset": "veryfast"})
                stream.height, stream.width = (side + side % 2 for side in picture.shape[:2])  # as H.264 demands
                stream.codec_context.time_base = like.stream.time_base
                stack.callback(lambda: container.mux(stream.encode()))
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = timestamp, like.stream.time_base
            stream.container.mux(stream.encode(frame))

        yield write
