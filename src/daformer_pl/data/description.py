"""Where a set of images is, and how to read it."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from daformer_pl.core.errors import UserError, unknown_choice
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.options import Options, UserPath
from daformer_pl.core.preprocessing import Pages
from daformer_pl.data.masks import MaskReader
from daformer_pl.data.public import PUBLIC_SETS, PublicSet


class ImageSet(Options):
    """Either `images` (and `masks`) name folders, or `dataset` and `split` name a public set that lies in `root`.

    masks: images of class ids or colours, or what a labelling tool has exported.
    maps: a folder for each further map that a method needs, as in {"depth": DIR}.
    depth: a folder of depth maps. GTA5, SYNTHIA, Cityscapes and the demo have their own, with its kind and unit.
    depth_kind, depth_unit: what those hold, and what a value of 1 stands for: metres, or CorDA's inverse depth.
    match: use only the images whose relative path fits this glob pattern.
    values, threshold: see `MaskReader`.
    rename: for labels that are shapes, the class or "ignore" that a label's name, or any "other", stands for.
    background: the class, or "ignore", of what no shape covers. By default the one so named, or else the first.
    pages: whether the pages of a TIFF are so many images or the bands of one, where the files leave it open.
    mask_orientation: how a mask without an EXIF tag lies on an image that has one.
    settled: a run has begun on these files, so those with two readings keep the one that it began with.
    resize: long and short side to scale to; a public set has its own. `scale` multiplies it.
    of_target: it is a labelled set of the target, so is trained on at the target's scale.
    weight: its share of the draws among several sets. Those without one share a weight of 1 by their sizes.
    margins: top, bottom, left and right pixels of the resized image whose pseudo-labels are not trusted.
    """

    images: UserPath | None = None
    masks: UserPath | None = None
    maps: dict[str, UserPath] = Field(default_factory=dict)
    depth: UserPath | None = None
    depth_kind: Literal["distance", "disparity"] | None = None
    depth_unit: PositiveFloat | None = None
    dataset: str | None = None
    split: str | None = None
    root: UserPath = Path("data")
    name: str | None = None
    match: str | None = None
    values: dict[int | str, int | str] | None = None
    threshold: PositiveFloat | None = None
    rename: dict[str, str] | None = None
    background: str | None = None
    pages: Pages | None = None
    mask_orientation: Literal["upright", "stored"] | None = None
    settled: bool = False
    resize: tuple[PositiveInt, PositiveInt] | None = None
    scale: PositiveFloat = 1.0
    of_target: bool = False
    weight: PositiveFloat | None = None
    margins: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0, 0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.images is None) == (self.dataset is None):
            raise UserError("Give either images=DIR or dataset=NAME.")
        if self.public and self.split not in self.public.splits:
            raise unknown_choice(f"{self.dataset} split", self.split, self.public.splits)
        return self

    @property
    def public(self) -> PublicSet | None:
        return PUBLIC_SETS.named(self.dataset) if self.dataset else None

    @property
    def title(self) -> str:
        return self.name or (f"{self.dataset} {self.split}" if self.dataset else str(self.images))

    @property
    def box(self) -> tuple[int, int] | None:
        box = self.resize or (self.public.resize if self.public else None)
        return (round(box[0] * self.scale), round(box[1] * self.scale)) if box else None

    def mask_reader(self, labels: LabelSet) -> MaskReader:
        if self.public:
            return MaskReader(labels, self.values or self.public.values, self.public.first_band)
        return MaskReader(labels, self.values, threshold=self.threshold)
