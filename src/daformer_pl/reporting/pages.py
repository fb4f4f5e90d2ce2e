"""What pages and spreadsheets share. Users' text stays text in both."""

import base64
import csv
import io
from collections.abc import Iterable
from pathlib import Path

import jinja2
import numpy as np

from daformer_pl.core.drawing import encoded_picture
from daformer_pl.core.files import atomic_write

PAGE_SIGN = b" daformer_pl</title>"  # for `require_ours`


def embedded(picture: np.ndarray) -> str:
    """An RGB picture as the `src` of an image."""
    return f"data:image/jpeg;base64,{base64.b64encode(encoded_picture(picture, '.jpg')).decode()}"


def _write(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # a file's name need not be valid UTF-8


def write_page(path: Path, template: str, title: str, **values: object) -> None:
    """`template` lies in this folder, and extends page.html."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("daformer_pl.reporting", "."), autoescape=True)
    _write(path, templates.get_template(template).render(title=title, **values))


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    _write(path, "\N{BYTE ORDER MARK}" + text.getvalue())  # tells Excel it is UTF-8
