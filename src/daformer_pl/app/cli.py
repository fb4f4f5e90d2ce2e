"""What all Hydra commands share. Nothing here imports torch, so that help and typos are answered at once."""

import logging
import re
import sys
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from daformer_pl.app.hydra_parser import plain_help_texts
from daformer_pl.app.user_file import DEEPEST, load_user_file, user_settings
from daformer_pl.core.errors import UserError, first_line, short_errors
from daformer_pl.core.plugins import load_plugins

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"  # wheel or checkout

_OWN_LOSS = re.compile(r"plugins=|method=|(experiment|row)=.*(cbst|proda|corda)")  # whose keys no config lists in full
_NUMERIC_PATH = re.compile(r"(\S*(?:images|masks|root|run_dir|input|output|checkpoint|init|teacher))=([\d_.]+)")


def quoted(text: object) -> str:
    """As one string in Hydra's override grammar."""
    return "'" + re.sub(r"(\\*)('|$)", lambda match: 2 * match[1] + (match[2] and "\\'"), str(text)) + "'"


def _mended(argument: str, has_own_loss: bool) -> str:
    """Quote what Hydra would reject or misread, such as accents or brackets in a path, or a folder named 2024_01."""
    key, equals, value = argument.partition("=")
    if not equals or argument.startswith("-"):
        return argument
    if max(accumulate((mark in "[{(") - (mark in "]})") for mark in value), default=0) > DEEPEST:
        raise UserError(f"The value of {key} is nested too deeply. Check its brackets.")
    is_table = re.fullmatch(r"data\.(\w+\.)?(values|colours|maps)", key) and value.startswith("{")
    if is_table or (has_own_loss and key.startswith("loss.")):
        key = f"++{key}"  # or Hydra refuses to add entries to a table from the user's file, or a method's own settings
        argument = f"{key}={value}"
    if _NUMERIC_PATH.fullmatch(argument):
        return f"{key}={quoted(value)}"
    try:
        OverridesParser.create().parse_override(argument)
    except HydraException:
        if not value.startswith(("[", "{")):
            return f"{key}={quoted(value)}"
        plain = re.compile(r"[\w\s./+-]*|'.*'|\".*\"", re.ASCII).fullmatch
        return (
            key + "=" + re.sub(r"[^\[\]{},:]+", lambda m: m[0] if plain(m[0].strip()) else quoted(m[0].strip()), value)
        )
    return argument


def plain(config: DictConfig) -> dict[str, Any]:
    try:
        if missing := OmegaConf.missing_keys(config):
            raise UserError(f"Pass {' '.join(f'{key}=…' for key in sorted(missing))}. `--help` explains them.")
        values: Any = OmegaConf.to_container(config, resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {first_line(error)}") from error
    return values


def show_messages() -> None:
    logger = logging.getLogger("daformer_pl")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


def run_command(config_name: str, task: Callable[[DictConfig], None]) -> None:
    """Compose `config_name` with the command line, and call `task` once, or once per job of a sweep."""

    def guarded(config: DictConfig) -> None:
        show_messages()
        with short_errors():
            load_plugins(plain(config)["plugins"])
            task(config)

    with short_errors():
        arguments = [*load_user_file(sys.argv[1:], CONFIG_FOLDER), *sys.argv[1:]]
        has_own_loss = bool({"plugins", "method"} & user_settings().keys()) or any(map(_OWN_LOSS.match, arguments))
        mended = (_mended(argument, has_own_loss) for argument in arguments)
        # argparse takes only one unbroken run of overrides, so flags such as -m go first.
        sys.argv[1:] = sorted(mended, key=lambda argument: bool(re.match(r"~|[^-][^=]*=", argument)))
        with plain_help_texts():
            hydra.main(str(CONFIG_FOLDER), config_name, version_base="1.3")(guarded)()
