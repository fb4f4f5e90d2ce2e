"""For programs that run their own Trainer."""

from daformer_pl.core.runtime import tune_allocator

__all__ = ["tune_allocator"]
