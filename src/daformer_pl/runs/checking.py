"""The `check` command: all that can be known about the data without training."""

from collections.abc import Iterator

import numpy as np

from daformer_pl.core.batch import TRUSTED, Needs
from daformer_pl.core.drawing import colourise, displayable, overlay, save_picture, sheet
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.options import Config
from daformer_pl.data.magnification import THICKEST, thicknesses
from daformer_pl.data.own_output import CHECKED
from daformer_pl.data.streams import SourceStream, TargetStream
from daformer_pl.data.survey import Survey
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.models.segmentor import PRETRAINED
from daformer_pl.reporting.tables import Table
from daformer_pl.runs.settings import Settings

SHEET_ROWS, CROPS_PER_ROW = 6, 2


def check(config: Config) -> None:
    settings = Settings.parse(config)
    assert settings.run_dir is not None
    path = settings.run_dir / "check.jpg"
    data = settings.datamodule()
    data.survey = survey = data.take_survey(thorough=True)
    _sets_table(survey).print()
    for problem in survey.problems:
        print(f"- {problem}")
    if survey.problems:
        raise UserError(f"Found {len(survey.problems)} problem(s), listed above.")

    source, target = [data.streams(stage.method.needs) for stage in settings.stages][-1]
    if settings.encoder.weights == PRETRAINED:  # checking downloads nothing
        settings = settings.model_copy(update={"encoder": settings.encoder.model_copy(update={"weights": None})})
    network, pretrained = settings.first_network(data)
    for _, method, schedule, _ in settings.stages:
        DAFormerModule(network, data.labels, data.preprocessing, method, schedule, reference=pretrained)
    if isinstance(source, SourceStream):
        _classes_table(survey, source, data.labels).print()
    images = data.preprocessing
    print(f"Crops: {data.crop}×{data.crop}, {images.bands} bands. Value range: {images.range_text}.")
    for line in _rules(settings, data):
        print(line)
    if settings.data.symmetries:
        print(f"The places of the source's classes allow: {', '.join(data.symmetries) or 'no flips or turns'}.")
    save_picture(path, _contact_sheet(source, target, data.labels))
    path.with_name(CHECKED).touch()
    print(f"No problems. The first training crops are in {path}.")


def _rules(settings: Settings, data: DomainDataModule) -> Iterator[str]:
    """What the recipe derives from the data, and from what."""
    given, side = settings.data, data.survey.short_side(data.survey.source)
    inherits = settings.teacher or settings.regime.is_source_free
    if given.crop_range and not given.crop and not inherits:
        low, high = given.crop_range
        yield f"The crop is the source's typical short side ({side:.0f}), kept between {low} and {high}."
    if given.magnify and not inherits and not any(each.image_set.box for each in data.survey.source):
        thickness = thicknesses(data.streams(Needs())[0].readers[: len(data.survey.labelled_domains[0])])
        yield (
            f"Images are scaled by {data.preprocessing.source_scale:g}. The thinnest class, "
            f"{data.labels.names[thickness.argmin()]!r}, has {thickness.min():.1f} pixels of area for each of its "
            f"outline. It should have at most about {THICKEST * data.crop:.0f}, and the short side ({side:.0f}) should "
            "fill a crop."
        )
    if given.zoom:
        yield f"Each crop is also scaled by {2**-given.zoom:.2f} to {2**given.zoom:.2f}."
    yield "Steps: " + ", then ".join(f"{each.schedule.steps} of {each.name}" for each in settings.stages) + "."
    if data.labels_tell_scale and not inherits:
        yield f"The target is scaled by {data.preprocessing.scale:g}, as the size of its labelled objects suggests."
    elif given.matches_scale and settings.first_adapting:
        yield (
            f"The target's typical short side is {data.survey.short_side(data.survey.target):.0f}. Its scale is chosen "
            f"before the stage {settings.first_adapting}: the one at which the model so far is steadiest."
        )


def _sets_table(survey: Survey) -> Table:
    rows = []
    for role in ("source", "target", "validation"):
        for inventory in getattr(survey, role):
            sizes = sorted({(record.width, record.height) for record in inventory.records}, key=np.prod)
            span = " to ".join(dict.fromkeys(f"{width}×{height}" for width, height in (sizes[0], sizes[-1])))
            rows.append([inventory.image_set.title, role, str(len(inventory)), span])
    return Table("Sets", ["set", "role", "sound images", "sizes"], rows)


def _classes_table(survey: Survey, source: SourceStream, labels: LabelSet) -> Table:
    pixels = survey.class_pixels
    images = np.sum([(inventory.class_pixels > 0).sum(0) for inventory in survey.source], axis=0)
    drawn = [share * each.probabilities for share, each in zip(source.shares, source.samplers, strict=True) if each]
    chances = [f"{chance:.2%}" for chance in np.sum(drawn, axis=0)] if drawn else ["off"] * len(labels)
    rows = [
        [name, str(index), f"{pixels[index] / pixels.sum():.3%}", str(images[index]), chances[index]]
        for index, name in enumerate(labels.names)
    ]
    uniform = next((sampler.uniform_share for sampler in source.samplers if sampler), 1)
    return Table(
        f"Source classes ({uniform:.0%} of the draws take any image)",
        ["class", "id", "pixel share", "images", "RCS probability"],
        rows,
    )


def _contact_sheet(source: TargetStream, target: TargetStream | None, labels: LabelSet) -> np.ndarray:
    rows: list[list[tuple[str, np.ndarray]]] = [[] for _ in range(SHEET_ROWS)]
    for index in range(SHEET_ROWS * CROPS_PER_ROW):
        image, mask, *_ = source.sample(index)
        row = rows[index // CROPS_PER_ROW]
        row += [
            ("source", displayable(image)),
            ("label", colourise(mask, labels)),
            ("both", overlay(image, mask, labels)),
        ]
        if target:
            image, _, regions, *_ = target.sample(index)
            row.append(("target", displayable(image) >> (regions != TRUSTED)[..., None]))
    return sheet(rows, cell_width=192)
