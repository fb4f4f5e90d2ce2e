"""Masks and images as pictures for people."""

import io
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from daformer_pl.core.files import atomic_write
from daformer_pl.core.labels import LabelSet

LONGEST_JPEG_SIDE = 65_500


def displayable(image: np.ndarray) -> np.ndarray:
    """8-bit RGB from an H×W×C array that spans its integer type, or [0, 1] if float."""
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=2)
    if image.dtype.kind == "f":
        return (image.clip(0, 1) * 255).round().astype(np.uint8)
    return np.ascontiguousarray(image if image.dtype == np.uint8 else image >> 8, np.uint8)


def colourise(mask: np.ndarray, labels: LabelSet) -> np.ndarray:
    """Each class in its colour, ignored pixels in black."""
    palette = np.zeros((256, 1, 3), np.uint8)
    palette[: len(labels), 0] = labels.palette
    return cv2.LUT(cv2.cvtColor(mask.astype(np.uint8, copy=False), cv2.COLOR_GRAY2RGB), palette)


def overlay(image: np.ndarray, mask: np.ndarray, labels: LabelSet) -> np.ndarray:
    return cv2.addWeighted(displayable(image), 0.5, colourise(mask, labels), 0.5, 0)


def sheet(rows: Sequence[Sequence[tuple[str, np.ndarray]]], cell_width: int = 256) -> np.ndarray:
    """Rows of captioned RGB pictures on one page."""
    caption, gap = 16, 4
    height = min(
        2 * cell_width, max(1 + cell_width * cell.shape[0] // cell.shape[1] for row in rows for _, cell in row)
    )
    step_x, step_y = cell_width + gap, height + caption + gap
    page = Image.new("RGB", (step_x * max(map(len, rows)) + gap, step_y * len(rows)), "white")
    for y, row in enumerate(rows):
        for x, (title, cell) in enumerate(row):
            scale = min(cell_width / cell.shape[1], height / cell.shape[0])
            size = max(1, round(cell.shape[1] * scale)), max(1, round(cell.shape[0] * scale))
            scaled = cv2.resize(cell, size, interpolation=cv2.INTER_AREA)
            page.paste(Image.fromarray(scaled), (gap + x * step_x, y * step_y + caption))
            ImageDraw.Draw(page).text((gap + x * step_x, y * step_y + 2), title, "black")
    return np.asarray(page)


def encoded_picture(picture: np.ndarray, suffix: str) -> bytes:
    """As PNG or JPEG. A picture that is too long for JPEG is shrunk to fit."""
    image, content = Image.fromarray(picture), io.BytesIO()
    image_format = Image.registered_extensions()[suffix]
    if image_format == "JPEG":
        image.thumbnail((LONGEST_JPEG_SIDE, LONGEST_JPEG_SIDE))
    image.save(content, image_format, quality=90, compress_level=1)
    return content.getvalue()


def save_picture(path: Path, picture: np.ndarray) -> None:
    with atomic_write(path, durable=False) as file:
        file.write(encoded_picture(picture, path.suffix))
