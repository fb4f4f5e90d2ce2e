"""Finding the rule by which a folder's masks are named after its images.

A word that only the images have, or only the masks, says what a file is. What is left says which scene it shows.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from daformer_pl.data.decoding import is_image

# Pairing needs none of these words. They settle what names leave open: which file is the mask, or which of several.
_MASK_WORDS = "masks?|labels?|lbl|gt|seg|segmentation|annotations?|annot|anno"
_ROLE_WORDS = f"{_MASK_WORDS}|images?|img|sat|rgb"
_MASK_AT_AN_END = re.compile(rf"(?:^|/)(?:{_MASK_WORDS})(?![a-z])|(?<![a-z])(?:{_MASK_WORDS})$", re.IGNORECASE)
_MASK_ANYWHERE = re.compile(rf"(?<![A-Za-z])(?i:{_MASK_WORDS})(?![a-z])|(?<=[a-z])(?=[A-Z])(?i:{_MASK_WORDS})(?![a-z])")
_ROLE_AT_AN_END = re.compile(rf"(?:^|(?<=/))(?:{_ROLE_WORDS})(?![a-z])[-_. ]?|[-_. ]?(?<![a-z])(?:{_ROLE_WORDS})$")
_ROLE_IN_A_WORD = re.compile(rf"^(?:{_ROLE_WORDS})|(?:{_ROLE_WORDS})$")
_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?")
_CHANNEL = re.compile(r"_000\d$")  # nnU-Net's
_CHUNK = re.compile(r"[^\W_]+")
_WORD = re.compile(r"[^\W\d_]+")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
MOST_SPARE_MASKS = 0.25  # per pair, where names that begin differently may as well be those of another set

Tokens = tuple[str, ...]
Key = Callable[[str], Hashable]
Group = tuple[list[str], list[str]]
Rule = tuple[frozenset[str], frozenset[str]]  # the words that only an image has, and those that only its mask has


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def _plain_stem(name: str) -> str:
    """In lower case, and without the inner suffix of a.jpg.png."""
    name = stem(name).lower()
    return stem(name) if is_image(name) else name


def bare_stem(name: str) -> str:
    """Without letter case and words such as "mask" or "img" at either end."""
    return _ROLE_AT_AN_END.sub("", stem(name).lower())


def ends_like_a_mask(name: str) -> bool:
    return bool(_MASK_AT_AN_END.search(stem(name)))


def mentions_a_mask(name: str) -> bool:
    return bool(_MASK_ANYWHERE.search(name)) or is_image(stem(name))


def _tokens(text: str) -> Tokens:
    """Words, and numbers without their leading zeros."""
    return tuple(token.lstrip("0") or "0" for token in _TOKEN.findall(text))


class _Side:
    """The names of the images, or those of the masks."""

    def __init__(self, names: Collection[str]) -> None:
        self.parts = {name: _plain_stem(name).rpartition("/")[::2] for name in names}
        self.all_parts = set(self.parts.values())
        self.folder_words = set(_WORD.findall("/".join({folder for folder, _ in self.parts.values()})))
        self.chunks = set(_CHUNK.findall("/".join(base for _, base in self.parts.values())))
        self.spellings = Counter(word for chunk in self.chunks for word in set(_WORD.findall(chunk)))
        self.is_flat = not any(folder for folder, _ in self.parts.values())

    @cached_property
    def ends(self) -> tuple[Tokens, Tokens]:
        """What all file names begin with, and what they end with."""
        names = [_tokens(base) for _, base in self.parts.values()]
        start, end = (os.path.commonprefix(each) for each in (names, [name[::-1] for name in names]))  # noqa: RUF071
        return tuple(start), tuple(end[::-1])

    def _folder(self, other: "_Side", name: str) -> Tokens:
        tokens = () if other.is_flat else _tokens(self.parts[name][0])
        return tuple(token for token in tokens if token.isdecimal() or token in other.folder_words)

    def shared(self, other: "_Side", name: str, base: str | None = None) -> Tokens:
        """The numbers of a name, and those of its words that the other side knows: t007 and man_seg007."""
        tokens = _tokens(self.parts[name][1] if base is None else base)
        return self._folder(other, name) + tuple(each for each in tokens if each.isdecimal() or each in other.spellings)

    def without_tags(self, other: "_Side", name: str, channel: bool = False) -> Tokens:
        """Also without a number that belongs to a word, as in leftImg8bit or manual1."""

        def unless_a_tag(chunk: re.Match[str]) -> str:
            words = _WORD.findall(chunk[0])
            is_tag = words and all(word not in other.spellings and self.spellings[word] == 1 for word in words)
            return "" if is_tag else chunk[0]

        folder, base = self.parts[name]
        if channel and (folder, _CHANNEL.sub("_0000", base)) in self.all_parts:
            base = _CHANNEL.sub("", base)
        return self.shared(other, name, _CHUNK.sub(unless_a_tag, base))

    def middle(self, other: "_Side", name: str) -> Tokens:
        """What is left between the ends that all names have."""
        tokens, (start, end) = _tokens(self.parts[name][1]), self.ends
        return self._folder(other, name) + tokens[len(start) : len(tokens) - len(end)]

    def own_numbers(self, other: "_Side") -> set[str]:
        """Those in the common ends that the other side's lack, such as the year in 2019_1 beside 2020_1."""
        ours, theirs = ({*side.ends[0], *side.ends[1]} for side in (self, other))
        tags = {token for chunk in self.chunks if set(_WORD.findall(chunk)) - theirs for token in _tokens(chunk)}
        return {token for token in ours - theirs - tags if token.isdecimal()}


