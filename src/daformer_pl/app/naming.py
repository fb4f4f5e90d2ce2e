"""Where a run goes when no folder is named. The same command always gets the same one, and so continues."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from daformer_pl.app.cli import CONFIG_FOLDER, plain
from daformer_pl.core.errors import UserError
from daformer_pl.core.files import digest
from daformer_pl.core.keys import is_free

RUNS = Path("runs")
LONGEST_NAME = 100


def run_name(overrides: Iterable[str]) -> str:
    """The overrides that define the run. Those that do not fit a folder's name go into a hash."""
    settings = {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}
    defining = sorted(f"{key}={value}" for key, value in settings.items() if key == "file" or not is_free(key))
    readable = [part for part in defining if re.fullmatch(r"[\w.]+=[\w.+-]*", part)]
    telling = sorted(readable, key=lambda part: not part.startswith(("row=", "regime=", "seed=")))
    name = "-".join(telling) or "default"
    if len(readable) == len(defining) and len(name) <= LONGEST_NAME:
        return name
    return f"{name[:LONGEST_NAME]}-{digest(defining)[:8]}"


def run_config(config: DictConfig) -> dict[str, Any]:
    """The training config as plain data, with its `run_dir` filled in."""
    if config.name is None:
        experiments = ", ".join(sorted(path.stem for path in (CONFIG_FOLDER / "experiment").glob("*.yaml")))
        raise UserError(f"Pass experiment=NAME, one of: {experiments}.")
    values = plain(config)
    overrides = [override for override in HydraConfig.get().overrides.task if override != f"experiment={config.name}"]
    return values | {"run_dir": str(values["run_dir"] or RUNS / config.name / run_name(overrides))}
