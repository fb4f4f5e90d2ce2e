"""Finding the rule by which a folder's masks are named after its images.

A word that only the images have, or only the masks, says what a file is. What is left says which scene it shows.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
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
_CHANNEL = re.compile(r"_000\d$")
_NUMBERED_WORD = re.compile(r"([^\W\d_]+)[-_ ]?\d{1,2}$")
_CHUNK = re.compile(r"[^\W_]+")
_WORD = re.compile(r"[^\W\d_]+")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
MOST_SPARE_MASKS = 0.25  # per pair, where names that begin differently may as well be those of another set

Tokens = tuple[str, ...]
Key = Callable[[str], Hashable]
Group = tuple[list[str], list[str]]
Rule = tuple[frozenset[str], frozenset[str]]  # the words that only an image has, and those that only its mask has


def common_start[Text: (str, Tokens)](texts: list[Text]) -> Text:
    return os.path.commonprefix(texts)  # type: ignore[return-value]  # noqa: RUF071 (these are no paths)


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


class _Vocabulary:
    """The words of one side's file names, or of its folders."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.chunks = set(_CHUNK.findall("/".join(texts)))
        self.spellings = Counter(word for chunk in self.chunks for word in set(_WORD.findall(chunk)))

    def known(self, text: str) -> Tokens:
        """The numbers of the other side's `text`, and those of its words that occur here too: t007 and man_seg007."""
        return tuple(token for token in _tokens(text) if token.isdecimal() or token in self.spellings)

    def without_tags(self, text: str, other: "_Vocabulary") -> str:
        """A tag is a word of this side alone, with any number that always goes with it: leftImg8bit or manual1."""

        def unless_a_tag(chunk: re.Match[str]) -> str:
            words = _WORD.findall(chunk[0])
            is_tag = words and all(word not in other.spellings and self.spellings[word] == 1 for word in words)
            return "" if is_tag else chunk[0]

        return _CHUNK.sub(unless_a_tag, text)


class _Side:
    """The names of the images, or those of the masks. Most methods give a name's key, for the other side to match."""

    def __init__(self, names: Collection[str]) -> None:
        self.parts = {name: _plain_stem(name).rpartition("/")[::2] for name in names}
        self.all_parts = set(self.parts.values())
        self.folders = _Vocabulary({folder for folder, _ in self.all_parts})
        self.files = _Vocabulary(base for _, base in self.all_parts)

    @cached_property
    def ends(self) -> tuple[Tokens, Tokens]:
        """What all file names begin with, and what they end with."""
        names = [_tokens(base) for _, base in self.all_parts]
        return common_start(names), common_start([name[::-1] for name in names])[::-1]

    def _folder(self, other: "_Side", folder: str) -> Tokens:
        return other.folders.known(folder) if other.folders.chunks else ()

    def shared(self, other: "_Side", name: str) -> Tokens:
        folder, base = self.parts[name]
        return self._folder(other, folder) + other.files.known(base)

    def untagged(self, other: "_Side", name: str, without: str = "") -> Tokens:
        folder, base = self.parts[name]
        base = self.files.without_tags(base.removesuffix(without), other.files)
        return self._folder(other, self.folders.without_tags(folder, other.folders)) + other.files.known(base)

    def without_channel(self, other: "_Side", name: str) -> Tokens:
        """nnU-Net numbers the files of one image from _0000."""
        folder, base = self.parts[name]
        is_channel = _CHANNEL.search(base) and (folder, _CHANNEL.sub("_0000", base)) in self.all_parts
        return self.untagged(other, name, base[-5:] if is_channel else "")

    def unnumbered(self, other: "_Side", name: str) -> Tokens:
        """Without a last word of its own and that word's number, as in expert1 beside expert2."""
        last = _NUMBERED_WORD.search(self.parts[name][1])
        return self.untagged(other, name, last[0] if last and last[1] not in other.files.spellings else "")

    def whole_path(self, other: "_Side", name: str) -> Tokens:
        """For a scene that one side names by its file and the other by its folder."""
        tokens = _tokens("/".join(self.parts[name]))
        return tuple(each for each in tokens if other.files.known(each) or other.folders.known(each))

    def middle(self, other: "_Side", name: str) -> Tokens:
        """What is left between the ends that all names have."""
        (folder, base), (start, end) = self.parts[name], self.ends
        tokens = _tokens(base)
        return self._folder(other, folder) + tokens[len(start) : len(tokens) - len(end)]

    def own_numbers(self, other: "_Side") -> set[str]:
        """Those in the common ends that the other side's lack, such as the year in 2019_1 beside 2020_1."""
        ours, theirs = ({*side.ends[0], *side.ends[1]} for side in (self, other))
        tags = {token for chunk in self.files.chunks if set(_WORD.findall(chunk)) - theirs for token in _tokens(chunk)}
        return {token for token in ours - theirs - tags if token.isdecimal()}


