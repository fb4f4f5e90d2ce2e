"""Talk between ranks. Every function here must be called on all of them."""

from functools import lru_cache
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor

from daformer_pl.core.errors import UserError, first_line


def _distributed() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


@lru_cache(maxsize=1)
def _host_group(world: object) -> dist.ProcessGroup:
    """Through NCCL, the host would have to wait for the GPU."""
    try:
        return cast(dist.ProcessGroup, dist.new_group(backend="gloo"))
    except RuntimeError as error:
        raise UserError(
            f"The ranks cannot connect ({first_line(error)}). Set GLOO_SOCKET_IFNAME to their network."
        ) from error


def gather[T](value: T) -> list[T]:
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


def sum_over_ranks(values: Tensor) -> Tensor:
    if _distributed():
        dist.all_reduce(values := values.clone())
    return values


def mean_over_ranks(values: Tensor) -> Tensor:
    if not _distributed():
        return values
    values = values / dist.get_world_size()
    dist.all_reduce(values)
    return values
