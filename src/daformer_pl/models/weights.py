"""Reading weight files, and loading them strictly."""

import logging
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn

from daformer_pl.core.errors import UserError, first_line, listed
from daformer_pl.models.old_format import read_old_format

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]
Renames = Iterable[tuple[str, str | Callable[[re.Match[str]], str]]]

MIT_REVISIONS = {
    "mit_b0": "9ce53d104d92d75aabb00aae70677aaab67e7c84",
    "mit_b1": "a04bf4f13a549bce677cf79b04852e7510782817",
    "mit_b2": "868ab6f13871dcf8c3d9f90ee4519403475b65ef",
    "mit_b3": "32558d12a65f1daa0ebcf4f4053c4285e2c1cbda",
    "mit_b4": "3a3454e900a4b4f11dd60eeb59101a9a1a36b017",
    "mit_b5": "ced04d96c586b6297fd59a7a1e244fc78fdb6531",
}

COCO_RESNET = "resnet101COCO-41f33a49.pth"
_BY_HAND = {
    COCO_RESNET: "CorDA's COCO weights are at http://vllab1.ucmerced.edu/~whung/adv-semi-seg/",
    "r101_1x_sk0.pth": 'ProDA\'s SimCLRv2 weights are the "simclr model" of https://github.com/microsoft/ProDA',
}

