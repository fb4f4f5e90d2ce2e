"""Files of PyTorch before 1.6, as many published weights are. PyTorch itself now opens them only by running their code.

The format is five pickles, of which the fourth is the content and the fifth names its storages, whose bytes follow.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPES = {
    f"{name}Storage": dtype
    for name, dtype in zip(
        ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"),
        ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"),
        strict=True,
    )
}


class _Stored(NamedTuple):
    """Stands for a tensor while unpickling, so that the file can call none of a real one's methods."""

    key: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    dtypes: dict[str, torch.dtype]

    def find_class(self, module: str, name: str) -> object:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", "Size":
                return tuple
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda key, offset, size, stride, *_: _Stored(key, offset, size, stride)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return _DTYPES[name]
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")

    def persistent_load(self, reference: tuple) -> str:
        _, dtype, key, _, _, *view = reference
        if dtype not in _DTYPES.values() or any(view):
            raise pickle.UnpicklingError("an unknown kind of storage")
        self.dtypes[key] = getattr(torch, dtype)
        return key


def read_old_format(path: Path) -> object:
    dtypes: dict[str, torch.dtype] = {}
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:

        def unpickled() -> object:
            unpickler = _Unpickler(file, encoding="latin1")
            unpickler.dtypes = dtypes
            return unpickler.load()

        if unpickled() != MAGIC_NUMBER:
            raise pickle.UnpicklingError("no PyTorch file")
        _, _, content, keys = (unpickled() for _ in range(4))
        for key in keys:  # type: ignore[attr-defined]
            length = int.from_bytes(file.read(8), "little") * dtypes[key].itemsize
            if length > path.stat().st_size - file.tell():
                raise EOFError(key)
            storages[key] = torch.empty(length // dtypes[key].itemsize, dtype=dtypes[key])
            file.readinto(storages[key].view(torch.uint8).numpy().data)

    def restored(value: object) -> object:
        if isinstance(value, _Stored):
            return storages[value.key].as_strided(value.size, value.stride, value.offset)
        if isinstance(value, list | tuple):
            return [restored(each) for each in value]
        return {key: restored(each) for key, each in value.items()} if isinstance(value, dict) else value

    return restored(content)
