"""Taking hold of a run folder without harming what is in it."""

import importlib.metadata
import logging
import platform
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple, cast

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.files import write_text
from daformer_pl.core.keys import flattened, is_free, is_place
from daformer_pl.core.options import Config
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.methods.base import METHODS
from daformer_pl.reporting.comparison_page import PAGE, RESULT
from daformer_pl.runs.launcher import is_first_process
from daformer_pl.runs.settings import Settings

log = logging.getLogger(__name__)

_LIBRARIES = [
    "daformer-pl",
    "torch",
    "pytorch-lightning",
    "timm",
    "hydra-core",
    "torchmetrics",
    "albumentations",
    "numpy",
    "pillow",
]
LOCK_PATIENCE = 10  # seconds; the loader workers of a killed run keep its lock for up to 5


class Command(NamedTuple):
    """What the user asked for themselves: on the command line, and in their file."""

    overrides: list[str]
    file_settings: Config

    @property
    def loss_keys(self) -> set[str]:
        keys = [*self.overrides, *flattened(self.file_settings)]
        return {match[1] for key in keys if (match := re.match(r"\+*loss\.(\w+)", key))}


def _defining(config: Config) -> Config:
    """With the defaults filled in, so that a key that is only added or removed counts too."""
    settings = Settings.parse(config)
    values = flattened(settings.model_dump() | {"loss": settings.chosen.settings.model_dump()}) | {
        "trainer.devices": settings.trainer.device_count
    }
    return {key: value for key, value in values.items() if not is_free(key)}


def changes_to(folder: RunFolder, config: Config) -> tuple[dict[str, str], list[str]]:
    """How `config` differs from the run's: in its settings, by key, and in the places of its data."""
    now, saved = _defining(config), folder.config()
    if (method := saved.get("method", "daformer")) not in METHODS:  # its plugin is not loaded
        return {"method": f"method: {method} → {now['method']}"}, []
    with folder.reading(folder.config_file):
        before = _defining(saved)
    changes = {
        key: f"{key}: {before.get(key)} → {now.get(key)}"
        for key in sorted(before | now, key=lambda key: key not in ("method", "seed"))
        if before.get(key) != now.get(key)
    }
    moves = [changes.pop(key) for key in list(changes) if is_place(key) and before.get(key) and now.get(key)]
    return changes, moves


def _may_differ(key: str) -> bool:
    return is_free(key) or is_place(key) or key == "trainer.devices"  # whose count alone defines a run


def _defining_overrides(overrides: Iterable[str]) -> set[str]:
    return {override for override in overrides if not _may_differ(override.lstrip("+").partition("=")[0])}


def as_started(folder: RunFolder, config: Config, command: Command) -> Config:
    """`config`, or the run's own settings where only a new release's presets have changed what its command means."""
    beginnings = [start for start in folder.record().get("starts", []) if start["step"] == 0]
    if not (beginnings and folder.has_checkpoint):
        return config
    release, overrides = beginnings[-1]["versions"]["daformer-pl"], beginnings[-1]["overrides"]
    if release == importlib.metadata.version("daformer-pl") or not (changes := changes_to(folder, config)[0]):
        return config
    settings = OmegaConf.create(folder.config())
    if (
        _defining_overrides(overrides) != _defining_overrides(command.overrides)
        or bool(settings.file) != bool(config["file"])
        or changes.keys() & flattened(command.file_settings)
    ):
        return config
    if is_first_process():
        log.info("This run keeps the settings of release %s:%s", release, listed(list(changes.values()), 30))
    for key, value in flattened(config).items():
        if _may_differ(key):
            OmegaConf.update(settings, key, value)
    return cast(Config, OmegaConf.to_container(settings))


def require_same_run(folder: RunFolder, config: Config) -> None:
    """A start that never reached a checkpoint has nothing to lose, so its settings may be corrected."""
    if not folder.record():
        results = folder.config_file, folder.metrics_file, folder.history_file, folder.data_file, folder.checkpoint
        comparison = folder.path / RESULT, folder.path / PAGE
        if taken := next((path for path in (*results, *comparison) if path.exists()), None):
            raise UserError(f"{taken} is not from a training run, and would be overwritten. Choose another run_dir.")
        return
    if not folder.has_checkpoint and folder.record()["status"] != "finished":
        return
    changes, moves = changes_to(folder, config)
    # Without a record of the files, nothing says that those in another place are the same.
    if lines := [*changes.values(), *(() if folder.data_file.exists() else moves)]:
        raise UserError(
            f"{folder.path} holds a run with other settings:{listed(lines, 30)}\n"
            f"Restore them to continue it, or choose another run_dir (with init={folder.checkpoint} to build on it)."
        )


@contextmanager
def claimed(folder: RunFolder) -> Iterator[None]:
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.path / ".lock").acquire(timeout=LOCK_PATIENCE)
    except Timeout:
        raise UserError(f"Another process is training in {folder.path}. Stop it, or choose another run_dir.") from None
    with lock:
        yield


def record_start(
    folder: RunFolder, config: Config, command: Command, classes: tuple[str, ...], step: int, hardware: str
) -> None:
    for subfolder in (folder.checkpoint.parent, folder.pictures, *folder.path.glob("stages/*")):
        for path in subfolder.glob("*"):  # what a killed start wrote after its last checkpoint
            picture = re.fullmatch(r"(?:train|val)_(\d+)\.jpg", path.name)
            if path.suffix == ".partial" or (picture and int(picture[1]) > step):
                path.unlink()
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "step": step,
        "hardware": hardware,
        "overrides": list(command.overrides),
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }
    record = folder.record()
    run_id = record["id"] if step else secrets.token_hex(6)
    folder.update_record(
        status="started", id=run_id, seed=config["seed"], classes=classes, starts=[*record.get("starts", []), start]
    )
    write_text(folder.config_file, OmegaConf.to_yaml(config))
