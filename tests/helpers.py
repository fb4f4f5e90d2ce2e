import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import tifffile
import torch
from parity import recipe
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from daformer_pl import (
    Architecture,
    DAFormerModule,
    DomainDataModule,
    ImageSet,
    LabelSet,
    Method,
    Schedule,
    build_segmentor,
)

ROOT = Path(__file__).parents[1]
LABELS = LabelSet(names=("ground", "box", "bar"), things=("box",))
TINY_NETWORK = ["encoder.name=test_resnet", "encoder.weights=null", "decoder=daformer", "decoder.width=8"]


def authors_tensors(case, salt=""):
    return {key: torch.from_numpy(np.asarray(value)) for key, value in recipe.state_dict(case, salt).items()}


def unit_images(name, batch, height, width):
    """The parity inputs, which are normalised, on the scale that our networks take."""
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    return torch.from_numpy(recipe.images(name, batch, height, width)).float() * std + mean


def save(path, array, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, array, **options)
    else:
        (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def load(path):
    return np.array(Image.open(path))


def load_json(path):
    return json.loads(Path(path).read_bytes())


def scene(seed, size=(64, 80)):
    """An RGB image whose colours give its mask away."""
    rng = np.random.default_rng(seed)
    mask = np.zeros(size, np.uint8)
    top, left = rng.integers(0, size[0] // 3), rng.integers(0, size[1] // 3)
    mask[top : top + 2 * size[0] // 3, left : left + size[1] // 2] = 1
    mask[:, -size[1] // 6 :] = 2
    colours = np.array([[40, 40, 40], [220, 120, 60], [120, 200, 230]])
    return (colours[mask] + rng.integers(-20, 20, (*size, 3))).astype(np.uint8), mask


def make_folders(root, change_image=None, change_mask=None, suffix=".png", count=6, size=(64, 80)):
    for offset, (part, number) in enumerate({"source": count, "target": 3, "val": 5}.items()):
        for index in range(number):
            image, mask = scene(100 * offset + index, size)
            save(root / part / f"images/{index}{suffix}", change_image(image) if change_image else image)
            if part != "target":
                save(root / part / f"masks/{index}.png", change_mask(mask) if change_mask else mask)
    return root


def tiny_overrides(root, val=False, experiment="folders_daformer"):
    parts = ["source.images", "source.masks", "target.images", *(["val.images", "val.masks"] if val else [])]
    return [
        f"experiment={experiment}",
        *(f"data.{part}={root / part.replace('.', '/')}" for part in parts),
        "data.classes=[ground,box,bar]",
        *TINY_NETWORK,
        "schedule.steps=2",
        "schedule.warmup=0",
        "schedule.decoder_factor=10",
        "trainer.accelerator=cpu",
        "run_dir=run",
    ]


def tiny_data(root, **options):
    source, val = (ImageSet(images=root / f"{part}/images", masks=root / f"{part}/masks") for part in ("source", "val"))
    return DomainDataModule(LABELS, [source], [ImageSet(images=root / "target/images")], [val], **options)


def tiny_module(data, method=None, architecture=None, **schedule):
    torch.manual_seed(0)
    fields = {"encoder": "test_resnet", "classes": 3, "width": 8, **(architecture or {})}
    network = build_segmentor(Architecture(**fields), weights=None)
    schedule = Schedule(**{"steps": 3, "warmup": 0, "rate": 1e-3, **schedule})
    return DAFormerModule(network, LABELS, data.preprocessing, method or Method(), schedule)


class Hooks(pl.Callback):
    def __init__(self, **hooks):
        self.__dict__.update(hooks)


def quiet_trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return pl.Trainer(**{"accelerator": "cpu", "max_epochs": -1, "num_sanity_val_steps": 0, **quiet, **options})


def start(*arguments, env=None, **options):
    """A Python process in a process group of its own."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, code=0):
    try:
        text = process.communicate(timeout=900)[0]
    finally:
        process.kill()
    assert process.returncode == code, text
    return text


def training_state(run_folder):
    checkpoint = torch.load(Path(run_folder) / "checkpoints/last.ckpt", weights_only=True)
    return {"weights": checkpoint["state_dict"], "optimizer": checkpoint["optimizer_states"][0]["state"]}


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
