"""Listing a set's images and finding the mask of each, by name."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from daformer_pl.core.errors import UserError, listed
from daformer_pl.data.annotations.finding import Found, find_drawings
from daformer_pl.data.annotations.shapes import Drawing
from daformer_pl.data.decoding import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from daformer_pl.data.demo import demo_folder
from daformer_pl.data.description import ImageSet
from daformer_pl.data.name_rules import (
    Group,
    bare_stem,
    common_start,
    ends_like_a_mask,
    mentions_a_mask,
    pair_names,
    stem,
)
from daformer_pl.data.public import PublicSet
from daformer_pl.data.storage import File, list_files

log = logging.getLogger(__name__)

_JPEG = ".jpg", ".jpeg", ".jfif"
_LAST_WORD = re.compile(r"[-_. ][^\W\d_][^\W_]*$")
_SIDECARS = {"db", "ini", "txt", "md", "csv", "json", "xml", "yaml", "xmp", "tfw", "pgw", "jgw", "prj", "ovr"}
TOLERATED_UNPAIRED = 0.01  # of a public set: one BDD100K release lacks a few masks


class Pair(NamedTuple):
    name: str
    image: File
    mask: File | None = None
    drawing: Drawing | None = None  # if the `mask` file holds shapes


def list_images(location: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> dict[str, File]:
    return _images_among(list_files(location), location, suffixes)


def _images_among(
    files: dict[str, File], location: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES
) -> dict[str, File]:
    images = {name: file for name, file in files.items() if name.lower().endswith(suffixes)}
    if not images:
        raise UserError(f"There are no images in {location}. These are read: {' '.join(suffixes)}.")
    skipped = Counter(name.rpartition(".")[2].lower() for name in files.keys() - images.keys() if "." in name)
    if counts := [f"{count} .{suffix}" for suffix, count in skipped.items() if suffix not in _SIDECARS]:
        log.warning("Skipping files of other kinds in %s: %s.", location, ", ".join(counts))
    return images


def _mask_candidates(names: list[str]) -> Iterator[set[str]]:
    """Ways to tell the masks in a folder that they share with the images, the surest first."""
    yield set(filter(ends_like_a_mask, names))
    yield {name for name in names if name.lower().endswith(".png")}
    yield set(filter(mentions_a_mask, names))
    yield {name for name in names if not name.lower().endswith(_JPEG)}
    yield {name for name in names if name.lower().endswith(".gif")}
    stems = set(map(stem, names))
    longer = {name for name in names if (ending := _LAST_WORD.search(stem(name))) and name[: ending.start()] in stems}
    if 2 * len(longer) == len(names):
        yield longer


def _split_shared_folder(files: dict[str, File], folder: Path) -> tuple[dict[str, File], dict[str, File]]:
    masks = None
    for found in _mask_candidates(list(files)):
        if 0 < len(found) < len(files):
            if not pair_names(_without(files, found), found).images:
                masks = found
                break
            masks = masks or found  # whose faults are then reported
    if masks is None:
        raise UserError(
            f"Images and masks share {folder} and cannot be told apart:{listed(list(files), 4)}\n"
            f"Say which are the masks with a pattern, as in 'masks={folder}/*_ENDING.png'."
        )
    return _without(files, masks), {name: file for name, file in files.items() if name in masks}


def _without(files: dict[str, File], names: set[str]) -> dict[str, File]:
    return {name: file for name, file in files.items() if name not in names}


def _without_masks(files: dict[str, File]) -> dict[str, File]:
    """For an unlabelled set whose folder holds masks as well: files marked as the mask of another."""
    marked = set(filter(ends_like_a_mask, files))
    others = {bare_stem(name.rpartition("/")[2]) for name in files.keys() - marked} if marked else set()
    masks = {name for name in marked if bare_stem(name.rpartition("/")[2]) in others}
    if marked := {name for name in files.keys() - masks if not name.lower().endswith(_JPEG) and mentions_a_mask(name)}:
        images = list(_without(files, marked | masks))
        pairing = pair_names(images, sorted(marked))
        if len(pairing.images) < len(images) / 2:
            masks |= marked - pairing.masks.keys()
    if masks:
        log.warning(
            "Leaving out files that are named like masks:%s", listed([str(files[name]) for name in sorted(masks)], 3)
        )
    return _without(files, masks)


def _ending(name: str, rivals: list[str]) -> str:
    """A pattern that tells the name from its rivals, as far as its end does."""
    shared = common_start([name, *rivals])
    return "*" + name[max(0, *(shared.rfind(mark) for mark in "_-. /")) :].rpartition("/")[2]


def _ambiguity(groups: list[Group], images: dict[str, File], masks: dict[str, File], image_set: ImageSet) -> str:
    examples = [
        ", ".join([*(str(images[name]) for name in ours[:4]), *(str(masks[name]) for name in theirs[:4])])
        for ours, theirs in groups
    ]
    ours, theirs = groups[0]
    if len(ours) > 1:
        cause = "Several images fit one mask"
        remedy = (
            f"Choose one kind of image, as in 'match={_ending(ours[0], ours)}', or rename some. "
            "If they are the channels of one image, save them as the bands of one TIFF."
        )
    else:
        cause = "Several masks fit one image"
        folder = image_set.masks.parent if image_set.masks and "*" in image_set.masks.name else image_set.masks
        choices = " or ".join(dict.fromkeys(f"'masks={folder}/{_ending(name, theirs)}'" for name in theirs[:4]))
        in_one_folder = len({name.rpartition("/")[0] for name in theirs}) == 1
        remedy = f"Choose one kind of mask: {choices}." if in_one_folder else "Set masks to the folder of one kind."
    return f"{cause}, so these cannot be paired:{listed(examples, 3)}\n{remedy}"


def public_files(image_set: ImageSet, public: PublicSet) -> tuple[dict[str, File], dict[str, File]]:
    root = image_set.root
    spellings = (root / name for name in (public.folder, public.folder.lower(), public.folder.upper()))
    folder = (
        demo_folder() if image_set.dataset == "demo" else next(filter(Path.is_dir, spellings), root / public.folder)
    )
    files = list_files(folder, search_archives=True) if folder.is_dir() else {}

    def matching(pattern: str) -> dict[str, File]:
        pattern = pattern.replace("SPLIT", public.splits[image_set.split or ""]).replace("KEY", "(?P<key>[^/]+?)")
        search = re.compile(f"(?:^|/){pattern}$").search
        return {f"{match['key']}.png": file for name, file in reversed(files.items()) if (match := search(name))}

    images = dict(sorted(matching(public.images).items()))
    if not images:
        raise UserError(
            f"There are no {image_set.title} images in {folder.absolute()}. Get {public.download} and put it there, "
            f"zipped or unpacked, or set data.root to the folder that holds {public.folder}/."
        )
    return images, matching(public.masks)


def _chosen(image_set: ImageSet, images: dict[str, File]) -> dict[str, File]:
    if image_set.match:
        images = {name: file for name, file in images.items() if fnmatchcase(name, image_set.match)}
        if not images:
            raise UserError(f"No image of {image_set.title} fits match={image_set.match}.")
    return images


def _drawn_pairs(image_set: ImageSet, images: dict[str, File], found: Found) -> list[Pair]:
    """An image that the labels do not list is not known to be empty, so it is left out."""
    drawings = found.drawings
    pairs = [Pair(name, file, drawings[name].file, drawings[name]) for name, file in images.items() if name in drawings]
    if drawings and not pairs:
        raise UserError(f"No image of {image_set.title} that fits match={image_set.match} is in {image_set.masks}.")
    if unlisted := [str(file) for name, file in images.items() if name not in drawings]:
        log.warning(
            "Leaving out %d images that %s does not list:%s", len(unlisted), image_set.masks, listed(unlisted, 3)
        )
    if found.spare and not image_set.match:
        log.warning("Leaving out labels that have no image:%s", listed(found.spare, 3))
    if lines := [str(pair.image) for pair in pairs if pair.drawing and pair.drawing.lines]:
        log.warning("Leaving out points and lines, which have no area, in the labels of:%s", listed(lines, 3))
    if boxes := [str(pair.image) for pair in pairs if any(shape.is_box for shape in drawings[pair.name].shapes)]:
        log.warning("Some objects have a box but no outline, so the box is unlabelled, in:%s", listed(boxes, 3))
    return sorted(pairs, key=lambda pair: pair.name)


def find_pairs(image_set: ImageSet, labelled: bool, problems: list[str]) -> list[Pair]:
    """The set's images in order of name, with their masks if `labelled`. Adds to `problems` those that have none."""
    public = image_set.public
    if public:
        if labelled and image_set.split in public.unlabelled:
            raise UserError(
                f"{image_set.title} has no real labels (they are withheld, or dummies), so it cannot be scored or "
                "trained on. Use the val split, or `evaluate submission=true` for the test server."
            )
        images, masks = public_files(image_set, public)
    else:
        assert image_set.images is not None
        images, masks = list_images(image_set.images, IMAGE_SUFFIXES + (() if labelled else VIDEO_SUFFIXES)), {}
        is_shared = image_set.masks and image_set.masks.resolve() == image_set.images.resolve()
        files = list_files(image_set.masks) if image_set.masks and (labelled or is_shared) else {}
        if found := find_drawings(images, files, image_set.masks, problems if labelled else []):
            if labelled:
                return _drawn_pairs(image_set, _chosen(image_set, images), found)
        elif is_shared:
            images, masks = _split_shared_folder(images, image_set.images)
        elif image_set.masks and labelled:
            masks = _images_among(files, image_set.masks)
        elif labelled:
            raise UserError(f"The images in {image_set.images} need masks here. Set masks=DIR beside their images=DIR.")
        else:
            if image_set.masks and image_set.masks.resolve().is_relative_to(image_set.images.resolve()):
                masks = list_files(image_set.masks) if image_set.masks.exists() else {}
            images = _without_masks(images)
        if shared := set(masks.values()).intersection(images.values()):  # one folder lies inside the other
            outer = images if len(images) > len(shared) else masks
            for name in [name for name, file in outer.items() if file in shared]:
                del outer[name]
    images = _chosen(image_set, images)
    if not labelled:
        return [Pair(name, file) for name, file in images.items()]

    pairing = pair_names(images, masks, some_images=bool(image_set.match))
    pairs = [Pair(name, file, masks[pairing.pairs[name]]) for name, file in images.items() if name in pairing.pairs]
    if pairing.ambiguous:
        problems.append(_ambiguity(pairing.ambiguous, images, masks, image_set))
    if pairing.inferred:
        example = pairing.inferred[0]
        log.info("In %s, masks are named as %s is for %s.", image_set.title, pairing.pairs[example], example)
    unpaired = [str(images[name]) for name in sorted(pairing.images)]
    spare = [str(masks[name]) for name in sorted(pairing.masks)]
    if public and not pairs:
        raise UserError(f"{image_set.title} has images but no masks in {image_set.root}. Get {public.download}.")
    if public and 0 < len(unpaired) <= TOLERATED_UNPAIRED * len(pairs):
        log.warning("Leaving out images that have no mask:%s", listed(unpaired))
    else:
        remedy = "Add one, or remove it."
        if spare and not public:
            remedy += (
                f" No image was found for {', '.join(spare[:2])}: name such masks like their images, or if they are "
                "of several kinds, choose one, as in 'masks=DIR/*_ENDING.png'."
            )
        problems += [f"{file} has no mask of the same name. {remedy}" for file in unpaired]
    if spare and not image_set.match:
        log.warning("Leaving out masks that have no image:%s", listed(spare))
    return sorted(pairs)
