"""`file=settings.yaml`: a user's own settings, between the experiment's and the command line's."""

from itertools import chain, islice
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from daformer_pl.core.errors import UserError, first_line

DEEPEST, MOST_VALUES = 12, 100_000


def _is_within_limits(settings: object) -> bool:
    """Hydra recurses through the settings, and YAML's aliases can make a short file endless."""
    level = [settings]
    for _ in range(DEEPEST):
        values = (
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list | tuple)
        )
        level = list(islice(chain.from_iterable(values), MOST_VALUES))
        if len(level) == MOST_VALUES:
            return False
    return not level


def _register(settings: dict[str, object]) -> None:
    ConfigStore.instance().store("settings", settings, group="user", package="_global_")


def user_settings() -> dict[str, Any]:
    """What the loaded file sets."""
    settings: Any = OmegaConf.to_container(ConfigStore.instance().load("user/settings.yaml").node)
    return settings


def load_user_file(arguments: list[str], config_folder: Path) -> list[str]:
    """Hand the file's settings to Hydra, and return its choices (`experiment: folders`) as overrides."""
    given = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    if given.get("file", "null") == "null":
        _register({})
        return []
    # Hydra's reader misses a file's header after a byte-order mark, and its YAML 1.1 turns the class `no` into False.
    from ruamel.yaml import YAML, YAMLError

    path = Path(given["file"].strip("'\"")).expanduser()
    too_deep = UserError(f"{path} is nested too deeply or is too large for settings. Check its brackets and aliases.")
    try:
        settings = YAML(typ="safe", pure=True).load(path.read_bytes())
    except RecursionError:
        raise too_deep from None
    except (YAMLError, ValueError, TypeError) as error:  # the latter for a date that is none, or a table as a key
        raise UserError(f"{path} is not valid YAML. Save it as UTF-8, and indent with spaces.\n{error}") from error
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold settings as `key: value` lines.")
    if not _is_within_limits(settings):
        raise too_deep
    groups = [key for key, value in settings.items() if isinstance(value, str) and (config_folder / str(key)).is_dir()]
    choices = {group: settings.pop(group) for group in groups}
    try:
        _register(settings)
    except OmegaConfBaseException as error:
        raise UserError(f"{path}: {error.full_key}: {first_line(error)}. Put quotes round it.") from error
    return [f"{group}={choice}" for group, choice in choices.items() if group not in given]
