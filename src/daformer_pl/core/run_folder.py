"""The files of a run folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, cast

from omegaconf import OmegaConf
from pydantic import BaseModel, Field, TypeAdapter

from daformer_pl.core.errors import UserError
from daformer_pl.core.files import write_json
from daformer_pl.core.options import Config
from daformer_pl.core.scores import Metrics

FORMAT_VERSION = 1

Entry = tuple[str, str, str]  # an image's name, its fingerprint, and its mask's
Logged = dict[str, float]  # the values of one step, and "step" itself


# What the readers of a run's files rely on
class _Start(BaseModel):
    overrides: list[str]


class _Record(BaseModel):
    status: str
    id: str
    classes: list[str]
    starts: Annotated[list[_Start], Field(min_length=1)]


class _Regime(BaseModel):
    name: str
    adapt: bool
    train_on: str


class _Config(BaseModel):
    name: str
    seed: int
    row: str | None
    regime: _Regime
    data: dict[str, object]
    loss: dict[str, object]
    trainer: dict[str, object]
    logger: dict[str, object]


class _Data(BaseModel):
    source: list[list[Entry]]
    target: list[list[Entry]]
    validation: list[list[Entry]]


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
    def data_file(self) -> Path:
        return self.path / "data.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def stage(self, name: str) -> Path:
        return self.path / "stages" / name

    @property
    def has_checkpoint(self) -> bool:
        """Of any stage."""
        return self.checkpoint.exists() or any(self.path.glob(f"stages/*/{self.checkpoint.name}"))

    @property
    def pictures(self) -> Path:
        return self.path / "pictures"

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Blame whatever goes wrong on that file."""
        try:
            yield
        except Exception as error:  # JSON, YAML and pydantic each have their own errors
            remedy = {
                self.metrics_file: f"Delete it; `evaluate checkpoint={self.path}` gives the scores again.",
                self.data_file: "Delete it; the run then takes its data on trust.",
            }.get(path, f"Restore it, or move the run away; its model still serves as init={self.checkpoint}.")
            raise UserError(f"{path} is {'empty or damaged' if path.exists() else 'missing'}. {remedy}") from error

    def config(self) -> Config:
        with self.reading(self.config_file):
            config = cast(Config, OmegaConf.to_container(OmegaConf.load(self.config_file)))
            _Config.model_validate(config)
        return config

    def _json(self, path: Path, shape: type) -> Config | None:
        if not path.exists():
            return None
        with self.reading(path):
            content = json.loads(path.read_bytes())
            if (version := content.get("format_version", FORMAT_VERSION)) <= FORMAT_VERSION:
                TypeAdapter(shape).validate_python(content)
                return content
        raise UserError(f"{self.path} has format {version}, from a newer daformer_pl. Upgrade.")

    def record(self) -> Config:
        """The format version, the status, and what each start of the run ran on. Empty for a new run."""
        return self._json(self.record_file, _Record) or {}

    def data(self) -> dict[str, list[list[Entry]]] | None:
        """The files of each set of each role, in order. None for a run that an earlier release began."""
        if not self.data_file.exists():
            return None
        with self.reading(self.data_file):
            return dict(_Data.model_validate(json.loads(self.data_file.read_bytes())))

    def update_record(self, **entries: object) -> None:
        write_json(self.record_file, {"format_version": FORMAT_VERSION, **self.record(), **entries})

    def metrics(self) -> Metrics | None:
        return cast(Metrics | None, self._json(self.metrics_file, Metrics))

    def history(self) -> list[Logged]:
        """One row of logged values per step, in order."""
        rows: dict[int, Logged] = {}
        for line in self.history_file.read_bytes().splitlines() if self.history_file.exists() else ():
            with suppress(ValueError, TypeError, KeyError, RecursionError):  # a kill can cut the last line short
                row = json.loads(line)
                rows.setdefault(int(row["step"]), {}).update(row)
        return [rows[step] for step in sorted(rows)]
