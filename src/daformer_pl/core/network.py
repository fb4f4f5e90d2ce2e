"""What a method may assume of the network that it trains."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from daformer_pl.core.batch import Prediction


class Network(nn.Module, ABC):
    """Maps B×C×H×W images in [0, 1] to fp32 logits, which may be coarser than the images."""

    def forward(self, images: Tensor) -> Tensor:
        return self.infer(images)[0]

    @abstractmethod
    def infer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the encoder's last features."""

    @abstractmethod
    def training_pass(self, images: Tensor) -> Prediction: ...

    @property
    @abstractmethod
    def feature_channels(self) -> int: ...
