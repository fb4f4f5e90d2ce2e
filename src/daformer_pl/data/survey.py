"""All sets of a run, checked together, and the settings that follow from their content."""

import gc
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.files import digest
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.preprocessing import fitted_size
from daformer_pl.data.consistency import inconsistencies, usual_bands
from daformer_pl.data.copies import Copies, Place
from daformer_pl.data.description import ImageSet
from daformer_pl.data.inventory import Inventory, take_inventory

log = logging.getLogger(__name__)

HOLDOUT_SHARE, HOLDOUT_MOST, HOLDOUT_FROM = 0.1, 200, 5
HOLDOUT = "source_holdout"
LARGEST_CROP = 512


@contextmanager
def _without_full_collections() -> Iterator[None]:
    """A large scan's records would set off several, each through all of PyTorch's objects, and all in vain."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 1 << 30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@dataclass(frozen=True)
class Survey:
    source: list[Inventory]
    target: list[Inventory]
    validation: list[Inventory]
    problems: list[str]

    @classmethod
    @_without_full_collections()
    def take(
        cls,
        labels: LabelSet,
        source: Sequence[ImageSet],
        target: Sequence[ImageSet],
        validation: Sequence[ImageSet],
        select: tuple[int, ...] | None = None,
        thorough: bool = False,
    ) -> Self:
        problems: list[str] = []

        def inventories(sets: Sequence[ImageSet], labelled: bool) -> list[Inventory]:
            found = []
            for image_set in sets:
                try:
                    found.append(take_inventory(image_set, labels, labelled, problems, select, thorough))
                except UserError as error:
                    problems.append(str(error))
            return [inventory for inventory in found if len(inventory)]

        survey = cls(inventories(source, True), inventories(target, False), inventories(validation, True), problems)
        if not problems:
            survey._check_classes(labels)
        problems += inconsistencies(survey.inventories)
        leaks = Copies(survey.source).leaks(survey.validation) if survey.validation else ()
        return replace(survey, problems=[*_merged(problems), *leaks])

    def require_sound(self) -> None:
        if len(self.problems) == 1:
            raise UserError(self.problems[0])
        if self.problems:
            raise UserError(
                f"The data has {len(self.problems)} problems (daformer_pl.check lists all):{listed(self.problems, 6)}"
            )

    @property
    def inventories(self) -> list[Inventory]:
        return [*self.source, *self.target, *self.validation]

    @property
    def labelled_domains(self) -> tuple[list[Inventory], list[Inventory]]:
        """The source's own sets, and the labelled ones of the target. Without the first, the second stand for them."""
        own, few = ([each for each in self.source if each.image_set.of_target == kind] for kind in (False, True))
        return (own, few) if own else (few, [])

    @property
    def class_pixels(self) -> np.ndarray:
        return np.sum([inventory.class_pixels.sum(0, dtype=np.int64) for inventory in self.source], axis=0)

    @property
    def bands(self) -> int:
        return usual_bands(self.inventories)

    def _check_classes(self, labels: LabelSet) -> None:
        for inventory in (*self.source, *self.validation):
            if not inventory.class_pixels.any():
                key = "rename" if inventory.paint else "values"
                self.problems.append(f"Every mask pixel of {inventory.image_set.title} is ignored. Check data.{key}.")
        if not self.source or self.problems:
            return
        present = [name for name, count in zip(labels.names, self.class_pixels, strict=True) if count]
        if len(present) == 1 and self.source[0].paint:
            self.problems.append(
                f"The training labels hold only the class {present[0]!r}. Label some objects with shapes that have an "
                "area, or check data.rename and data.background."
            )
        elif len(present) == 1:
            self.problems.append(
                f"The training masks hold only the class {present[0]!r}; any other pixel is ignored. "
                "Map their values to at least two classes with data.values."
            )
        elif absent := [name for name in labels.names if name not in present and name not in labels.unscored]:
            log.warning("These classes have no training pixels, so cannot be learnt: %s.", ", ".join(absent))

    @staticmethod
    def short_side(inventories: Sequence[Inventory]) -> float:
        """The typical one of the smallest of these sets."""
        sides = (
            np.median(
                [min(fitted_size(record[:2], each.image_set.box)) for record in each.records[:: 1 + len(each) // 999]]
            )
            for each in inventories
        )
        return float(min(sides, default=LARGEST_CROP))

    def crop(self) -> int:
        """The typical short side of the smallest set, in multiples of 32, up to 512."""
        return int(np.clip(self.short_side(self.source + self.target) // 32 * 32, 32, LARGEST_CROP))

    def with_holdout(self, megapixels: float | None = None) -> Self:
        """Move a tenth of the first source set to validation, chosen by name. Each class keeps most of its images.

        Copies of the held-out images are not trained on. Fewer are moved if they would have more than `megapixels`.
        """
        first = self.source[0]
        if len(first) < HOLDOUT_FROM:
            log.warning("With no validation set and fewer than %d source images, nothing is scored.", HOLDOUT_FROM)
            return self
        wanted = min(HOLDOUT_MOST, max(1, round(HOLDOUT_SHARE * len(first))))
        if megapixels:
            pixels = np.mean([record.height * record.width for record in first.records])
            wanted = min(wanted, max(1, int(megapixels * 1e6 / pixels)))
        shows = first.class_pixels > 0
        spare = shows.sum(0) // 2
        held = np.zeros(len(first), bool)
        trained = [np.ones(len(inventory), bool) for inventory in self.source]
        copies = Copies(self.source)
        too_common: set[Place] = set()
        for index in np.argsort([digest(pair.name) for pair in first.pairs]).tolist():
            if not wanted:
                break
            if not shows[index].any() or (0, index) in too_common:
                continue
            if trained[0][index] and (spare < shows[index]).any():
                continue
            places = copies.of(first, index) or [(0, index)]
            cost = shows[[row for number, row in places if number == 0 and trained[0][row]]].sum(0)
            if (spare < cost).any():
                too_common.update(places)
                continue
            held[index], spare, wanted = True, spare - cost, wanted - 1
            for number, row in places:
                trained[number][row] = False
        if not held.any():
            log.warning("No source image can be spared without taking most of a class, so nothing is scored.")
            return self
        if dropped := sum((~rows).sum() for rows in trained) - held.sum():
            log.info("Leaving out %d copies of the held-out source images.", dropped)
        holdout = replace(first.subset(held), image_set=first.image_set.model_copy(update={"name": HOLDOUT}))
        source = [each.subset(rows) for each, rows in zip(self.source, trained, strict=True) if rows.any()]
        return replace(self, source=source, validation=[holdout])


def _merged(problems: list[str]) -> list[str]:
    """Each complaint once, with all the files that it is about."""
    files = defaultdict(list)
    for problem in dict.fromkeys(problems):
        match = re.fullmatch(r"(.+?\.\w{3,4}) ((?:has|holds|is|cannot) .*)", problem)
        files[match[2] if match else problem].append(match[1] if match else "")
    return [
        f"{first} {text}".strip() + (f" The same goes for:{listed(others, 3)}" if others else "")
        for text, (first, *others) in files.items()
    ]
