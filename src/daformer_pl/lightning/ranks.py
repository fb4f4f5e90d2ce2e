"""Talk between ranks. Every function here must be called on all of them."""

from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning.plugins import LayerSync
from timm.layers import convert_sync_batchnorm

from daformer_pl.core.errors import UserError, first_line

T = TypeVar("T")


def _distributed() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


@lru_cache(maxsize=1)
def _host_group(world: object) -> Any:
    """Through NCCL, the host would have to wait for the GPU."""
    try:
        return dist.new_group(backend="gloo")
    except RuntimeError as error:
        raise UserError(
            f"The ranks cannot connect ({first_line(error)}). Set GLOO_SOCKET_IFNAME to their network."
        ) from error


def gather(value: T) -> list[T]:
    """Every rank's `value`."""
    if not _distributed():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value, group=_host_group(dist.group.WORLD))
    return values


def share_buffers(module: torch.nn.Module) -> None:
    """Give all ranks rank 0's BatchNorm statistics, which DDP does not do under manual optimisation."""
    if _distributed():
        for buffer in module.buffers():
            dist.broadcast(buffer, src=0)


class SyncBatchNorm(LayerSync):
    """Lightning's own conversion drops the activation that many timm models keep inside their BatchNorm."""

    def apply(self, model: torch.nn.Module) -> torch.nn.Module:
        converted = any(isinstance(module, torch.nn.SyncBatchNorm) for module in model.modules())
        return model if converted else convert_sync_batchnorm(model)

    def revert(self, model: torch.nn.Module) -> torch.nn.Module:
        return model  # in eval mode it is an ordinary BatchNorm
