"""A run knows its data by content: the files may move between its starts, but not change."""

import json
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path

from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.files import digest, write_text
from daformer_pl.core.run_folder import Entry, RunFolder
from daformer_pl.data.copies import is_blank
from daformer_pl.data.fingerprints import is_whole
from daformer_pl.data.survey import HOLDOUT, Survey

ROLES = "source", "target", "validation"


def run_of(checkpoint: Path) -> RunFolder | None:
    path = checkpoint.resolve()
    folder = RunFolder(path if path.is_dir() else path.parent.parent)
    return folder if path in (folder.path, folder.checkpoint) else None


def content_key(fingerprint: str, page: int | None) -> str:
    return f"{fingerprint}/{page}" if fingerprint and page is not None else fingerprint


def labelled_images(folder: RunFolder) -> set[str]:
    """The `content_key` of each image that the run was trained on with its labels."""
    return {image for _, image, _ in chain(*(folder.data() or {"source": []})["source"])}


def _entries(survey: Survey, role: str) -> list[list[Entry]]:
    return [
        [
            (pair.name, content_key(record.fingerprint, record.page), content_key(record.mask_fingerprint, record.page))
            for pair, record in zip(inventory.pairs, inventory.records, strict=True)
        ]
        for inventory in getattr(survey, role)
    ]


def _content(sets: list[list[Entry]]) -> list[list[tuple[str, ...]]]:
    """Names count only through the order that they give."""
    return [[entry[1:] for entry in entries] for entries in sets]


def holdout_digest(survey: Survey) -> str | None:
    is_holdout = survey.validation and survey.validation[0].image_set.name == HOLDOUT
    return digest(_content(_entries(survey, "validation"))) if is_holdout else None


def record_data(folder: RunFolder, survey: Survey) -> None:
    write_text(folder.data_file, json.dumps({role: _entries(survey, role) for role in ROLES}))


def _differences(before: list[list[Entry]], now: list[list[Entry]]) -> Iterator[str]:
    for old_set, new_set in zip_longest(before, now, fillvalue=()):
        old, new = ({name: content for name, *content in entries} for entries in (old_set, new_set))
        for name in sorted(old.keys() | new.keys()):
            if name not in new or name not in old:
                yield f"{name} is {'new' if name in new else 'gone'}"
            elif old[name] != new[name]:
                yield f"{name} has {'changed' if old[name][0] != new[name][0] else 'another mask'}"


def require_same_data(folder: RunFolder, survey: Survey) -> None:
    if (before := folder.data()) is None:
        return
    now = {role: _entries(survey, role) for role in ROLES}
    changed = [role for role in ROLES if _content(before[role]) != _content(now[role])]
    if not changed:
        return
    lines = [f"{role}: {line}" for role in changed for line in _differences(before[role], now[role])]
    remedy = f"Restore them, or choose another run_dir (with init={folder.checkpoint} to build on this run)."
    if "validation" not in changed and folder.record()["status"] != "finished":
        remedy += f" To continue on the files as they are now, delete {folder.data_file}."
    raise UserError(f"The run in {folder.path} began on other files:{listed(lines)}\n{remedy}")


def require_unseen(folder: RunFolder, survey: Survey) -> None:
    """Refuse to score images that the run was trained on, unless their set says that it is for training."""
    trained = {entry[1:] for entry in chain(*(folder.data() or {"source": []})["source"])}
    images = {image for image, _ in trained if is_whole(image)}
    for inventory, entries in zip(survey.validation, _entries(survey, "validation"), strict=True):
        if inventory.image_set.public or "train" in (inventory.image_set.split or ""):
            continue
        seen = [
            str(pair.image)
            for pair, record, entry in zip(inventory.pairs, inventory.records, entries, strict=True)
            if (entry[1] in images or entry[1:] in trained) and not is_blank(pair.image, record)
        ]
        if seen:
            raise UserError(
                f"The run in {folder.path} was trained on {len(seen)} of the images in {inventory.image_set.title}, "
                f"with their labels, which inflates the score:{listed(seen)}\n"
                "Remove them, or pass data.val.split=train to score them as training images."
            )
