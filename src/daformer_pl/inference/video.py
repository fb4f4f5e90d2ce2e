"""Video in and out, through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

import av
import numpy as np
from av.container import OutputContainer


class VideoReader:
    """Yields each frame's timestamp, which always rises, and its RGB pixels, upright as a player shows them."""

    def __init__(self, file: IO[bytes]) -> None:
        # A playlist named like a video must not make FFmpeg fetch anything.
        self.container = av.open(file, "r", container_options={"protocol_whitelist": "none"})
        self.stream = self.container.streams.video[0]
        self.length = self.stream.frames or None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        # AVI stores no times of presentation, and FFmpeg's stand-ins are out of order wherever frames are reordered.
        is_avi = self.container.format.name == "avi"
        time, duration, shift = None, 1, 0
        for frame in self.container.decode(self.stream):
            stored = frame.dts if is_avi else frame.pts
            if time is None:
                time = 0 if is_avi or stored is None else stored
                shift = time - (stored or 0)
            elif stored is not None and stored + shift > time:
                time = stored + shift
            else:  # missing, or where two recordings were joined
                time += duration
                shift = shift if stored is None else time - stored
            duration = frame.duration or duration
            yield time, np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


@contextmanager
def video_writer(path: Path, like: VideoReader) -> Iterator[Callable[[np.ndarray, int], None]]:
    """Gives a function that appends a picture at a timestamp of `like`. The file appears only if it is called."""
    with ExitStack() as stack:
        container: OutputContainer
        stream: av.VideoStream | None = None

        def write(picture: np.ndarray, timestamp: int) -> None:
            nonlocal container, stream
            if stream is None:
                container = stack.enter_context(av.open(stack.enter_context(path.open("wb")), "w", format="mp4"))
                stream = container.add_stream("h264", like.stream.average_rate or 25, {"preset": "veryfast"})
                stream.height, stream.width = (side + side % 2 for side in picture.shape[:2])  # as H.264 demands
                stream.codec_context.time_base = like.stream.time_base
                stack.callback(lambda: container.mux(stream.encode()))
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = timestamp, like.stream.time_base
            container.mux(stream.encode(frame))

        yield write
