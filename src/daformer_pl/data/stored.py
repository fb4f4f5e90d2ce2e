"""Labels that a model made for whole target images: on disk, and following the target's crops."""

import json
import math
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from daformer_pl.core.batch import PADDING, PROBABILITIES, TRUSTED, Crops, Stored, Surroundings
from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.files import atomic_write, digest, write_json, write_text
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.preprocessing import Size, rescale, scaling_steps
from daformer_pl.core.tensors import cells
from daformer_pl.data.reading import Reader
from daformer_pl.data.streams import Box, Origin, TargetStream, box_with_data, padded, some_pixel, target_regions

PRIOR_MASKS, PRIOR_GRID = 1000, 64  # of each set; cells a side
_WHOLE = slice(None), slice(None)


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

    def finish(self, images: "TargetImages", rare: dict[int, list[int]]) -> None:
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

    def is_complete(self, images: "TargetImages") -> bool:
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
            f"{free / 1e9:.2f} GB free. Make room, choose a run_dir on another disk, or use fewer target images."
        )


class WholeImage(NamedTuple):
    """H×W×C integers and H×W regions."""

    number: int
    pixels: torch.Tensor
    regions: torch.Tensor


def _scaled_size(size: Size, scale: float) -> Size:
    return [size, *scaling_steps(size, scale)][-1]


def _seen(reader: Reader, index: int, box: Box, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and regions in `box`, as large as the network sees them."""
    pixels, regions = rescale(reader.image(index)[box], scale), target_regions(reader, index, box)
    return pixels, cv2.resize(regions, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


class TargetImages:
    """Those of all target sets, numbered through, at the scale that the network sees."""

    def __init__(self, readers: Sequence[Reader], scale: float, source: Sequence[Reader]) -> None:
        self.scale, self.source, self.classes = scale, source, len(readers[0].labels)
        self.images = [(reader, index) for reader in readers for index in range(len(reader))]
        self.sizes = [_scaled_size(reader.size(index), scale) for reader, index in self.images]
        self.identity = digest(self.sizes, [reader.inventory.records[i].fingerprint for reader, i in self.images])

    def __len__(self) -> int:
        return len(self.images)

    def __call__(self, number: int) -> WholeImage:
        return WholeImage(number, *map(torch.tensor, _seen(*self.images[number], _WHOLE, self.scale)))

    def name(self, number: int) -> str:
        reader, index = self.images[number]
        return reader.inventory.pairs[index].name

    def stored_bytes(self, stored: Stored) -> int:
        stride, per_cell = (stored.soft_strides[0], 2 * self.classes) if stored.soft_strides else (1, 1)
        counts = sorted((math.prod(cells(size, stride)) for size in self.sizes), reverse=True)
        return per_cell * sum(counts[: stored.most_images])

    def source_places(self) -> torch.Tensor:
        """K×h×w: in how many of the source's masks each class lies in each cell."""
        counts = np.zeros((self.classes, PRIOR_GRID, PRIOR_GRID), np.float32)
        for reader in self.source:
            for index in range(0, len(reader), -(-len(reader) // PRIOR_MASKS)):
                coarse = cv2.resize(reader.mask(index), counts.shape[1:], interpolation=cv2.INTER_NEAREST_EXACT)
                counts += coarse == np.arange(self.classes)[:, None, None]
        return torch.from_numpy(counts)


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

    def __init__(self, stream: TargetStream, stored: Stored, store: LabelStore, tile: int) -> None:
        vars(self).update(vars(stream))
        self.stored, self.store, self.rare = stored, store, store.rare_classes()
        self.firsts = np.cumsum([0, *map(len, self.readers)]).tolist()
        self.labelled = [
            [index for index in range(len(reader)) if first + index in self.rare]
            for first, reader in zip(self.firsts, self.readers, strict=False)
        ]
        shares = self.shares * [len(each) for each in self.labelled] / np.diff(self.firsts)
        self.shares = shares / shares.sum()
        largest = np.max([reader.size(index) for reader in self.readers for index in range(len(reader))], axis=0)
        widest_box = np.array(self.shape) * 2**self.zoom / self.scales[0]
        self.window = np.minimum(np.ceil(np.maximum(tile, widest_box) / self.scale), largest).astype(int).tolist()

    def _place(self, which: int, side: Size, rng: np.random.Generator) -> tuple[int, Box]:
        reader, index = self.readers[which], self.labelled[which][rng.integers(len(self.labelled[which]))]
        number = self.firsts[which] + index
        if not (self.rare[number] and rng.random() < self.stored.rare_chance):
            return index, box_with_data(reader, index, side, rng)
        labels, size = self.store.read(number), reader.size(index)
        pixel = some_pixel(labels, int(rng.choice(self.rare[number])), rng)
        return index, _centred((np.array(pixel) + 0.5) / labels.shape * size, side, size)

    def batch(self, indices: Iterable[int]) -> Crops:
        samples, origins = zip(*map(self.traced, indices), strict=True)
        crops, strides = self._collated(samples), self.stored.soft_strides
        stored = [self.store.read(self.firsts[origin.which] + origin.number) for origin in origins]
        trusted, places = (crops.regions == TRUSTED).numpy(), [_known(origin.places) for origin in origins]
        if strides is None:
            labels = np.stack([nearest_at(*pair) for pair in zip(stored, places, strict=True)])
            return crops._replace(labels=torch.from_numpy(np.where(trusted, labels, np.uint8(IGNORE))))
        size = cells(self.shape, strides[1])[::-1]
        places = [cv2.resize(each, size, interpolation=cv2.INTER_LINEAR) for each in places]
        counted = np.stack([cv2.resize(each.astype(np.float32), size) > 0.999 for each in trusted])
        soft = np.stack([bilinear_at(*pair) for pair in zip(stored, places, strict=True)]) * counted[:, None]
        crops = crops._replace(maps={**crops.maps, PROBABILITIES: torch.from_numpy(soft)})
        if not self.stored.surroundings:
            return crops
        parts = zip(*map(self._surroundings, origins, places), strict=True)
        return crops._replace(surroundings=Surroundings(*(torch.from_numpy(np.stack(part)) for part in parts)))

    def _surroundings(self, origin: Origin, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        reader = self.readers[origin.which]
        size, full = reader.size(origin.number), _scaled_size((self.window[0], self.window[1]), self.scale)
        window = _centred([(span.start + span.stop) / 2 for span in origin.box], self.window, size)
        pixels, regions = _seen(reader, origin.number, window, self.scale)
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
