"""BatchNorm over the batches of all ranks."""

import torch
from pytorch_lightning.plugins import LayerSync
from timm.layers import convert_sync_batchnorm


class SyncBatchNorm(LayerSync):
    """Lightning's own conversion drops the activation that many timm models keep inside their BatchNorm."""

    def apply(self, model: torch.nn.Module) -> torch.nn.Module:
        converted = any(isinstance(module, torch.nn.SyncBatchNorm) for module in model.modules())
        return model if converted else convert_sync_batchnorm(model)

    def revert(self, model: torch.nn.Module) -> torch.nn.Module:
        return model  # in eval mode it is an ordinary BatchNorm
