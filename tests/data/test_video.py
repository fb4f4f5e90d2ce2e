"""Videos as the target."""

from pathlib import Path

import av
import numpy as np
import pytest
from helpers import LABELS, make_folders, scene, tiny_overrides

from daformer_pl import ImageSet, Preprocessing
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.inventory import take_inventory
from daformer_pl.data.reading import Reader


def film(path, codec="h264", count=100, **options):
    """A bar's place tells each frame's number."""
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options, width=256, height=64)
        for index in range(count):
            image = scene(0, (64, 256))[0] // 4
            image[:, 2 * index : 2 * index + 8] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def frames(location, thorough=False):
    problems = []
    inventory = take_inventory(ImageSet(images=location), LABELS, False, problems, thorough=thorough)
    reader = Reader(inventory, LABELS, Preprocessing(), ArrayCache(0))
    return [reader.image(index) for index in range(len(reader))], problems


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "h264", {}),
        ("a.mkv", "h264", {"g": "10"}),
        ("a.avi", "h264", {"bf": "2", "g": "30"}),
        ("a.avi", "mjpeg", {"strict": "unofficial"}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
    ],
)
def test_whole_frames_are_drawn_from_all_over_a_video(name, codec, options):
    film(name, codec, **options)
    with av.open(name) as container:
        decoded = {frame.to_ndarray(format="rgb24").tobytes(): at for at, frame in enumerate(container.decode(video=0))}
    images, problems = frames(name, thorough=True)
    numbers = sorted({decoded[image.tobytes()] for image in images})
    assert not problems
    assert np.diff([0, *numbers, 99]).max() <= (24 if name == "a.mpg" else 5)


def test_a_broken_video_is_named():
    film("clips/a.mp4", count=5)
    Path("clips/b.mp4").write_bytes(Path("clips/a.mp4").read_bytes()[:900])
    images, (problem,) = frames("clips")
    assert len(images) == 5 and "b.mp4 cannot be read" in problem


def test_training_adapts_to_a_folder_of_videos(run):
    for name in ("a.mp4", "B.MOV"):
        film(f"clips/{name}", count=10)
    overrides = [*tiny_overrides(make_folders(Path("data"))), "data.target.images=clips"]
    assert "No problems" in run("check", *overrides)
    run("train", *overrides)
    assert "B.MOV/" in Path("run/data.json").read_text()


def test_frames_are_suggested_for_labelling(run, trained):
    film("clip.mp4", count=6)
    run("suggest", f"checkpoint={trained}", "input=clip.mp4", "count=2", "output=out")
    assert len(take_inventory(ImageSet(images="out/images", masks="out/labelme"), LABELS, True, [])) == 2
