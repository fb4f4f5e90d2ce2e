"""ResNet-101 as DeepLabV2 has it, which CBST, ProDA and CorDA were published with."""

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.options import Config
from daformer_pl.models.encoders import LEVELS, Encoder, register_encoder
from daformer_pl.models.weights import COCO_RESNET, fetch_by_hand

_IMAGENET_WEIGHTS = "resnet101.tv_in1k"


class DeepLabResNet(Encoder):
    """At stride 8, with the stride on the 1×1 convolution, and pooling that rounds up."""

    channels, strides, aligns_corners = (256, 512, 1024, 2048), (4, 8, 8, 8), True
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD

    def __init__(self, bands: int, pretrained: bool) -> None:
        super().__init__()
        levels = tuple(range(1, LEVELS + 1))
        try:
            self.model = timm.create_model(
                _IMAGENET_WEIGHTS, pretrained, features_only=True, out_indices=levels, in_chans=bands, output_stride=8
            )
        except Exception as error:  # the hub and the network each have their own errors
            raise UserError(
                f"timm cannot provide {_IMAGENET_WEIGHTS}: {first_line(error)}. Check the network, or pass "
                "torchvision's resnet101-5d3b4d8f.pth as encoder.weights=FILE, or encoder.weights=null."
            ) from error
        self.model.maxpool.ceil_mode = True
        halving = self.model.layer2[0]
        halving.conv1.stride, halving.conv2.stride = (2, 2), (1, 1)
        for first, second, *_ in (self.model.layer3, self.model.layer4):  # timm dilates a stage's first block less
            first.conv2.dilation, first.conv2.padding = second.conv2.dilation, second.conv2.padding

    @property
    def pretrained_config(self) -> Config:
        return {"mean": self.mean, "std": self.std}

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.model(images)


class _Unnormalised(DeepLabResNet):
    mean, std = (0.0,), (1.0,)


class _Caffe(DeepLabResNet):
    """Takes blue, green and red from 0 to 255, less their means."""

    mean, std = (122.679 / 255, 116.669 / 255, 104.008 / 255), (1 / 255,)

    def __init__(self, bands: int, pretrained: bool) -> None:
        if pretrained:
            raise UserError(f"Pass encoder.weights=FILE. {fetch_by_hand(COCO_RESNET)}")
        super().__init__(bands, pretrained)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.model(images.flip(1))


register_encoder("resnet101_cbst")(DeepLabResNet)
register_encoder("resnet101_proda")(_Unnormalised)
register_encoder("resnet101_corda")(_Caffe)