def _added_ending(images: Collection[str], masks: Collection[str]) -> str:
    """What every mask's name ends in, if most of them are an image's name without it."""
    known, stems = set(map(_plain_stem, images)), list(map(_plain_stem, masks))
    shared = common_start([name[::-1] for name in stems])[::-1]
    for ending in (shared[start:] for start in range(len(shared))):
        fits = not ending[0].isdecimal() and _WORD.search(ending)
        if fits and 2 * sum(name.removesuffix(ending) in known for name in stems) > min(len(stems), len(known)):
            return ending
    return ""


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


_KEYS = (
    (_Side.shared, _Side.shared),
    (_Side.untagged, _Side.untagged),
    (_Side.without_channel, _Side.untagged),
    (_Side.whole_path, _Side.whole_path),
)


def pair_names(images: Collection[str], masks: Collection[str], some_images: bool = False) -> Pairing:
    """`some_images` says that the images are a selection, so that spare masks are no cause for doubt."""
    pairing = Pairing(dict.fromkeys(images), dict.fromkeys(masks))
    pairing.take(stem, stem)
    pairing.take(str, stem)  # a.jpg and a.jpg.png
    pairing.take(bare_stem, bare_stem)
    if not (pairing.images and pairing.masks):
        return pairing
    ending = _added_ending(images, masks)
    if ending:  # any that this leaves have no partner, whatever a looser rule would find
        pairing.inferred = pairing.take(_plain_stem, lambda name: _plain_stem(name).removesuffix(ending))
        return pairing
    ours, theirs = _Side(images), _Side(masks)
    inferred = []
    for image_key, mask_key in _KEYS:
        inferred += pairing.take(partial(image_key, ours, theirs), partial(mask_key, theirs, ours))
    if len(pairing.images) == len(images) > 1 and not (ours.own_numbers(theirs) and theirs.own_numbers(ours)):
        inferred += pairing.take(partial(ours.middle, theirs), partial(theirs.middle, ours))
    spare = 0 if some_images else len(pairing.masks)
    for image in list(_chance_pairs(pairing.pairs, inferred, spare, ours)):
        pairing.images[image] = pairing.masks[pairing.pairs.pop(image)] = None
    _find_rivals(pairing, inferred, ours, theirs)
    pairing.inferred = [image for image in inferred if image in pairing.pairs]
    return pairing


def _find_rivals(pairing: Pairing, inferred: list[str], ours: _Side, theirs: _Side) -> None:
    """A rule that is only inferred gives no reason to prefer one of an image's masks to another."""
    spare = defaultdict(list)
    for mask in pairing.masks:
        spare[theirs.unnumbered(ours, mask)].append(mask)
    spare.pop((), None)
    for image in dict.fromkeys([*inferred, *pairing.images]) if spare else ():
        rivals = spare.get(key := ours.untagged(theirs, image), [])
        if len(rivals) + (image in pairing.pairs) > 1:
            for mask in spare.pop(key):
                del pairing.masks[mask]
            pairing.images.pop(image, None)
            pairing.ambiguous.append(
                ([image], [pairing.pairs.pop(image), *rivals] if image in pairing.pairs else rivals)
            )


def _rule(image: str, mask: str) -> Rule:
    ours, theirs = (frozenset(_WORD.findall(_plain_stem(name))) for name in (image, mask))
    return ours - theirs, theirs - ours


def _chance_pairs(pairs: dict[str, str], inferred: list[str], spare_masks: int, images: _Side) -> Iterator[str]:
    """The images whose names only happen to resemble a mask's, as berlin_7 does munich_7."""
    if not inferred:
        return
    rules = {image: _rule(image, mask) for image, mask in pairs.items()}
    support = Counter(rules.values())
    usual = [rule for rule, _ in support.most_common(20)]
    everywhere = set.intersection(*(set(_WORD.findall("/".join(parts))) for parts in images.all_parts))
    of_files = images.files.spellings.keys() - everywhere
    doubtful = {
        rule
        for rule, count in support.items()
        if _crosses_splits(rule)
        or any(_departs(rule, other, count) for other in usual)
        or (count == 1 and _may_name_a_scene(rule[0] & of_files))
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
    return _may_name_a_scene(image_words) or _may_name_a_scene(mask_words)


def _may_name_a_scene(words: Collection[str]) -> bool:
    return bool(words) and not any(_ROLE_IN_A_WORD.search(word) for word in words)


def _begin_differently(image: str, mask: str, rule: Rule) -> bool:
    ours, theirs = ((*_tokens(_plain_stem(name).rpartition("/")[2]), "")[0] for name in (image, mask))
    return ours in rule[0] and theirs in rule[1] and not _ROLE_IN_A_WORD.search(theirs)
