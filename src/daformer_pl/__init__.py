"""DAFormer: unsupervised domain adaptation for semantic segmentation."""

import importlib
from typing import Any

# Imported on first use, so that `--help` and config errors do not wait for torch.
_HOMES = {
    "Architecture": "models.segmentor",
    "DAFormerModule": "lightning.module",
    "DomainDataModule": "lightning.datamodule",
    "ImageSet": "data.description",
    "LabelSet": "labels",
    "Method": "uda.method",
    "Predictor": "inference.predictor",
    "RareClassSampling": "data.sampling",
    "Schedule": "optim",
    "UserError": "errors",
    "build_segmentor": "models.segmentor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
