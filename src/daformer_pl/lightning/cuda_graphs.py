"""CUDA graphs. Launched one by one, the thousands of small kernels of a step idle a GPU."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from daformer_pl.lightning.callbacks.recording import Graph, Recorder
from daformer_pl.lightning.callbacks.replay import Replaying


class CudaGraphs(Replaying):
    """Replays the networks' training passes on a CUDA GPU, and does nothing elsewhere."""

    def recorder_for(self, device: torch.device) -> Recorder | None:
        return _CudaRecorder(device) if device.type == "cuda" else None


class _CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # memory is cached per stream
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.synchronize()

    @contextmanager
    def forbidding_waits(self) -> Iterator[None]:
        """Some timm models read values back from the GPU, which is better found before a capture than in one."""
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def record[T](self, work: Callable[[], T], after: Graph | None = None) -> tuple[Graph, T]:
        graph, pool = torch.cuda.CUDAGraph(), after.pool() if isinstance(after, torch.cuda.CUDAGraph) else None
        generator = torch.cuda.default_generators[self.stream.device.index]
        untouched = generator.clone_state()
        try:
            with torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
                results = work()
        except RuntimeError:
            generator.graphsafe_set_state(untouched)  # a broken capture leaves it refusing eager draws
            raise
        return graph, results

    def memory(self) -> tuple[int, int]:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0], torch.cuda.memory_reserved()
