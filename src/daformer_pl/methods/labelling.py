"""Before a stage that stores labels: the model that it begins with, on whole target images, over all ranks."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from daformer_pl.core.batch import TRUSTED, Prediction
from daformer_pl.core.collectives import gather
from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.files import atomic_write, digest
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.core.tensors import cells, resize, state_checksum
from daformer_pl.data.stored import LabelStore
from daformer_pl.data.target_images import TargetImages, WholeImage
from daformer_pl.models.segmentor import MIN_SIDE, Segmentor
from daformer_pl.models.tiling import averaged_strips
from daformer_pl.models.weights import read_file

log = logging.getLogger(__name__)

Values = Callable[[Tensor], Tensor]  # from B×C×H×W images in [0, 1] to B×N×h×w


@dataclass
class Labelling:
    """Every rank must make the same calls. What they store is a function of the model, the images and the settings.

    load: the images of these numbers.
    is_resumed: the stage's checkpoint has been loaded, so the method's own state is to be left alone.
    """

    images: TargetImages
    load: Callable[[Sequence[int]], Iterable[WholeImage | UserError]]
    predecessor: Callable[[], Segmentor]
    preprocessing: Preprocessing
    folder: Path
    settings: object
    device: torch.device
    rank: int = 0
    ranks: int = 1
    is_resumed: bool = False
    autocast: Callable[[], AbstractContextManager[object]] = nullcontext

    @cached_property
    def network(self) -> Segmentor:
        return self.predecessor().to(self.device).eval()

    def passed(self, images: Tensor) -> Prediction:
        """The network's `embedding_pass`, at the run's precision."""
        with self.autocast():
            return self.network.embedding_pass(images)

    @cached_property
    def store(self) -> LabelStore:
        return LabelStore(self.folder)

    @cached_property
    def _maker(self) -> str:
        return digest(state_checksum(self.network), self.images.identity, self.settings, self.preprocessing)

    def _together[T](self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. A failure on one is raised on all, which would otherwise wait for it."""
        outcome: tuple[T | None, str | None]
        try:
            outcome = work(), None
        except UserError as error:
            outcome = None, str(error)
        except OSError as error:
            outcome = None, f"Cannot write to {self.folder} ({first_line(error)}). Make room and run the same command."
        results, failures = zip(*gather(outcome), strict=True)
        if failure := next(filter(None, failures), None):
            raise UserError(failure)
        return list(results)

    def _on_first_rank(self, work: Callable[[], object]) -> None:
        self._together(lambda: work() if self.rank == 0 else None)

    def _own(self, numbers: Sequence[int], title: str) -> Iterator[WholeImage]:
        own = numbers[self.rank :: self.ranks]
        for image in tqdm(self.load(own), title, len(own), leave=False, disable=bool(self.rank), unit="image", delay=1):
            if isinstance(image, UserError):
                raise image
            yield WholeImage(image.number, image.pixels.to(self.device), image.regions.to(self.device))

    def each[T](self, numbers: Sequence[int], title: str, measure: Callable[[WholeImage], T]) -> dict[int, T]:
        """Small results of single images."""
        parts = self._together(lambda: {image.number: measure(image) for image in self._own(numbers, title)})
        return {number: value for part in parts for number, value in part.items()}

    def total(self, numbers: Sequence[int], title: str, measure: Callable[[WholeImage], Tensor]) -> Tensor:
        parts = self._together(lambda: sum(measure(image).double().cpu() for image in self._own(numbers, title)))
        return torch.as_tensor(sum(parts))

    def kept(self, name: str, compute: Callable[[], Tensor], stage: str | None = None) -> Tensor:
        """Computed once for this stage's model. That of an earlier `stage` holds as long as the images are the same."""
        path = (self.folder.parent / stage if stage else self.folder) / f"{name}.pt"
        wanted = {"target": self.images.identity} | ({} if stage else {"maker": self._maker})
        if (found := self._together(lambda: read_file(path) if path.exists() else {})[0]) and all(
            found.get(key) == value for key, value in wanted.items()
        ):
            return found["values"].clone()
        values = compute()

        def write() -> None:
            with atomic_write(path) as file:
                torch.save({"values": values, **wanted}, file)

        self._on_first_rank(write)
        return values

    def write(self, numbers: Sequence[int], label: Callable[[WholeImage], Tensor], rare: Sequence[int] = ()) -> None:
        """Store the labels of these images, which the stage then trains on. `rare` are the classes to centre on."""
        store, maker = self.store, self._maker
        self._on_first_rank(lambda: store.begin(maker))
        lacking = self._together(lambda: [number for number in numbers if not store.path(number).exists()])[0]
        self.each(lacking, "Labelling", lambda image: store.write(image.number, label(image).cpu().numpy()))

        def finish() -> None:
            held = {number: [each for each in rare if (store.read(number) == each).any()] for number in numbers}
            store.finish(self.images, held)

        self._on_first_rank(finish)
        share = self.images.share
        labelled = "target images" if share == 1 else f"pieces, which are {100 * share:.2g}% of the target,"
        log.info("The labels of %d %s are in %s.", len(numbers), labelled, store.folder)

    def strips(self, image: WholeImage, values: Values, stride: int = 1) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Some rows of cells at a time: their N×h×w `values`, by windows as in prediction, and which are trusted."""
        size, tile = cells(image.regions.shape, stride), self.preprocessing.tile
        overlap = min(self.preprocessing.overlap, (tile or 0) // 8)
        trusted = resize((image.regions == TRUSTED)[None, None].float(), size)[0, 0] > 0.999

        def fitted(images: Tensor) -> Tensor:
            return self.network.resize(values(images).float(), cells(images.shape[-2:], stride))

        for rows, strip in averaged_strips(fitted, image.pixels[None], size, tile, overlap, self.network.grid, True):
            yield rows, strip[0], trusted[rows]

    def probabilities(self, flip: bool = False, scale: float = 1.0, stride: int = 1) -> Values:
        """The network's, on images enlarged by `scale`. With `flip` they are averaged with the mirror image's."""

        def once(images: Tensor) -> Tensor:
            seen = resize(images, tuple(max(MIN_SIDE, round(side * scale)) for side in images.shape[-2:]))
            logits = self.passed(seen).heads[0].logits
            return self.network.resize(logits, cells(images.shape[-2:], stride)).softmax(1)

        return lambda images: (once(images) + once(images.flip(-1)).flip(-1)) / 2 if flip else once(images)
