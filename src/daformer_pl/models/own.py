"""A user's own `nn.Module`, from images in [0, 1] to logits, as a `Segmentor`."""

from collections.abc import Mapping

from torch import Tensor, nn

from daformer_pl.core.errors import UserError
from daformer_pl.models.encoders import Encoder
from daformer_pl.models.segmentor import MIN_SIDE, OWN_NETWORK, Architecture, Segmentor


class _Whole(Encoder):
    def __init__(self, model: nn.Module, classes: int) -> None:
        super().__init__()
        self.model, self.channels, self.strides = model, [classes], [MIN_SIDE]

    def forward(self, images: Tensor) -> list[Tensor]:
        result = self.model(images)
        if isinstance(result, Mapping):  # torchvision's and transformers' networks
            result = result.get("out", result.get("logits"))
        if not isinstance(result, Tensor) or result.ndim != 4 or result.shape[1] != self.channels[0]:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise UserError(f"The network must return B×{self.channels[0]}×H×W logits, one per class, not {found}.")
        return [result]


class OwnNetwork(Segmentor):
    """It normalises its input itself, and all of it learns at `Schedule.rate`."""

    def __init__(self, model: nn.Module, classes: int, bands: int) -> None:
        architecture = Architecture(encoder=OWN_NETWORK, decoder=OWN_NETWORK, classes=classes, bands=bands)
        super().__init__(architecture, _Whole(model, classes), nn.Identity())

    def normalise(self, images: Tensor) -> Tensor:
        return images.contiguous()
