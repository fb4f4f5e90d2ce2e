"""Choosing the fast settings for the hardware at hand."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager

import torch

from daformer_pl.core.errors import unknown_choice

DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16, "32-true": torch.float32}
_ALIASES = {"bf16": "bf16-mixed", "16": "16-mixed", "fp16": "16-mixed", "32": "32-true", "fp32": "32-true"}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def resolve_precision(precision: str, device_type: str) -> str:
    """Lightning's name for `precision`. "auto" is bf16 where it is native, else fp16 on a GPU and fp32 on a CPU."""
    if precision != "auto":
        if _ALIASES.get(precision, precision) not in DTYPES:
            raise unknown_choice("precision", precision, ["auto", *DTYPES])
        return _ALIASES.get(precision, precision)
    if device_type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if device_type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "32-true"


def autocast(precision: str, device_type: str) -> AbstractContextManager[object]:
    dtype = DTYPES[resolve_precision(precision, device_type)]
    return torch.autocast(device_type, enabled=False) if dtype == torch.float32 else torch.autocast(device_type, dtype)


def tune_allocator() -> None:
    """Stop glibc from returning large buffers to the system, only to fault them in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, fast_bins, arenas = -1, -4, 1, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(arenas, 1)  # so that one thread can reuse what another has freed
        libc.mallopt(fast_bins, 0)  # their small blocks keep large free ones from merging
