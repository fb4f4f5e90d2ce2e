"""Finding each drawing's image, wherever the images lay when they were labelled."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from daformer_pl.data.annotations.shapes import Drawing
from daformer_pl.data.decoding import is_image
from daformer_pl.data.name_rules import common_start, stem
from daformer_pl.data.storage import File

Folders = tuple[str, ...]  # from the innermost on

# These folders say what a file is, not which scene it shows.
_ROLES = re.compile(r"\.*|[a-z]:|(?:jpeg)?images?|imgs?|labels?|annotations?|labelme|jsons?")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")  # Label Studio's, which also replaces spaces and drops brackets


def _scene(name: str) -> str:
    """Of a.jpg, a.json or a.jpg.json."""
    name = stem(name).casefold()
    return stem(name) if is_image(name) else name


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", _UPLOAD_PREFIX.sub("", _scene(name)).replace(" ", "_"))


_KEYS: tuple[Callable[[str], str], ...] = (str, _scene, _as_uploaded)


def _split(path: str) -> tuple[Folders, str]:
    """The folders that tell scenes apart, and the file's name."""
    *folders, name = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(each for each in map(str.casefold, reversed(folders)) if not _ROLES.fullmatch(each)), name


class _Fit(NamedTuple):
    """`strength` orders the fits of one image. `same_folder` is None if the drawing states no folder."""

    strength: tuple[int, ...]
    image: str
    same_folder: bool | None


class _Images:
    def __init__(self, images: dict[str, File]) -> None:
        self.places = {name: (_split(name)[0], _split(str(file))[0]) for name, file in images.items()}
        self.by_path = {str(file): name for name, file in images.items()}
        # By a form of their file names and by their folders: all of these, or only the inner ones
        self.by_all: dict[tuple[int, str, Folders], list[str]] = defaultdict(list)
        self.by_inner: dict[tuple[int, str, Folders], list[str]] = defaultdict(list)
        for name, (relative, _) in self.places.items():
            for level, key in enumerate(_KEYS):
                known = key(name.rpartition("/")[2])
                self.by_all[level, known, relative].append(name)
                for depth in range(len(relative)):
                    self.by_inner[level, known, relative[:depth]].append(name)

    def _named(self, name: str, stated: Folders) -> tuple[int, list[str]]:
        """By the strictest form of the name that finds any, the images whose folders do not contradict `stated`."""
        for level, key in enumerate(_KEYS):
            known = key(name)
            outer = (self.by_all.get((level, known, stated[:depth]), []) for depth in range(len(stated)))
            found = self.by_all.get((level, known, stated)) or [
                *self.by_inner.get((level, known, stated), []),
                *chain.from_iterable(outer),
            ]
            if found:
                return level, found
        return 0, []

    def best_fits(self, drawing: Drawing, file_name: str) -> list[_Fit]:
        """`file_name` is that of the drawing's file, relative to the labels' folder."""
        folder, own = os.path.dirname(str(drawing.file)), _split(file_name)[0]
        for path in drawing.names:
            if exact := self.by_path.get(os.path.normpath(os.path.join(folder, path.replace("\\", "/")))):
                return [_Fit((1,), exact, None)]
            (stated, name), whole = _split(path), _split(f"{folder}/{path}")[0]
            if stated[: len(own)] != own:
                stated += own
            level, images = self._named(name, stated)
            fits = []
            for image in images:
                relative, absolute = self.places[image]
                strength = 0, -level, stated == relative, len(common_start([whole, absolute]))
                fits.append(_Fit(strength, image, stated[:1] == absolute[:1] if stated else None))
            if fits:
                best = max(fit.strength for fit in fits)
                return [fit for fit in fits if fit.strength == best]
        return []


def match_drawings(
    images: dict[str, File], drawings: Sequence[Drawing], files: dict[str, File], problems: list[str]
) -> tuple[dict[str, Drawing], list[Drawing]]:
    """The drawings by their images' names, and those that have no image. `files` are those of the labels' folder."""
    index, file_names = _Images(images), {file: name for name, file in files.items()}
    fits = [index.best_fits(drawing, file_names[drawing.file]) for drawing in drawings]
    # Where some are in the images' folder, those in another, such as train beside val, only share a name with them.
    folders_tell = any(fit.same_folder for found in fits for fit in found)
    rivals, spare = defaultdict(list), []
    for drawing, found in zip(drawings, fits, strict=True):
        if not found or (folders_tell and found[0].same_folder is False):
            spare.append(drawing)
        elif len(found) > 1:
            problems.append(
                f"{drawing.file} has labels that fit both {images[found[0].image]} and {images[found[1].image]}. "
                "Rename one, or set images to the folder of the one that was labelled."
            )
        else:
            rivals[found[0].image].append((found[0].strength, drawing))
    matched = {}
    for image, claims in rivals.items():
        (strength, first), *others = sorted(claims, key=lambda claim: claim[0], reverse=True)
        # A stronger fit within one file tells a.jpg from a.png. Between files, it does not tell which is the newer.
        if twice := [each for weaker, each in others if weaker == strength or each.file != first.file]:
            problems.append(
                f"{images[image]} is labelled twice, in {first.file} and in {twice[0].file}. "
                "Keep one, or set masks to the file or folder that holds one."
            )
        matched[image] = first
        spare += [drawing for _, drawing in others]
    return matched, spare
