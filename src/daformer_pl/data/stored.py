"""Labels that a model made for whole target images: on disk, and following the target's crops."""

import json
import math
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from daformer_pl.core.batch import PADDING, PROBABILITIES, TRUSTED, Crops, Stored, Surroundings
from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.files import atomic_write, write_json, write_text
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.preprocessing import Size
from daformer_pl.core.tensors import cells
from daformer_pl.data.streams import Box, Origin, TargetStream, box_over_data, padded, some_pixel
from daformer_pl.data.target_images import TargetImages, scaled_size, seen


class LabelStore:
    """One array for each labelled image: H×W class ids, or h×w×K probabilities. The index is written last."""

    def __init__(self, stage_folder: Path) -> None:
        self.folder = stage_folder / "labels"
        self._maker, self._index = self.folder / "maker", self.folder / "index.json"

    def path(self, number: int) -> Path:
        return self.folder / f"{number:06}.npy"

    def begin(self, maker: str) -> None:
        """What an interrupted start of the same `maker` wrote is kept."""
        if self.folder.exists() and not (self._maker.exists() and self._maker.read_bytes() == maker.encode()):
            shutil.rmtree(self.folder)
        for partial in self.folder.glob("*.partial"):
            partial.unlink()
        write_text(self._maker, maker)

    def write(self, number: int, labels: np.ndarray) -> None:
        with atomic_write(self.path(number)) as file:
            np.save(file, labels)

    def read(self, number: int) -> np.ndarray:
        try:
            return np.asarray(np.load(self.path(number), mmap_mode="r"))
        except Exception as error:  # what numpy raises depends on where it broke
            raise self._damaged(self.path(number), error) from error

    def finish(self, images: TargetImages, rare: dict[int, list[int]]) -> None:
        """`rare` has each labelled image, with the rare classes that it holds."""
        entries = [{"number": number, "image": images.name(number), "rare": rare[number]} for number in sorted(rare)]
        write_json(self._index, {"target": images.identity, "images": entries})

    def _read_index(self) -> dict[str, Any]:
        try:
            return json.loads(self._index.read_bytes())
        except (OSError, ValueError) as error:
            raise self._damaged(self._index, error) from error

    def rare_classes(self) -> dict[int, list[int]]:
        return {entry["number"]: entry["rare"] for entry in self._read_index()["images"]}

    def is_complete(self, images: TargetImages) -> bool:
        is_of_these = self._index.exists() and self._read_index()["target"] == images.identity
        return is_of_these and all(self.path(number).exists() for number in self.rare_classes())

    def _damaged(self, path: Path, error: Exception) -> UserError:
        return UserError(
            f"{path} cannot be read ({first_line(error)}). Delete {self.folder}, and the same command labels again."
        )


def require_room(stages: Iterable[tuple[Path, int]]) -> None:
    """For the labels of these stage folders, which take so many bytes each."""
    lacking, folder = 0, Path()
    for folder, size in stages:
        lacking += max(0, size - sum(path.stat().st_size for path in LabelStore(folder).folder.glob("*.npy")))
    existing = next(filter(Path.exists, folder.absolute().parents))
    if lacking and lacking > (free := shutil.disk_usage(existing).free):
        raise UserError(
            f"The labels that this method stores for the target need {lacking / 1e9:.2f} GB, but {existing} has "
            f"{free / 1e9:.2f} GB free. Make room, choose a run_dir on another disk, or use fewer target "
            "images (with a teacher, lower teaching.labelled_share)."
        )


def nearest_at(labels: np.ndarray, places: np.ndarray) -> np.ndarray:
    x, y = ((places[..., axis] * side).astype(int).clip(0, side - 1) for axis, side in enumerate(labels.shape[::-1]))
    return labels[y, x]


def bilinear_at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Of h×w×K values, of which only the cells that are needed are read."""
    (height, width), position = values.shape[:2], places * values.shape[1::-1] - 0.5
    x, y = position[..., 0].clip(0, width - 1), position[..., 1].clip(0, height - 1)
    top, left, bottom, right = int(y.min()), int(x.min()), math.ceil(y.max()) + 1, math.ceil(x.max()) + 1
    part = torch.tensor(values[top:bottom, left:right]).float().permute(2, 0, 1)
    grid = np.dstack([(x - left + 0.5) / (right - left), (y - top + 0.5) / (bottom - top)]) * 2 - 1
    return torch.nn.functional.grid_sample(
        part[None], torch.tensor(grid[None]).float(), padding_mode="border", align_corners=False
    )[0].numpy()


class LabelledStream(TargetStream):
    """The crops of `stream`, of its labelled images only. Their labels are ignored where a pixel is not trusted.

    Soft labels come as the B×K×h×w map `PROBABILITIES`, which is 0 there. Surroundings are up to `tile` pixels a side.
    """

    def __init__(
        self, stream: TargetStream, images: TargetImages, stored: Stored, store: LabelStore, tile: int
    ) -> None:
        vars(self).update(vars(stream))
        self.stored, self.store, self.rare, self.pieces = stored, store, store.rare_classes(), images.pieces
        self.labelled: list[list[int]] = [[] for _ in self.readers]
        self.of_image: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number in self.rare:
            self.labelled[self.pieces[number].which].append(number)
            self.of_image[self.pieces[number][:2]].append(number)
        counts = np.bincount([piece.which for piece in self.pieces])
        shares = self.shares * [len(each) for each in self.labelled] / counts
        self.shares = shares / shares.sum()
        largest = np.max([reader.size(index) for reader in self.readers for index in range(len(reader))], axis=0)
        widest_box = np.array(self.shape) * 2**self.zoom / self.scales[0]
        self.window = np.minimum(np.ceil(np.maximum(tile, widest_box) / self.scale), largest).astype(int).tolist()

    def _place(self, which: int, side: Size, rng: np.random.Generator) -> tuple[int, Box]:
        number = self.labelled[which][rng.integers(len(self.labelled[which]))]
        reader, piece = self.readers[which], self.pieces[number]
        if self.rare[number] and rng.random() < self.stored.rare_chance:
            labels = self.store.read(number)
            pixel = some_pixel(labels, int(rng.choice(self.rare[number])), rng)
            box = _centred((np.array(pixel) + 0.5) / labels.shape * piece.size, side, piece.size)
        else:
            real = reader.real(piece.number)
            box = box_over_data(piece.size, None if real is None else real[piece.box], side, rng)
        rows, columns = (
            slice(each.start + by.start, each.stop + by.start) for each, by in zip(box, piece.box, strict=True)
        )
        return piece.number, (rows, columns)

    def _labels_of(self, origin: Origin) -> tuple[np.ndarray, np.ndarray]:
        """Those of the piece that holds the crop, and the crop's places in them."""
        size, corner = np.array(self.readers[origin.which].size(origin.number)), [span.start for span in origin.box]
        (number,) = (each for each in self.of_image[origin.which, origin.number] if self.pieces[each].holds(*corner))
        piece = self.pieces[number]
        shift, stretch = np.array([(piece.top, piece.left) / size, size / piece.size], np.float32)[:, ::-1]
        return self.store.read(number), (_known(origin.places) - shift) * stretch

    def batch(self, indices: Iterable[int]) -> Crops:
        samples, origins = zip(*map(self.traced, indices), strict=True)
        crops, strides = self._collated(samples), self.stored.soft_strides
        trusted, (stored, places) = (crops.regions == TRUSTED).numpy(), zip(*map(self._labels_of, origins), strict=True)
        if strides is None:
            labels = np.stack([nearest_at(*pair) for pair in zip(stored, places, strict=True)])
            return crops._replace(labels=torch.from_numpy(np.where(trusted, labels, np.uint8(IGNORE))))
        size = cells(self.shape, strides[1])[::-1]
        places = tuple(cv2.resize(each, size, interpolation=cv2.INTER_LINEAR) for each in places)
        counted = np.stack([cv2.resize(each.astype(np.float32), size) > 0.999 for each in trusted])
        soft = np.stack([bilinear_at(*pair) for pair in zip(stored, places, strict=True)]) * counted[:, None]
        crops = crops._replace(maps={**crops.maps, PROBABILITIES: torch.from_numpy(soft)})
        if not self.stored.surroundings:
            return crops
        parts = zip(*map(self._surroundings, origins, places), strict=True)
        return crops._replace(surroundings=Surroundings(*(torch.from_numpy(np.stack(part)) for part in parts)))

    def _surroundings(self, origin: Origin, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        reader = self.readers[origin.which]
        size, full = reader.size(origin.number), scaled_size((self.window[0], self.window[1]), self.scale)
        window = _centred([(span.start + span.stop) / 2 for span in origin.box], self.window, size)
        pixels, regions = seen(reader, origin.number, window, self.scale)
        corner, extent = [span.start for span in window], np.minimum(self.window, size)
        inside = (places[..., ::-1] * size - corner) / extent * regions.shape / full
        return padded(pixels, full, 0), padded(regions, full, PADDING), (2 * inside[..., ::-1] - 1).astype(np.float32)


def _known(places: np.ndarray | None) -> np.ndarray:
    """Padding takes a place within the crop, so that no more of a large file is read for it."""
    assert places is not None
    is_known = ~np.isnan(places)
    return np.where(is_known, places, np.nan_to_num(places).max((0, 1)))


def _centred(centre: Iterable[float], side: Sequence[int], size: Size) -> Box:
    """Then shifted to lie inside the image."""
    rows, columns = (
        slice(start := max(0, min(round(middle - length / 2), whole - length)), start + length)
        for middle, length, whole in zip(centre, side, size, strict=True)
    )
    return rows, columns
