"""DAFormer: unsupervised domain adaptation for semantic segmentation."""

import importlib
from typing import Any

# Imported on first use, so that `--help` and config errors do not wait for torch.
_NAMES = {
    "core.batch": ["Prediction"],
    "core.collectives": ["mean_over_ranks"],
    "core.errors": ["UserError"],
    "core.labels": ["LabelSet"],
    "core.optim": ["Schedule"],
    "core.preprocessing": ["Preprocessing"],
    "data.description": ["ImageSet"],
    "data.public": ["PublicSet", "register_dataset"],
    "data.sampling": ["RareClassSampling"],
    "inference.predictor": ["Predictor"],
    "lightning.datamodule": ["DomainDataModule"],
    "lightning.datasets": ["DatasetsDataModule"],
    "lightning.module": ["DAFormerModule"],
    "methods.base": ["MethodModule", "Setup", "Stage", "StudentPass", "register_method"],
    "methods.choice": ["Method"],
    "methods.daformer": ["DAFormer"],
    "methods.mic": ["MIC"],
    "methods.supervised": ["Supervised"],
    "models.decoders": ["Layout", "register_decoder"],
    "models.encoders": ["Encoder", "register_encoder"],
    "models.segmentor": ["Architecture", "build_segmentor"],
    "uda.policies": ["Policy", "register_policy"],
    "uda.terms": ["Supervision", "View"],
    "uda.views": ["Inputs", "mixed_view", "source_view", "target_view"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
