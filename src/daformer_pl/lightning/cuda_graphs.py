"""Replaying the networks' passes as CUDA graphs. Launched one by one, their thousands of small kernels idle a GPU.

`torch.cuda.make_graphed_callables` does not serve: it must run before DDP wraps the network, and fails when the
loader pins memory meanwhile.
"""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.func import functional_call

from daformer_pl.errors import first_line
from daformer_pl.models.encoders import Encoder
from daformer_pl.models.segmentor import Segmentor

log = logging.getLogger(__name__)


class Recording:
    """The forward pass of `module` on inputs like `inputs` and, if it is being trained, the backward pass."""

    def __init__(self, module: nn.Module, inputs: list[Tensor], stream: torch.cuda.Stream) -> None:
        self.module, self.awaits_backward = module, False
        self.inputs = [each.detach().clone().requires_grad_(each.requires_grad) for each in inputs]
        # DDP hooks the real parameters on a stream of its own, which a recording must not touch.
        self.aliases = {name: p.detach().requires_grad_(p.requires_grad) for name, p in module.named_parameters()}
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _leaving_no_trace(module, stream):
            self._rehearse()  # cuDNN and torch.compile choose their kernels
            with _forbidding_waits():
                self._rehearse()
            record: Any = {"stream": stream, "capture_error_mode": "thread_local"}
            with torch.cuda.graph(self.forward_graph, **record):
                outputs = self._forward()
            if _any_gradient(outputs):
                self.output_gradients = [torch.zeros_like(each) for each in outputs]
                with torch.cuda.graph(self.backward_graph, self.forward_graph.pool(), **record):
                    self.input_gradients, self.gradients = self._backward(outputs, self.output_gradients)
        self.outputs = [each.detach() for each in outputs]

    def _rehearse(self) -> None:
        outputs = self._forward()
        if _any_gradient(outputs):
            self._backward(outputs, [torch.zeros_like(each) for each in outputs])

    def _forward(self) -> list[Tensor]:
        tensors, autocast = dict(self.aliases), torch.is_autocast_enabled("cuda")
        if autocast:
            tensors |= _cast_together(self.module, tensors, torch.get_autocast_dtype("cuda"))
        with torch.autocast("cuda", enabled=autocast, cache_enabled=False):
            argument = self.inputs[0] if isinstance(self.module, Encoder) else self.inputs
            return functional_call(self.module, tensors, (argument,))

    def _backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> tuple[list[Tensor | None], list[Tensor]]:
        inputs, parameters = ([t for t in each if t.requires_grad] for each in (self.inputs, self.aliases.values()))
        gradients = [gradient for gradient, each in zip(gradients, outputs, strict=True) if each.requires_grad]
        outputs = [each for each in outputs if each.requires_grad]  # not those of frozen blocks
        with torch.autocast("cuda", enabled=False):
            found = torch.autograd.grad(outputs, inputs + parameters, gradients, allow_unused=True)
        by_leaf = dict(zip(inputs + parameters, found, strict=True))
        return [by_leaf.get(each) for each in self.inputs], [_laid_out_like(p, by_leaf[p]) for p in parameters]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, *inputs_and_parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.recording = recording
        torch._foreach_copy_(recording.inputs, inputs_and_parameters[: len(recording.inputs)])
        recording.forward_graph.replay()
        return tuple(each.clone() for each in recording.outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        recording = ctx.recording
        torch._foreach_copy_(recording.output_gradients, gradients)
        recording.backward_graph.replay()
        recording.awaits_backward = False
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            # DDP's stream waits only for gradients that autograd delivers.
            return None, *recording.input_gradients, *recording.gradients
        torch._foreach_add_([each.grad for each in recording.parameters], recording.gradients)
        return None, *recording.input_gradients, *[None] * len(recording.parameters)


class _ReplayedForward:
    """Stands in for the `forward` of an encoder or a decoder."""

    def __init__(self, module: nn.Module, stream: torch.cuda.Stream) -> None:
        self.module, self.stream = module, stream
        self.eager: Callable[[Any], list[Tensor]] = module.forward
        self.recordings: dict[object, list[Recording]] = defaultdict(list)
        self.replays = not any(isinstance(each, nn.SyncBatchNorm) for each in module.modules())

    def __call__(self, argument: Tensor | list[Tensor]) -> list[Tensor]:
        inputs = [argument] if isinstance(argument, Tensor) else argument
        if not self.replays or (recording := self._recording_for(inputs)) is None:
            return self.eager(argument)
        outputs = _Replay.apply(recording, *inputs, *recording.parameters)
        recording.awaits_backward = _any_gradient(outputs)
        return list(outputs)

    def _recording_for(self, inputs: list[Tensor]) -> Recording | None:
        """HRDA runs a network twice before the backward pass, so one kind of input can need several."""
        alike = self.recordings[torch.is_grad_enabled(), *((t.shape, t.dtype, t.requires_grad) for t in inputs)]
        if all(each.awaits_backward for each in alike):
            self.replays = False  # the recording calls the module itself
            try:
                alike.append(Recording(self.module, inputs, self.stream))
            except _NotRecordable as error:
                log.warning("%s runs without CUDA graphs: %s", type(self.module).__name__, error)
                return None
            self.replays = True
        return next(each for each in alike if not each.awaits_backward)


class CudaGraphs(pl.Callback):
    """Replays every encoder and decoder during training steps on a GPU. Validation, whose sizes vary, stays eager."""

    def __init__(self) -> None:
        self.forwards: list[_ReplayedForward] = []

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if pl_module.device.type == "cuda":
            modules: list[nn.Module] = [each for each in pl_module.modules() if isinstance(each, Encoder)]
            modules += [each.decoder for each in pl_module.modules() if isinstance(each, Segmentor)]
            stream = torch.cuda.Stream()
            self.forwards = [_ReplayedForward(module, stream) for module in modules]

    def on_train_batch_start(self, *_: Any) -> None:
        for forward in self.forwards:
            forward.module.forward = forward

    def on_train_batch_end(self, *_: Any) -> None:
        for forward in self.forwards:
            vars(forward.module).pop("forward", None)

    def on_train_end(self, *_: Any) -> None:
        self.on_train_batch_end()
        self.forwards = []

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


def _any_gradient(tensors: Iterable[Tensor]) -> bool:
    return any(each.requires_grad for each in tensors)


def _cast_together(module: nn.Module, tensors: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """The linear layers' parameters as `dtype`, in a few kernels where autocast would take one for each."""
    linear = [(name, each) for name, each in module.named_modules() if isinstance(each, nn.Linear)]
    names = [name for prefix, each in linear for name, _ in each.named_parameters(prefix)]
    names = [name for name in names if tensors[name].dtype != dtype and tensors[name].numel() % 8 == 0]  # aligned
    if not names:
        return {}
    joined = torch.cat([tensors[name].flatten() for name in names]).to(dtype)
    parts = joined.split([tensors[name].numel() for name in names])
    return {name: part.view_as(tensors[name]) for name, part in zip(names, parts, strict=True)}


def _laid_out_like(parameter: Tensor, gradient: Tensor | None) -> Tensor:
    """`_foreach_add_` takes one kernel for each tensor unless all strides match."""
    if gradient is None:
        return torch.zeros_like(parameter)
    return gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)


@contextmanager
def _leaving_no_trace(module: nn.Module, stream: torch.cuda.Stream) -> Iterator[None]:
    """Runs on `stream`, then restores the random state and BatchNorm's statistics, as an exact resume needs."""
    saved = [(buffer, buffer.clone()) for buffer in module.buffers()]
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # memory is cached per stream
    try:
        with torch.random.fork_rng([stream.device]), torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.synchronize()
        for buffer, values in saved:
            buffer.data.copy_(values)


class _NotRecordable(Exception):
    pass


@contextmanager
def _forbidding_waits() -> Iterator[None]:
    """Some timm models read values back from the GPU. Found only while recording, that could not be recovered from."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise _NotRecordable(first_line(error)) from error
    finally:
        torch.cuda.set_sync_debug_mode("default")