@dataclass
class Pairing:
    """`images` and `masks` keep the names that found no partner."""

    images: dict[str, None]
    masks: dict[str, None]
    pairs: dict[str, str] = field(default_factory=dict)
    ambiguous: list[Group] = field(default_factory=list)
    inferred: list[str] = field(default_factory=list)  # the images whose masks go by another name

    def take(self, image_key: Key, mask_key: Key) -> list[str]:
        """Pair those of equal key. Returns their images."""
        if not (self.images and self.masks):
            return []
        groups: dict[Hashable, Group] = defaultdict(lambda: ([], []))
        for side, (names, key) in enumerate(((self.images, image_key), (self.masks, mask_key))):
            for name in names:
                groups[key(name)][side].append(name)
        groups.pop((), None)  # names with nothing in common
        paired = []
        for images, masks in groups.values():
            if images and masks:
                for name in images:
                    del self.images[name]
                for name in masks:
                    del self.masks[name]
                if len(images) == len(masks) == 1:
                    self.pairs[images[0]] = masks[0]
                    paired.append(images[0])
                else:
                    self.ambiguous.append((images, masks))
        return paired


def pair_names(images: Collection[str], masks: Collection[str], some_images: bool = False) -> Pairing:
    """`some_images` says that the images are a selection, so that spare masks are no cause for doubt."""
    pairing = Pairing(dict.fromkeys(images), dict.fromkeys(masks))
    pairing.take(stem, stem)
    pairing.take(str, stem)  # a.jpg and a.jpg.png
    pairing.take(bare_stem, bare_stem)
    if not (pairing.images and pairing.masks):
        return pairing
    ours, theirs = _Side(images), _Side(masks)
    inferred = pairing.take(partial(ours.shared, theirs), partial(theirs.shared, ours))
    for channel in (False, True):
        inferred += pairing.take(
            partial(ours.without_tags, theirs, channel=channel), partial(theirs.without_tags, ours)
        )
    if len(pairing.images) == len(images) > 1 and not (ours.own_numbers(theirs) and theirs.own_numbers(ours)):
        inferred += pairing.take(partial(ours.middle, theirs), partial(theirs.middle, ours))
    spare = 0 if some_images else len(pairing.masks)
    for image in list(_chance_pairs(pairing.pairs, inferred, spare)):
        pairing.images[image] = pairing.masks[pairing.pairs.pop(image)] = None
    pairing.inferred = [image for image in inferred if image in pairing.pairs]
    return pairing


def _rule(image: str, mask: str) -> Rule:
    ours, theirs = (frozenset(_WORD.findall(_plain_stem(name))) for name in (image, mask))
    return ours - theirs, theirs - ours


def _chance_pairs(pairs: dict[str, str], inferred: list[str], spare_masks: int) -> Iterator[str]:
    """The images whose names only happen to resemble a mask's, as berlin_7 does munich_7."""
    if not inferred:
        return
    rules = {image: _rule(image, mask) for image, mask in pairs.items()}
    support = Counter(rules.values())
    usual = [rule for rule, _ in support.most_common(20)]
    doubtful = {
        rule
        for rule, count in support.items()
        if _crosses_splits(rule) or any(_departs(rule, other, count) for other in usual)
    }
    many_spare = spare_masks > MOST_SPARE_MASKS * len(pairs)
    for image in inferred:
        if rules[image] in doubtful or (many_spare and _begin_differently(image, pairs[image], rules[image])):
            yield image


def _crosses_splits(rule: Rule) -> bool:
    return all(any(map(_SPLIT.fullmatch, words)) for words in rule) and (
        len({split[1] for word in rule[0] | rule[1] if (split := _SPLIT.fullmatch(word))}) > 1
    )


def _departs(rule: Rule, usual: Rule, count: int) -> bool:
    """Whether the names differ by more than those of other pairs do, in words that may well name the scene."""
    if not (rule[0] >= usual[0] and rule[1] >= usual[1]):
        return False
    image_words, mask_words = rule[0] - usual[0], rule[1] - usual[1]
    if not image_words and count > 1:
        return False
    return any(words and not any(map(_ROLE_IN_A_WORD.search, words)) for words in (image_words, mask_words))


def _begin_differently(image: str, mask: str, rule: Rule) -> bool:
    ours, theirs = ((*_tokens(_plain_stem(name).rpartition("/")[2]), "")[0] for name in (image, mask))
    return ours in rule[0] and theirs in rule[1] and not _ROLE_IN_A_WORD.search(theirs)
