"""Statistics over the batches of all ranks."""

import torch.distributed as dist
from torch import Tensor


def mean_over_ranks(values: Tensor) -> Tensor:
    if not (dist.is_available() and dist.is_initialized()):
        return values
    values = values / dist.get_world_size()
    dist.all_reduce(values)
    return values
