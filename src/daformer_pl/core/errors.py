"""Mistakes that the user can mend. Commands print them without a traceback."""

import importlib
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType


class UserError(ValueError):
    """Names the file or key at fault, and the remedy."""


def unknown_choice(kind: str, name: object, choices: Iterable[str]) -> UserError:
    return UserError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def listed(lines: Sequence[str], most: int = 10) -> str:
    """An indented list, cut short after `most` lines."""
    more = [f"… and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in [*lines[:most], *more])


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the package {module}. In the daformer_pl checkout, run: pip install '.[{extra}]'"
        ) from error


@contextmanager
def short_errors() -> Iterator[None]:
    """End on a user's mistake with its message and exit code 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name need not fit the console's encoding
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.strerror is None:
            raise
        sys.exit(f"Error: {error.strerror}{f': {error.filename}' if error.filename else ''}.")
    except KeyboardInterrupt:
        sys.exit(130)
