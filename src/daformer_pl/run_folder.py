"""The files of a run folder."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from daformer_pl.errors import UserError
from daformer_pl.files import write_json

FORMAT_VERSION = 1
# These may change between the starts of one run: they do not define what it computes.
_FREE_KEYS = re.compile(
    r"(run_dir|group|file|sweep|logger|checkpoint|hydra|data\.(root|workers|cache_gb)"
    r"|trainer\.(accelerator|compile|activation_checkpointing|\w+_every))([./].*)?"
)


def is_free(key: str) -> bool:
    return bool(_FREE_KEYS.fullmatch(key))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def pictures(self) -> Path:
        return self.path / "pictures"

    def config(self) -> dict[str, Any]:
        config: Any = OmegaConf.to_container(OmegaConf.load(self.config_file))
        return config

    def record(self) -> dict[str, Any]:
        """The format version, the status, and what each start of the run ran on. Empty for a new run."""
        record = json.loads(self.record_file.read_bytes()) if self.record_file.exists() else {}
        if record.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise UserError(f"{self.path} has format {record['format_version']}, from a newer daformer_pl. Upgrade.")
        return record

    def update_record(self, **entries: Any) -> None:
        write_json(self.record_file, {"format_version": FORMAT_VERSION, **self.record(), **entries})

    def metrics(self) -> dict[str, Any] | None:
        return json.loads(self.metrics_file.read_bytes()) if self.metrics_file.exists() else None

    def history(self) -> list[dict[str, Any]]:
        """One row of logged values per step, in order."""
        rows: dict[int, dict[str, Any]] = {}
        for line in self.history_file.read_bytes().splitlines() if self.history_file.exists() else ():
            with suppress(ValueError):  # a kill can cut the last line short
                row = json.loads(line)
                rows.setdefault(row["step"], {}).update(row)
        return [rows[step] for step in sorted(rows)]


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key. Tables of a user's values and colours stay whole."""
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and key not in ("values", "colours")
        flat.update(flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat
