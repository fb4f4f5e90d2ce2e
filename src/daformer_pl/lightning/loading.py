"""DataLoaders over functions of an index."""

import itertools
import signal
import sys
from collections.abc import Callable, Iterator, Sequence

import pytorch_lightning as pl
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from daformer_pl.core.errors import UserError
from daformer_pl.core.runtime import usable_cores
from daformer_pl.core.signals import STOP_SIGNALS


def loader(
    make: Callable[[int], object], sampler: DistributedSampler, trainer: pl.Trainer, workers: int | None
) -> DataLoader:
    device = trainer.strategy.root_device.type
    automatic = 0 if device == "cpu" else min(8, usable_cores() // trainer.num_devices)
    workers = automatic if workers is None else workers
    return DataLoader(
        _Made(make),
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        # Python's default would import everything anew at each validation, and run a user's script again.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=device == "cuda",
        worker_init_fn=_leave_signals_to_the_trainer,
    )


class _Made(Dataset):
    def __init__(self, make: Callable[[int], object]) -> None:
        self.make = make

    def __getitem__(self, index: int) -> object:
        try:
            return self.make(index)
        except UserError as error:  # raised in a worker, it would come back wrapped in a traceback
            return error


# Both samplers divide the work among the ranks themselves; their base class keeps Lightning from doing it again.
class Shard(DistributedSampler):
    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = positions

    def __iter__(self) -> Iterator[int]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)


class StepsFromNow(DistributedSampler):
    def __init__(self, trainer: pl.Trainer, first: int) -> None:
        self.trainer, self.first = trainer, first

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self.first + self.trainer.global_step)

    def __len__(self) -> int:
        raise TypeError("the stream of steps is endless")


def _leave_signals_to_the_trainer(worker: int) -> None:
    """Ctrl-C and schedulers signal the workers too, but the step must finish before it can be saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class LoaderTeardown(pl.Callback):
    """If a validation fails, Lightning leaves the training loader's workers for Python to wait for at exit."""

    def on_exception(self, trainer: pl.Trainer, *_: object) -> None:
        trainer.fit_loop.teardown()
