"""The keys of a run's config. The commands need these before they have imported anything large."""

import re
from typing import Any

# These may change between the starts of one run: they do not define what it computes.
_FREE_KEYS = re.compile(
    r"(run_dir|group|file|plugins|sweep|logger|checkpoint|hydra|data\.(root|workers|cache_gb)"
    r"|trainer\.(accelerator|compile|activation_checkpointing|\w+_every))([./].*)?"
)
_PLACE_KEYS = re.compile(r"data\.\w+\.(images|masks)")


def is_place(key: str) -> bool:
    """Whether it only says where data lies, which a run knows by its content."""
    return bool(_PLACE_KEYS.fullmatch(key))


def is_free(key: str) -> bool:
    return bool(_FREE_KEYS.fullmatch(key))


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key. Tables of a user's values and colours stay whole."""
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and key not in ("values", "colours", "maps")
        flat.update(flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat
