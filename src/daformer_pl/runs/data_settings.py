"""The `data` part of the config, and the data module that it describes."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from daformer_pl.core.errors import UserError, unknown_choice
from daformer_pl.core.labels import LABEL_SETS, Colour, LabelSet
from daformer_pl.core.options import Config, Options, Share, Weight
from daformer_pl.core.preprocessing import Pages, Preprocessing
from daformer_pl.data.classes import named_classes
from daformer_pl.data.description import ImageSet
from daformer_pl.data.public import PUBLIC_SETS
from daformer_pl.data.sampling import RareClassSampling
from daformer_pl.data.survey import LARGEST_CROP
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.models.segmentor import MIN_SIDE
from daformer_pl.runs.inheriting import Inheritance

ROLES = ("source", "target", "labelled_target", "val")
SET_KEYS = [key for key in ImageSet.model_fields if key not in ("root", "scale", "settled", "of_target")]
FOLDER_DEFAULTS = ("threshold", "rename", "background", "mask_orientation", "pages")
Side = Annotated[int, Field(ge=MIN_SIDE)]


class DataSettings(Options):
    """`conf/data/base.yaml` explains the keys."""

    root: Path
    classes: Any
    things: tuple[str, ...] | None
    colours: dict[str, Colour] | None
    values: dict[int | str, int | str] | None
    threshold: PositiveFloat | None = None
    rename: dict[str, str] | None = None
    background: str | None = None
    mask_orientation: Literal["upright", "stored"] | None = None
    pages: Pages | None = None
    bands: tuple[NonNegativeInt, ...] | None
    value_range: tuple[float, float] | None
    resize: tuple[PositiveInt, PositiveInt] | None
    scale: PositiveFloat
    crop: Side | None
    crop_range: tuple[Side, Side] | None = None
    magnify: bool = False
    match_scale: bool = False
    holdout_megapixels: PositiveFloat | None = None
    tile: Side | None
    overlap: NonNegativeInt | None
    batch_size: PositiveInt
    workers: NonNegativeInt | None
    cache_gb: Weight
    augment: list[str | dict[str, Config]]
    zoom: Annotated[float, Field(ge=0, le=3)] = 0
    symmetries: bool = False
    max_class_share: Share | None
    ignored_rows: tuple[NonNegativeInt, NonNegativeInt]
    rcs: Config
    source: Config
    target: Config
    labelled_target: Config
    val: Config

    @field_validator(*ROLES)
    @classmethod
    def _only_known_keys(cls, keys: Config) -> Config:
        for key in keys:
            if key not in SET_KEYS:
                hint = " Put a space after each colon." if ":" in key else ""
                raise UserError(f"there is no setting {key!r}. A set takes: {', '.join(SET_KEYS)}.{hint}")
        return keys

    def labels(self, train_on: str = "source") -> LabelSet:
        """Without `classes`, those that the labels of the role `train_on` name."""
        classes = self.classes
        if classes is None:
            classes = named_classes(self.sets(train_on), self.sets("labelled_target") + self.sets("val"))
        if isinstance(classes, str) and classes not in LABEL_SETS:
            raise unknown_choice("data.classes (a list such as [a,b] also serves)", classes, LABEL_SETS)
        fields = LABEL_SETS[classes].model_dump() if isinstance(classes, str) else {"names": classes}
        changes = {"things": self.things, "colours": self.colours}
        return LabelSet.parse(
            fields | {key: value for key, value in changes.items() if value is not None}, "data.classes"
        )

    def sets(self, role: str) -> list[ImageSet]:
        """A list in any of the role's keys describes several sets; the other keys hold for all of them."""
        keys = getattr(self, role)
        lists = {key: value for key, value in keys.items() if _one_per_set(key, value)}
        if len(lengths := {len(value) for value in lists.values()}) > 1:
            raise UserError(
                f"data.{role}: the lists {', '.join(lists)} must have one entry per set, but differ in length."
            )
        entries = [
            keys | {key: value[index] for key, value in lists.items()} for index in range(max(lengths, default=1))
        ]
        described = [entry for entry in entries if any(entry.get(key) for key in ("images", "masks", "dataset"))]
        sets = [self._image_set(entry, role) for entry in described]
        if role == "val" and len({image_set.title for image_set in sets}) < len(sets):
            raise UserError("Two sets of data.val have the same name. Tell them apart with data.val.name=[a,b].")
        return sets

    def _image_set(self, entry: Config, role: str) -> ImageSet:
        fields = {key: value for key, value in entry.items() if value is not None}
        if "images" in fields:  # the user's folder takes a preset's place, at the preset's scale
            replaced = PUBLIC_SETS.get(fields.pop("dataset", ""))
            fields.pop("split", None)
            fields.setdefault("resize", self.resize or (replaced and replaced.resize))
            fields = {key: getattr(self, key) for key in FOLDER_DEFAULTS} | fields
            table = {"-".join(map(str, colour)): name for name, colour in (self.colours or {}).items()}
            if len(table) < len(self.colours or {}):
                raise UserError("data.colours gives two classes the same colour. Make them differ.")
            fields["values"] = table | fields.get("values", self.values or {}) or None
        else:
            fields.setdefault("resize", self.resize)
            fields.setdefault("split", "val" if role == "val" else "train")
        fields |= {"root": self.root, "scale": self.scale, "of_target": role == "labelled_target"}
        return ImageSet.parse(fields, f"data.{role}")

    @property
    def matches_scale(self) -> bool:
        """Not if the user has sized the target."""
        return self.match_scale and not self.target.get("resize") and not self.labelled_target.get("resize")

    def like(self, model: Preprocessing) -> Self:
        """Where the user leaves them open, images and crops are as large as a trained model knows them."""
        crop = self.crop or (model.tile and min(max(model.tile // 2, MIN_SIDE), LARGEST_CROP))
        return self.model_copy(update={"resize": self.resize or model.resize, "crop": crop, "crop_range": None})

    def preprocessing(self, fixed: Preprocessing | None = None) -> Preprocessing:
        """The keys that the user has set, on top of those of a checkpoint."""
        given = fixed or Preprocessing()
        return given.changed(self.value_range, select=self.bands, tile=self.tile, overlap=self.overlap)

    def _inherited(self, model: Preprocessing) -> Preprocessing:
        """A size that the user gives replaces the scale that the model found for its own target."""
        return model.changed(scale=model.source_scale) if self.target.get("resize") else model

    def datamodule(
        self,
        seed: int,
        adapt: bool,
        train_on: str,
        preprocessing: Preprocessing | None = None,
        inherited: Inheritance | None = None,
    ) -> DomainDataModule:
        """`preprocessing` is that of the run which is resumed. With what is `inherited`, it needs no labels."""

        pages = self.pages or (inherited.preprocessing.pages if inherited else None)
        given = self.model_copy(update={"pages": pages})

        def sets(role: str) -> list[ImageSet]:
            return [each.model_copy(update={"settled": preprocessing is not None}) for each in given.sets(role)]

        rcs = dict(self.rcs)
        applies = rcs.pop("in_baselines", False) or adapt
        sampling = RareClassSampling.parse(rcs, "data.rcs") if rcs.pop("enabled") and applies else None
        labelled = [each for role in dict.fromkeys([train_on, "labelled_target"]) for each in sets(role)]
        if not self.sets(train_on) and not inherited:
            raise UserError(f"Pass data.{train_on}.images=DIR and data.{train_on}.masks=DIR.")
        if inherited and not self.sets("target"):
            raise UserError(f"Pass data.target.images=DIR: the images on which to learn from {inherited.path}.")
        labels = inherited.agreed(self.classes and self.labels()) if inherited else self.labels(train_on)
        has_source = train_on != "labelled_target" and bool(self.sets(train_on))
        of_model = self._inherited(inherited.preprocessing) if inherited else None
        return DomainDataModule(
            labels,
            labelled,
            sets("target"),
            sets("val"),
            crop=self.crop,
            crop_range=self.crop_range,
            magnify=self.magnify,
            match_scale=self.matches_scale and train_on == "source",
            holdout_megapixels=self.holdout_megapixels if has_source else 0,
            batch_size=self.batch_size,
            rcs=sampling,
            max_class_share=self.max_class_share,
            augment=self.augment,
            zoom=self.zoom,
            symmetries=self.symmetries and (inherited.symmetries if inherited and not has_source else True),
            preprocessing=preprocessing or self.preprocessing(of_model),
            workers=self.workers,
            cache_gb=self.cache_gb,
            seed=seed,
        )


def _one_per_set(key: str, value: object) -> bool:
    if not isinstance(value, list):
        return False
    return key not in ("resize", "margins") or not any(isinstance(entry, int) for entry in value)
