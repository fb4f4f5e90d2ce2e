"""One network's pass, recorded once on fixed tensors and replayed on new values. Nothing here calls CUDA.

`torch.cuda.make_graphed_callables` does not serve: it must run before DDP wraps the network, and fails when the
loader pins memory meanwhile.
"""

import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from daformer_pl.models.encoders import Encoder

# Compiled kernels round differently, and some sum in no fixed order. A faulty replay is off by about 1.
TOLERANCE, HALF_PRECISION_TOLERANCE = 0.05, 0.3


class Graph(Protocol):
    def replay(self) -> None: ...


class Recorder(Protocol):
    """What replaying needs of a device."""

    def aside(self) -> AbstractContextManager[None]:
        """Where rehearsing and recording happen."""

    def forbidding_waits(self) -> AbstractContextManager[None]:
        """Raises if a value is read back from the device."""

    def record[T](self, work: Callable[[], T], after: Graph | None = None) -> tuple[Graph, T]:
        """The graph of `work`, and the tensors that each replay fills. It may share the memory of `after`."""

    def memory(self) -> tuple[int, int]:
        """The device's free bytes, and those that this process holds."""


class Mismatch(RuntimeError):
    pass


class _Outcome(NamedTuple):
    """All that a pass leaves behind, each kind as one vector on the host."""

    outputs: Tensor
    gradients: Tensor
    statistics: Tensor


