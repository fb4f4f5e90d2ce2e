"""A video's frames through PyAV: all in turn, or those that training draws from."""

from collections.abc import Iterator
from typing import IO, Self

import av
import numpy as np

FRAMES_PER_SECOND = 2  # closer ones all but repeat each other
FEWEST_FRAMES, MOST_FRAMES = 32, 1000
LONGEST_GROUP = 20  # seconds between two key frames, usually


class VideoReader:
    """Yields each frame's timestamp, which always rises, and its RGB pixels, upright as a player shows them."""

    def __init__(self, file: IO[bytes]) -> None:
        # A playlist named like a video must not make FFmpeg fetch anything.
        self.container = av.open(file, "r", container_options={"protocol_whitelist": "none"})
        if not self.container.streams.video:
            raise IndexError("it has no picture")
        self.stream = self.container.streams.video[0]
        self.length = self.stream.frames or None
        self.is_avi = self.container.format.name == "avi"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        time, duration, shift = None, 1, 0
        for frame in self.container.decode(self.stream):
            stored = self._time(frame)
            if time is None:
                time = 0 if self.is_avi or stored is None else stored
                shift = time - (stored or 0)
            elif stored is not None and stored + shift > time:
                time = stored + shift
            else:  # missing, or where two recordings were joined
                time += duration
                shift = shift if stored is None else time - stored
            duration = frame.duration or duration
            yield time, _upright(frame)

    def _time(self, item: av.VideoFrame | av.Packet) -> int | None:
        # AVI stores no times of presentation, and FFmpeg's stand-ins are out of order wherever frames are reordered.
        return item.dts if self.is_avi else item.pts

    def chosen_times(self) -> list[int]:
        """For `frame_at`, spread over the whole video and found without decoding it. Key frames, if they suffice."""
        is_key = {
            time: packet.is_keyframe
            for packet in self.container.demux(self.stream)
            if packet.size and not packet.is_discard and (time := self._time(packet)) is not None
        }
        if not is_key:
            raise ValueError("it has no frames with a time")
        seconds = (max(is_key) - min(is_key)) * (self.stream.time_base or 0)
        wanted = min(max(round(FRAMES_PER_SECOND * seconds), FEWEST_FRAMES), MOST_FRAMES)
        keys = [time for time in is_key if is_key[time]]
        times = sorted(keys if len(keys) >= wanted else is_key)
        return [times[index] for index in np.unique(np.linspace(0, len(times) - 1, wanted).round().astype(int))]

    def frame_at(self, time: int) -> np.ndarray:
        """The first from that stored timestamp on, or else the last."""
        earlier = time - int(LONGEST_GROUP / (self.stream.time_base or 1))
        # Without an index, seeking lands on any frame, and only a key frame decodes by itself.
        for start in (time, earlier):
            self.container.seek(max(start, min(0, time)), stream=self.stream)
            found = None
            for frame in self.container.decode(self.stream):
                if found is not None or frame.key_frame:
                    found = frame
                    if (stored := self._time(frame)) is not None and stored >= time:
                        break
            if found is not None:
                return _upright(found)
        raise ValueError(f"it has no key frame for {LONGEST_GROUP} seconds")


def _upright(frame: av.VideoFrame) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
