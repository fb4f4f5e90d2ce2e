"""Importing the plugins that a user names. No checkpoint or run folder ever names one for them."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.files import digest


def load_plugins(plugins: str | Iterable[str] | None) -> None:
    """Each is a .py file or the name of a module, and registers its parts as it is imported."""
    for plugin in map(str, [plugins] if isinstance(plugins, str) else plugins or ()):
        try:
            _import_file(Path(plugin).expanduser()) if plugin.endswith(".py") else importlib.import_module(plugin)
        except UserError as error:
            raise UserError(f"The plugin {plugin}: {error}") from error
        except Exception as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
            place = f" at line {ours[0].lineno}" if ours else ""
            remedy = "" if ours or isinstance(error, SyntaxError) else " Name a .py file or an installed module."
            raise UserError(
                f"The plugin {plugin} fails{place}: {type(error).__name__}: {first_line(error)}.{remedy}"
            ) from error


def _import_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"there is no file {path.absolute()}.")
    path = path.resolve()
    name = f"daformer_pl_plugin_{digest(str(path))}"  # its own name might be that of a library
    if name in sys.modules:
        return
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # like a script, it can import its neighbours
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def without_plugins(arguments: list[str]) -> list[str]:
    """For the commands that build nothing, and so take `plugins=` without needing it."""
    return [argument for argument in arguments if not argument.startswith("plugins=")]
