"""Generated inputs at the sizes that users have."""

from pathlib import Path

import cv2
import numpy as np
import tifffile
import torch
from scipy.io import savemat

from daformer_pl import Architecture, build_segmentor
from daformer_pl.core.drawing import save_picture
from daformer_pl.core.labels import CITYSCAPES, CITYSCAPES_IDS
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.inference.checkpoint import Card, TrainedModel, save_slim


def scene(seed: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Blocks of the 19 classes, with enough noise that a PNG is about as large as a photograph's."""
    rng = np.random.default_rng(seed)
    mask = cv2.resize(rng.integers(0, 19, (9, 12), np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    colours = (np.array(CITYSCAPES.palette) * 0.9).astype(np.uint8)
    return colours[mask] + rng.integers(0, 8, (height, width, 3), np.uint8), mask


def streets(root: Path, count: int = 2) -> Path:
    """GTA5 and Cityscapes look-alikes."""
    ids = np.array(CITYSCAPES_IDS, np.uint8)
    for index in range(count):
        image, mask = scene(index, 1914, 1052)
        save_picture(root / f"gta/images/{index:05}.png", image)
        save_picture(root / f"gta/labels/{index:05}.png", ids[mask])
        image, mask = scene(index + count, 2048, 1024)
        for split in ("train", "val"):
            save_picture(root / f"cityscapes/leftImg8bit/{split}/a/a_{index}_leftImg8bit.png", image)
            save_picture(root / f"cityscapes/gtFine/{split}/a/a_{index}_gtFine_labelIds.png", ids[mask])
    return root


def depths(root: Path, count: int = 2) -> None:
    """For the training images of `streets`."""
    (root / "cityscapes/depth/train/a").mkdir(parents=True, exist_ok=True)
    (root / "gta/disparity").mkdir(exist_ok=True)
    for index in range(count):
        cv2.imwrite(str(root / f"gta/disparity/{index:05}.png"), (scene(index, 1914, 1052)[1] + np.uint16(1)) * 1000)
        metres = (scene(index + count, 1024, 512)[1] + np.float32(1)) * 5
        savemat(root / f"cityscapes/depth/train/a/a_{index}_depth_stereoscopic.mat", {"depth_map": metres})


def folders(root: Path, count: int, side: int) -> Path:
    """`count` images and as many masks, a thousand to a folder."""
    for index in range(count):
        for kind, array in zip(("images", "masks"), scene(index, side, side), strict=True):
            folder = root / kind / str(index // 1000)
            folder.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / f"{index}.png"), array)
    return root


def tile(path: Path, side: int) -> Path:
    tifffile.imwrite(path, scene(0, side, side)[0])
    return path


def video(path: Path, frames: int) -> Path:
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=640, height=360)
        for index in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene(index // 10, 640, 360)[0], format="rgb24")))
        container.mux(stream.encode())
    return path


def model(path: Path, preprocessing: Preprocessing, **architecture: object) -> Path:
    """Random weights, which take as long as trained ones."""
    torch.manual_seed(0)
    network = build_segmentor(Architecture.parse(architecture), weights=None)
    card = Card(architecture=network.architecture, labels=CITYSCAPES, preprocessing=preprocessing)
    save_slim(TrainedModel(network, card, {}), path)
    return path