_FROM_ORIGINAL_MIT: Renames = (
    (r"^patch_embed(\d)", lambda match: f"stages.{int(match[1]) - 1}.downsample"),
    (r"^block(\d)", lambda match: f"stages.{int(match[1]) - 1}.blocks"),
    (r"^norm(\d)", lambda match: f"stages.{int(match[1]) - 1}.norm"),
)
_FROM_TRANSFORMERS: Renames = (
    (r"^(segformer\.)?encoder\.", ""),
    (r"^patch_embeddings\.(\d)", r"stages.\1.downsample"),
    (r"^block\.(\d)", r"stages.\1.blocks"),
    (r"^layer_norm\.(\d)", r"stages.\1.norm"),
    (r"attention\.self\.query", "attn.q"),
    (r"attention\.self", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_norm_?", "norm"),
    (r"mlp\.dense", "mlp.fc"),
)
_FROM_MMSEGMENTATION: Renames = (
    (r"^layers\.(\d)\.0\.projection", r"stages.\1.downsample.proj"),
    (r"^layers\.(\d)\.0", r"stages.\1.downsample"),
    (r"^layers\.(\d)\.1", r"stages.\1.blocks"),
    (r"^layers\.(\d)\.2", r"stages.\1.norm"),
    (r"attn\.attn\.out_proj", "attn.proj"),
    (r"ffn\.layers\.0", "mlp.fc1"),
    (r"ffn\.layers\.1", "mlp.dwconv"),
    (r"ffn\.layers\.4", "mlp.fc2"),
)
_MIT_TO_TIMM: Renames = (
    *_FROM_ORIGINAL_MIT,
    *_FROM_TRANSFORMERS,
    *_FROM_MMSEGMENTATION,
    (r"^stages\.0\.downsample", "patch_embed"),
    (r"dwconv\.dwconv", "dwconv"),
)
_DEEP_STEM_TO_TIMM: Renames = ((r"^stem\.7", "bn1"), (r"^stem\.", "conv1."))
_WRAPPERS: Renames = ((r"^((module|_orig_mod)\.)+|(?<=\.)_orig_mod\.", ""),)  # DistributedDataParallel, torch.compile
_SEGMENTATION_HEAD = re.compile(r"(?:^|\.)(?:(?:decode|auxiliary|segmentation|seg|sem_seg)_head|aux_classifier)\.")
DEEPEST_PREFIX = 4


def renamed(tensors: Mapping[str, Tensor], renames: Renames) -> Tensors:
    def rename(key: str) -> str:
        for pattern, replacement in renames:
            key = re.sub(pattern, replacement, key)
        return key

    return {rename(key): tensor for key, tensor in tensors.items()}


def under(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def to_timm_names(tensors: Tensors, encoder_name: str) -> Tensors:
    """An encoder's tensors, saved under the original, transformers' or mmsegmentation's names, under timm's."""
    if encoder_name not in MIT_REVISIONS:
        return renamed(tensors, _DEEP_STEM_TO_TIMM) if encoder_name.startswith("resne") else tensors
    tensors = renamed(tensors, _MIT_TO_TIMM)
    for key in list(tensors):
        if ".attn.key." in key and (value := key.replace(".key.", ".value.")) in tensors:
            tensors[key.replace(".key.", ".kv.")] = torch.cat([tensors.pop(key), tensors.pop(value)])
        elif "attn.in_proj_" in key:
            joint = tensors.pop(key)
            tensors[key.replace("attn.in_proj_", "q.")] = joint[: len(joint) // 3]
            tensors[key.replace("attn.in_proj_", "kv.")] = joint[len(joint) // 3 :]
    return tensors


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged: its content does not match its checksum. Copy or download it again.")


def _is_intact(path: Path) -> bool:
    """PyTorch writes a checksum for each tensor, unless it is told not to, but never checks them."""
    with zipfile.ZipFile(path) as archive:
        return not any(member.CRC for member in archive.infolist()) or archive.testzip() is None


def read_file(path: Path) -> dict[str, Any]:
    """The content of a safetensors or PyTorch file. Nothing that the file names is ever run."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        is_zip = zipfile.is_zipfile(path)
        if is_zip and not _is_intact(path):
            raise damaged(path)
        content = torch.load(path, "cpu", weights_only=True, mmap=True) if is_zip else read_old_format(path)
    except UserError:
        raise
    except Exception as error:  # what a broken file raises depends on where it broke
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path} would run code ({named[1]}) when loaded, so it is refused. Save its tensors alone."
            ) from None
        raise UserError(f"{path} is truncated or is no weights file. Copy or download it again.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no named tensors.")
    return content


def _flattened(content: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        elif isinstance(value, Mapping) and prefix.count(".") < DEEPEST_PREFIX:
            yield from _flattened(value, f"{prefix}{key}.")


def named_tensors(content: dict[str, Any]) -> Tensors:
    """By dotted name, without what training scripts and wrappers put round a network."""
    inner = next((content[key] for key in ("state_dict", "model") if isinstance(content.get(key), Mapping)), content)
    return renamed(dict(_flattened(inner)), _WRAPPERS)


def fetch_by_hand(name: str) -> str:
    return f"{_BY_HAND[name]}, and are not downloaded for you: fetch {name} there."


def download_mit(name: str) -> Path:
    repository = f"smp-hub/{name}.imagenet"
    log.info("Using %s. NVIDIA licenses the MiT weights for non-commercial research only.", repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors", revision=MIT_REVISIONS[name]))
    except Exception as error:  # the hub and the network each have their own errors
        raise UserError(
            f"Cannot download {repository} from huggingface.co ({first_line(error)}). Fetch its model.safetensors "
            "elsewhere and pass encoder.weights=FILE, or pass encoder.weights=null for a random start."
        ) from error


def load_strictly(module: nn.Module, tensors: Tensors, source: object) -> None:
    """Like `load_state_dict`, but a linear layer may fill a 1×1 convolution, and errors are short."""
    wanted = module.state_dict()
    tensors = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")} | tensors
    fitting = {
        key: tensors[key].reshape(tensor.shape)
        for key, tensor in wanted.items()
        if key in tensors and tensors[key].squeeze().shape == tensor.squeeze().shape
    }
    missing = module.load_state_dict(fitting, strict=False).missing_keys  # a module may fill in what old files lack
    problems = [f"missing: {key}" for key in missing if key not in tensors]
    problems += [f"not in the network: {key}" for key in tensors if key not in wanted]
    problems += [
        f"{key} is {tuple(tensors[key].shape)}, not {tuple(tensor.shape)}"
        for key, tensor in wanted.items()
        if key in tensors and key not in fitting
    ]
    if problems:
        raise UserError(
            f"{source} does not fit this network ({len(problems)} tensors). Are these the weights of another "
            f"architecture or size?{listed(problems, 5)}"
        )


def _as_encoder(tensors: Tensors, name: str, wanted: Tensors) -> Tensors:
    """Under the names of `wanted`, and without a classifier."""
    # timm's feature extractors write "stages_0" for "stages.0".
    flattened = {key.replace("_", "."): key for key in wanted}
    tensors = {flattened.get(key.replace("_", "."), key): each for key, each in to_timm_names(tensors, name).items()}
    parts = {key.partition(".")[0] for key in wanted}
    return {key: tensor for key, tensor in tensors.items() if key.partition(".")[0] in parts}


def _encoder_prefixes(tensors: Tensors, name: str, wanted: Tensors, path: Path) -> tuple[str, ...]:
    """What the file puts before the names of each such encoder in it, such as "backbone." or "student.net."."""
    sizes = Counter(key[: dot.end()] for key in tensors for dot in list(re.finditer(r"\.", key))[:DEEPEST_PREFIX])
    large = [prefix for prefix, size in sizes.items() if size >= min(len(wanted), len(tensors)) / 4]
    fits = {
        prefix: len(_as_encoder(under(tensors, prefix), name, wanted).keys() & wanted.keys()) for prefix in ("", *large)
    }
    most = max(fits.values())
    best = [prefix for prefix, count in fits.items() if count == most]
    if not most:
        raise UserError(
            f"{path} does not fit this network: none of its {len(tensors)} tensors is named like one of {name}'s, such "
            f"as {next(iter(wanted))}. Are these the weights of another architecture?{listed(list(tensors), 5)}"
        )
    return tuple(prefix for prefix in best if not any(prefix.startswith(other) for other in set(best) - {prefix}))


def _require_encoder_alone(outside: Iterable[str], path: Path) -> None:
    if head := next(iter(outside), None):
        raise UserError(
            f"{path} is a whole segmentation model, not an encoder: it also holds a decoder ({head}). To start from a "
            f"model of daformer_pl or of DAFormer's authors, pass init={path}. To use its encoder alone, save that "
            "part's tensors to a file of their own."
        )


def load_encoder_weights(model: nn.Module, name: str, path: Path) -> None:
    """Load a classifier's or an encoder's file into the timm `model`."""
    if path.name in _BY_HAND and not path.exists():
        raise UserError(f"There is no file {path}. {fetch_by_hand(path.name)}")
    everything, wanted = named_tensors(read_file(path)), model.state_dict()
    _require_encoder_alone(filter(_SEGMENTATION_HEAD.search, everything), path)
    prefixes = _encoder_prefixes(everything, name, wanted, path)
    # A classifier or a projection head is linear; convolutions beside the encoder are a decoder's.
    convolutions = (key for key, tensor in everything.items() if tensor.ndim == 4)
    _require_encoder_alone(
        (key for key in convolutions if not key.startswith(prefixes) or "decoder" in key.split(".")), path
    )
    if len(prefixes) > 1:
        raise UserError(
            f"{path} holds several encoders, under {' and '.join(map(repr, prefixes))}. "
            "Save the tensors of one to a file of their own."
        )
    tensors = _as_encoder(under(everything, prefixes[0]), name, wanted)
    first = next(key for key, tensor in wanted.items() if tensor.ndim == 4)
    if first in tensors and tensors[first].shape[1] == 3 != wanted[first].shape[1]:
        tensors[first] = adapt_input_conv(wanted[first].shape[1], tensors[first])
    load_strictly(model, tensors, path)
    log.info("Loaded %d tensors into %s from %s.", len(tensors), name, path)
