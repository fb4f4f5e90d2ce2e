"""Hydra 1.3 gives argparse a help text that is no string, which Python 3.14 refuses."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def plain_help_texts() -> Iterator[None]:
    add_argument = argparse.ArgumentParser.add_argument

    def with_plain_help(parser: argparse.ArgumentParser, *names: str, **options: Any) -> argparse.Action:
        if "--shell-completion" in names:
            options["help"] = "Install or uninstall shell completion, as in -sc install=bash"
        return add_argument(parser, *names, **options)

    argparse.ArgumentParser.add_argument = with_plain_help  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        del argparse.ArgumentParser.add_argument  # it is inherited
