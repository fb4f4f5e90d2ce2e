"""Listing a set's images and finding the mask of each, by name."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from daformer_pl.data.decoding import IMAGE_SUFFIXES
from daformer_pl.data.demo import demo_folder
from daformer_pl.data.description import ImageSet
from daformer_pl.data.public import PublicSet
from daformer_pl.data.storage import File, list_files
from daformer_pl.errors import UserError, listed

log = logging.getLogger(__name__)

_MASK_WORDS = "masks?|labels?|lbl|gt|seg|segmentation|annotations?|annot|anno"
_ANY_WORDS = f"{_MASK_WORDS}|images?|img|sat|rgb"
_MASK_MARK = re.compile(rf"(?:^|/)(?:{_MASK_WORDS})(?![a-z])|(?<![a-z])(?:{_MASK_WORDS})$", re.IGNORECASE)
_ROLE_MARK = re.compile(rf"(?:^|(?<=/))(?:{_ANY_WORDS})(?![a-z])[-_. ]?|[-_. ]?(?<![a-z])(?:{_ANY_WORDS})$")
_SIDECARS = {"db", "ini", "txt", "md", "csv", "json", "xml", "yaml", "xmp", "tfw", "pgw", "jgw", "prj", "ovr"}
TOLERATED_UNPAIRED = 0.01  # of a public set: one BDD100K release lacks a few masks


class Pair(NamedTuple):
    name: str
    image: File
    mask: File | None = None


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _bare_stem(name: str) -> str:
    """Without letter case and words such as "mask" or "img" at either end."""
    return _ROLE_MARK.sub("", _stem(name).lower())


def list_images(location: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> dict[str, File]:
    files = list_files(location)
    images = {name: file for name, file in files.items() if name.lower().endswith(suffixes)}
    if not images:
        raise UserError(f"There are no images in {location}. These are read: {' '.join(suffixes)}.")
    skipped = Counter(name.rpartition(".")[2].lower() for name in files.keys() - images.keys() if "." in name)
    if counts := [f"{count} .{suffix}" for suffix, count in skipped.items() if suffix not in _SIDECARS]:
        log.warning("Skipping files of other kinds in %s: %s.", location, ", ".join(counts))
    return images


def _split_shared_folder(files: dict[str, File]) -> tuple[dict[str, File], dict[str, File]]:
    """Masks are those marked as such by name or, failing that, the PNGs among other images."""
    masks = {name: file for name, file in files.items() if _MASK_MARK.search(_stem(name))}
    masks = masks or {name: file for name, file in files.items() if name.lower().endswith(".png")}
    if len(masks) == len(files):
        raise UserError("Images and masks share a folder and cannot be told apart. End the masks' names in _mask.")
    return {name: file for name, file in files.items() if name not in masks}, masks


def _without_masks(files: dict[str, File]) -> dict[str, File]:
    """For an unlabelled set whose folder holds masks as well: files marked as the mask of another."""
    marked = {name for name in files if _MASK_MARK.search(_stem(name))}
    others = {_bare_stem(name.rpartition("/")[2]) for name in files.keys() - marked} if marked else set()
    masks = {name for name in marked if _bare_stem(name.rpartition("/")[2]) in others}
    if masks:
        log.warning(
            "Leaving out files that are named like masks:%s", listed([str(files[name]) for name in sorted(masks)], 3)
        )
    return {name: file for name, file in files.items() if name not in masks}


def _match(
    images: dict[str, File], masks: dict[str, File], key: Callable[[str], str], problems: list[str]
) -> list[Pair]:
    """Pair those of equal key, and take them out of `images` and `masks`."""
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((images, masks)):
        for name in names:
            groups[key(name)][side].append(name)
    pairs = []
    for image_names, mask_names in groups.values():
        if len(image_names) == len(mask_names) == 1:
            pairs.append(Pair(image_names[0], images.pop(image_names[0]), masks.pop(mask_names[0])))
        elif image_names and mask_names:
            files = [*map(images.pop, image_names), *map(masks.pop, mask_names)]
            problems.append(
                f"These have the same name, so cannot be paired: {', '.join(map(str, files))}. Rename some."
            )
    return pairs


def _public_files(image_set: ImageSet, public: PublicSet) -> tuple[dict[str, File], dict[str, File]]:
    root = image_set.root
    spellings = (root / name for name in (public.folder, public.folder.lower(), public.folder.upper()))
    folder = (
        demo_folder() if image_set.dataset == "demo" else next(filter(Path.is_dir, spellings), root / public.folder)
    )
    files = list_files(folder, search_archives=True) if folder.is_dir() else {}

    def matching(pattern: str) -> dict[str, File]:
        pattern = pattern.replace("SPLIT", public.splits[image_set.split or ""]).replace("KEY", "(?P<key>[^/]+)")
        search = re.compile(f"(?:^|/){pattern}$").search
        return {f"{match['key']}.png": file for name, file in reversed(files.items()) if (match := search(name))}

    images = dict(sorted(matching(public.images).items()))
    if not images:
        raise UserError(
            f"There are no {image_set.title} images in {folder.absolute()}. Get {public.download} and put it there, "
            f"zipped or unpacked, or set data.root to the folder that holds {public.folder}/."
        )
    return images, matching(public.masks)


def find_pairs(image_set: ImageSet, labelled: bool, problems: list[str]) -> list[Pair]:
    """The set's images in order of name, with their masks if `labelled`. Adds to `problems` those that have none."""
    public = image_set.public
    if public:
        if labelled and image_set.split in public.unlabelled:
            raise UserError(
                f"{image_set.title} has no real labels (they are withheld, or dummies), so it cannot be scored or "
                "trained on. Use the val split, or `evaluate submission=true` for the test server."
            )
        images, masks = _public_files(image_set, public)
    else:
        assert image_set.images is not None
        images, masks = list_images(image_set.images), {}
        if image_set.masks and image_set.masks.resolve() == image_set.images.resolve():
            images, masks = _split_shared_folder(images)
        elif image_set.masks and labelled:
            masks = list_images(image_set.masks)
        elif labelled:
            raise UserError(f"The images in {image_set.images} need masks here. Set masks=DIR beside their images=DIR.")
        else:
            images = _without_masks(images)
        if shared := set(masks.values()) & set(images.values()):  # one folder lies inside the other
            outer = images if len(images) > len(shared) else masks
            for name in [name for name, file in outer.items() if file in shared]:
                del outer[name]
    if image_set.match:
        images = {name: file for name, file in images.items() if fnmatchcase(name, image_set.match)}
        if not images:
            raise UserError(f"No image of {image_set.title} fits match={image_set.match}.")
    if not labelled:
        return [Pair(name, file) for name, file in images.items()]

    pairs = _match(images, masks, _stem, problems) + _match(images, masks, _bare_stem, problems)
    if public and not pairs:
        raise UserError(f"{image_set.title} has images but no masks in {image_set.root}. Get {public.download}.")
    if public and 0 < len(images) <= TOLERATED_UNPAIRED * len(pairs):
        log.warning("Leaving out images that have no mask:%s", listed([str(file) for file in images.values()]))
    else:
        problems += [f"{file} has no mask of the same name. Add one, or remove it." for file in images.values()]
    if masks and not image_set.match:
        log.warning("Leaving out masks that have no image:%s", listed([str(file) for file in masks.values()]))
    return sorted(pairs)
