"""What the data, the networks and the method hand to each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from daformer_pl.core.errors import UserError

# Values of `regions`
PADDING = 0  # outside the image, or where it has no data
MARGIN = 1  # real pixels whose pseudo-labels are not trusted
TRUSTED = 2


@dataclass(frozen=True)
class Needs:
    """What training asks of the data, besides labelled crops.

    ignored_rows: of a target crop, which must have more.
    batches: of one step.
    first_step: where the streams begin, so that a later stage gets new samples.
    """

    target: bool = False
    maps: tuple[str, ...] = ()
    ignored_rows: int = 0
    batches: int = 1
    first_step: int = 0

    def require_crop(self, rows: int) -> None:
        if self.ignored_rows >= rows:
            raise UserError(f"data.ignored_rows cover the whole {rows}-pixel crop. Lower them, or set [0,0].")


class Crops(NamedTuple):
    """Integer B×H×W×C images from the loader, B×C×H×W floats once on the device. The rest are B×H×W.

    `maps` are those that the method needs, as floats that are NaN where they have no data.
    """

    images: Tensor
    labels: Tensor
    regions: Tensor
    maps: Mapping[str, Tensor] = {}


class Head(NamedTuple):
    """Logits with a loss of their own. `box` is the rows and columns of the input that they cover."""

    logits: Tensor
    weight: float = 1.0
    box: tuple[slice, slice] = (slice(None), slice(None))


class Prediction(NamedTuple):
    """One training pass. `features` is the encoder's last output for `encoder_input`."""

    heads: list[Head]
    features: Tensor
    encoder_input: Tensor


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
