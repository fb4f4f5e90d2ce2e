"""What the data, the networks and the method hand to each other."""

from typing import NamedTuple

from torch import Tensor

# Values of `regions`
PADDING = 0  # outside the image, or where it has no data
MARGIN = 1  # real pixels whose pseudo-labels are not trusted
TRUSTED = 2


class Crops(NamedTuple):
    """Integer B×H×W×C images from the loader, B×C×H×W floats once on the device. The rest are B×H×W."""

    images: Tensor
    labels: Tensor
    regions: Tensor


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


class ValidationImage(NamedTuple):
    """One whole image at the training scale (1×H×W×C) and its mask at native size (1×H'×W').

    `example` marks the few that are shown in pictures. A `filler` only keeps a rank in step with the others.
    """

    image: Tensor
    mask: Tensor
    set_name: str
    example: bool = False
    filler: bool = False
