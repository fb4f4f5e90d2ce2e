"""Writing a video, through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer

from daformer_pl.data.video import VideoReader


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
                codec = stream.codec_context
                codec.height, codec.width = (side + side % 2 for side in picture.shape[:2])  # as H.264 demands
                codec.time_base = like.stream.time_base
                stack.callback(lambda: container.mux(stream.encode()))
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = timestamp, like.stream.time_base
            container.mux(stream.encode(frame))

        yield write