class Recording:
    """The forward pass of `module` on inputs like `inputs` and, if it is being trained, the backward pass.

    Making one changes neither the module nor the random state, so a resumed run equals an uninterrupted one.
    """

    def __init__(self, module: nn.Module, inputs: list[Tensor], recorder: Recorder) -> None:
        self.module, self.device, self.awaits_backward = module, inputs[0].device, False
        self.inputs = [each.detach().clone().requires_grad_(each.requires_grad) for each in inputs]
        # DDP hooks the real parameters on a stream of its own, which a recording must not touch.
        self.aliases = {name: p.detach().requires_grad_(p.requires_grad) for name, p in module.named_parameters()}
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        with recorder.aside():
            with self._leaving_no_trace(), torch.compiler.set_stance("force_eager"):
                expected = self._outcome(*self._rehearse())
            with self._leaving_no_trace():
                self._rehearse()  # cuDNN and torch.compile choose their kernels
                with recorder.forbidding_waits(), self._forbidding_host_draws():
                    self._rehearse()
                self._record(recorder)
            with self._leaving_no_trace():
                self._compare(expected, inputs)

    def replay_forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        torch._foreach_copy_(self.inputs, list(inputs))
        self.forward_graph.replay()
        return tuple(each.clone() for each in self.outputs)

    def replay_backward(self, gradients: Sequence[Tensor]) -> tuple[list[Tensor | None], list[Tensor]]:
        """Those of the inputs and of the parameters, which the next replay overwrites."""
        torch._foreach_copy_(self.output_gradients, list(gradients))
        self.backward_graph.replay()
        return self.input_gradients, self.gradients

    def _record(self, recorder: Recorder) -> None:
        self.forward_graph, outputs = recorder.record(self._forward)
        self.outputs, self.trains = [each.detach() for each in outputs], _any_gradient(outputs)
        if self.trains:
            self.output_gradients = [torch.zeros_like(each) for each in self.outputs]
            self.backward_graph, (self.input_gradients, self.gradients) = recorder.record(
                lambda: self._backward(outputs, self.output_gradients), after=self.forward_graph
            )

    def _rehearse(self) -> tuple[Sequence[Tensor], list[Tensor | None], list[Tensor]]:
        outputs = self._forward()
        return (outputs, *self._backward(outputs, _probes(outputs))) if _any_gradient(outputs) else (outputs, [], [])

    @torch.no_grad()
    def _compare(self, expected: _Outcome, inputs: list[Tensor]) -> None:
        outputs = self.replay_forward(inputs)
        actual = self._outcome(outputs, *(self.replay_backward(_probes(outputs)) if self.trains else ([], [])))
        tolerance = HALF_PRECISION_TOLERANCE if torch.is_autocast_enabled(self.device.type) else TOLERANCE
        for kind, ours, eager in zip(_Outcome._fields, actual, expected, strict=True):
            finite = eager.isfinite()  # fp16 may overflow either way
            error, size = (ours - eager).where(finite, 0).norm(), eager.where(finite, 0).norm()
            if not error <= tolerance * size:
                name = type(self.module).__name__
                raise Mismatch(f"the replayed {kind} of {name} differ from the eager ones by {error / size:.0%}")

    def _outcome(self, outputs: Sequence[Tensor], for_inputs: list[Tensor | None], gradients: list[Tensor]) -> _Outcome:
        def joined(tensors: Iterable[Tensor | None]) -> Tensor:
            return torch.cat([torch.zeros(0), *(t.detach().cpu().flatten().float() for t in tensors if t is not None)])

        return _Outcome(joined(outputs), joined([*for_inputs, *gradients]), joined(self.module.buffers()))

    def _forward(self) -> list[Tensor]:
        tensors, device = dict(self.aliases), self.device.type
        if autocast := torch.is_autocast_enabled(device):
            tensors |= _cast_together(self.module, tensors, torch.get_autocast_dtype(device))
        with torch.autocast(device, enabled=autocast, cache_enabled=False):
            argument = self.inputs[0] if isinstance(self.module, Encoder) else self.inputs
            return functional_call(self.module, tensors, (argument,))

    def _backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> tuple[list[Tensor | None], list[Tensor]]:
        inputs, parameters = ([t for t in each if t.requires_grad] for each in (self.inputs, self.aliases.values()))
        gradients = [gradient for gradient, each in zip(gradients, outputs, strict=True) if each.requires_grad]
        outputs = [each for each in outputs if each.requires_grad]  # not those of frozen blocks
        with torch.autocast(self.device.type, enabled=False):
            found = torch.autograd.grad(outputs, inputs + parameters, gradients, allow_unused=True)
        by_leaf = dict(zip(inputs + parameters, found, strict=True))
        return [by_leaf.get(each) for each in self.inputs], [_laid_out_like(p, by_leaf[p]) for p in parameters]

    @contextmanager
    def _forbidding_host_draws(self) -> Iterator[None]:
        """A replay would repeat the recording's for ever, and might pass the comparison by chance."""

        def states() -> bytes:
            torchs = None if self.device.type == "cpu" else torch.get_rng_state().numpy()
            return pickle.dumps((random.getstate(), np.random.get_state(), torchs))

        before = states()
        yield
        if states() != before:
            raise Mismatch(f"{type(self.module).__name__} draws random numbers on the host")

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        saved = [(buffer, buffer.clone()) for buffer in self.module.buffers()]
        try:
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                yield
        finally:
            for buffer, values in saved:
                buffer.data.copy_(values)

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        self.awaits_backward = self.trains
        return list(_Replay.apply(self, *inputs, *self.parameters))


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, *inputs_and_parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.recording = recording
        return recording.replay_forward(inputs_and_parameters[: len(recording.inputs)])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        recording = ctx.recording
        for_inputs, for_parameters = recording.replay_backward(gradients)
        recording.awaits_backward = False
        if not torch.autograd._is_checkpoint_valid():  # in `autograd.grad`, which leaves `.grad` alone
            return None, *(None if each is None else each.clone() for each in (*for_inputs, *for_parameters))
        sums = [each.grad for each in recording.parameters]
        # DDP's stream waits only for gradients that autograd delivers.
        in_ddp = torch.distributed.is_available() and torch.distributed.is_initialized()
        if in_ddp or not sums or any(each is None for each in sums):
            return None, *for_inputs, *for_parameters
        torch._foreach_add_(sums, for_parameters)
        return None, *for_inputs, *[None] * len(sums)


def _any_gradient(tensors: Iterable[Tensor]) -> bool:
    return any(each.requires_grad for each in tensors)


def _probes(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Output gradients that are the same each time, and small enough for fp16.

    They are laid out as the recorded ones, since a kernel that no rehearsal chose cannot be tuned during a capture.
    """
    patterns = ((torch.arange(each.numel(), device=each.device) % 7 - 2) / 1024 for each in outputs)
    return [torch.empty_like(t).copy_(pattern.view(t.shape)) for t, pattern in zip(outputs, patterns, strict=True)]


def _cast_together(module: nn.Module, tensors: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """The linear layers' parameters as `dtype`, in a few kernels where autocast would take one for each."""
    linear = [(name, each) for name, each in module.named_modules() if isinstance(each, nn.Linear)]
    names = [name for prefix, each in linear for name, _ in each.named_parameters(prefix)]
    names = [name for name in names if name in tensors]  # a shared parameter has only its first name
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
