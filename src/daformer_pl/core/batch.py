"""What the data, the networks and the method hand to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import PositiveFloat
from torch import Tensor

from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Options, Weight

# Values of `regions`
PADDING = 0  # outside the image, or where it has no data
MARGIN = 1  # real pixels whose pseudo-labels are not trusted
TRUSTED = 2

INVERSE_DEPTH = "inverse_depth"  # the map that is made of a set's `depth`
PROBABILITIES = "probabilities"  # the map of stored soft labels


class Cropping(Options):
    """How a stage's crops differ from the data's own.

    shape: their height and width, as multiples of the crop's side.
    source_scales, target_scales: images are enlarged by a factor drawn uniformly between these two.
    scale_step: if above 0, that factor is the lower one plus a multiple of this.
    """

    shape: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    source_scales: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    target_scales: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    scale_step: Weight = 0.0


@dataclass(frozen=True)
class Stored:
    """The labels that a stage stores for whole target images, and which then follow the target's crops.

    soft_strides: the pixels a side of one cell of probabilities, on disk and in a crop. None for class ids.
    most_images: that are labelled and trained on.
    most_batches: no more pixels are labelled than so many batches have. Of a larger target, pieces are.
    rare_chance: that a crop is centred on one of its image's rare classes.
    surroundings: crops of the soft labels of whole images also come with the image around them.
    """

    soft_strides: tuple[int, int] | None = None
    most_images: int | None = None
    most_batches: float | None = None
    rare_chance: float = 0.0
    surroundings: bool = False


@dataclass(frozen=True)
class Needs:
    """What training asks of the data, besides labelled crops.

    ignored_rows: of a target crop, which must have more.
    batches: of one step.
    first_step: where the streams begin, so that a later stage gets new samples.
    rare_class_sampling: False draws the source uniformly, whatever the data's settings.
    folder: the stage's, in which its `stored` labels lie.
    """

    target: bool = False
    maps: tuple[str, ...] = ()
    ignored_rows: int = 0
    batches: int = 1
    first_step: int = 0
    cropping: Cropping = field(default_factory=Cropping)
    rare_class_sampling: bool = True
    stored: Stored | None = None
    folder: Path | None = None

    def require_crop(self, rows: int) -> None:
        if self.ignored_rows >= rows:
            raise UserError(f"data.ignored_rows cover the whole {rows}-pixel crop. Lower them, or set [0,0].")


class Surroundings(NamedTuple):
    """The unaugmented images around a batch of crops, laid out as `Crops` are.

    places: B×h×w×2, where each cell of a crop lies in them, as `grid_sample` takes it.
    """

    images: Tensor
    regions: Tensor
    places: Tensor


class Crops(NamedTuple):
    """Integer B×H×W×C images from the loader, B×C×H×W floats once on the device. The rest are B×H×W.

    `maps` are those that the method needs, as floats that are NaN where they have no data.
    """

    images: Tensor
    labels: Tensor
    regions: Tensor
    maps: Mapping[str, Tensor] = {}
    surroundings: Surroundings | None = None


class Head(NamedTuple):
    """Logits with a loss of their own. `box` is the rows and columns of the input that they cover."""

    logits: Tensor
    weight: float = 1.0
    box: tuple[slice, slice] = (slice(None), slice(None))


class Prediction(NamedTuple):
    """One training pass. `features` is the encoder's last output for `encoder_input`.

    embedding: what the first head's logits were classified from, if the pass asked for it.
    depths: of a network that estimates them, B×2×h×w for each head: by the source's measure and by the target's.
    """

    heads: list[Head]
    features: Tensor
    encoder_input: Tensor
    embedding: Tensor | None = None
    depths: Sequence[Tensor] = ()


class TrainingBatch(NamedTuple):
    source: Crops
    target: Crops | None = None


class ValidationImages(NamedTuple):
    """Whole images at the training scale (B×H×W×C) and their masks at native size (B×H'×W').

    `example` marks the few that are shown in pictures. A `filler` only keeps a rank in step with the others.
    """

    images: Tensor
    masks: Tensor
    set_name: str
    example: bool = False
    filler: bool = False
