"""CUDA graphs as a CPU can have them: a list of kernels that is run again on the very same memory, with no Python."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from daformer_pl.lightning.callbacks.replay import Replaying


def _memory_of(tree):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.data, tree)


class NoWaits(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        return kernel(*args, **(kwargs or {}))


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        arguments = _memory_of((args, kwargs or {}))
        results = kernel(*args, **(kwargs or {}))
        if not kernel.is_view and torch.Tag.inplace_view not in kernel.tags:
            self.calls.append((kernel, *arguments, _memory_of(results)))
        return results

    def replay(self):
        self.replays += 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for kernel, args, kwargs, places in self.calls:
                for place, result in zip(tree_leaves(places), tree_leaves(kernel(*args, **kwargs)), strict=True):
                    if torch.is_tensor(place):
                        place.copy_(result)


class Taped(Replaying):
    """`free` is the device's free memory; each recording holds a gigabyte."""

    def __init__(self, free=1 << 40, **options):
        super().__init__(**options)
        self.free, self.tapes = free, []

    def recorder_for(self, device):
        return self

    def aside(self):
        return nullcontext()

    def forbidding_waits(self):
        return NoWaits()

    def record(self, work, after=None):
        with Tape() as tape:
            results = work()
        self.tapes.append(tape)
        return tape, results

    def memory(self):
        return self.free, len(self.tapes) << 30
