"""A table of text, for the terminal and the page."""

from dataclasses import dataclass

import rich.box
import rich.console
import rich.table
from rich.text import Text


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]

    def print(self) -> None:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
        for index, name in enumerate(self.header):
            table.add_column(Text(name), justify="right" if index else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*map(Text, row))  # as Text, a user's brackets are not taken for markup
        console = rich.console.Console()
        console = console if console.is_terminal else rich.console.Console(width=200)
        console.print(Text(self.title), table, sep="\n")
