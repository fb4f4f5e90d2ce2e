"""python benchmarks/run.py [CASE …] [--data-root DIR] [train overrides]

Times the real commands, on the GPU if there is one. It needs no download: weights are random, and inputs are generated
unless --data-root holds gta/ and cityscapes/. Run it on an otherwise idle machine.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import inputs
import torch

from daformer_pl import Architecture, DomainDataModule, ImageSet, Predictor, build_segmentor
from daformer_pl.core.labels import CITYSCAPES
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.core.runtime import autocast, default_device, tune_allocator
from daformer_pl.data.sampling import PAPER_SAMPLING
from daformer_pl.lightning.callbacks.checkpointing import AtomicCheckpointIO
from daformer_pl.models.decoders import DECODERS
from daformer_pl.models.encoders import DILATED_CNNS, MIT_DEPTHS
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.uda.terms import View, pixel_losses

GPU = torch.cuda.is_available()
SMALL_NETWORK = {"encoder": "resnet18", "width": 64}
# A child's peak memory starts at its parent's size, so a small process in between takes the reading.
MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "code = subprocess.call(sys.argv[1:], stdout=sys.stderr);"
    "print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Usage(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def command(name: str, *arguments: object, code: int = 0) -> Usage:
    call = [sys.executable, "-m", f"daformer_pl.{name}", *map(str, arguments)]
    result = subprocess.run([sys.executable, "-c", MEASURE, *call], capture_output=True, text=True, check=True)
    returned, seconds, peak = result.stdout.split()
    if int(returned) != code:
        sys.exit(result.stderr)
    return Usage(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9)


def typical_seconds(function: Callable[[int], object], repeats: int) -> float:
    """The median of the calls after the first."""
    times = []
    for index in range(1 + repeats):
        start = time.perf_counter()
        function(index)
        times.append(time.perf_counter() - start)
    return median(times[1:])


class Benchmarks:
    def __init__(self, data_root: Path | None, overrides: list[str]) -> None:
        self.streets = data_root or inputs.streets(Path("streets"))
        self.overrides = overrides
        if not data_root:
            inputs.depths(self.streets)

    def _train(self, title: str, *overrides: str, steps: int = 7) -> None:
        """The median step of the run's second half, loading included."""
        every = 10 if GPU else 1
        fixed = "encoder.weights=null", f"data.root={self.streets}", "run_dir=run", f"trainer.log_every={every}"
        length = f"schedule.steps={steps * every}", f"trainer.validate_every={steps * every}"
        usage = command("train", "experiment=gta2cs", *fixed, *length, *overrides, *self.overrides)
        rows = [row for row in RunFolder(Path("run")).history() if "train/seconds_per_step" in row]
        seconds = median(row["train/seconds_per_step"] for row in rows[len(rows) // 2 :])
        on_gpu = f", {rows[-1]['train/peak_gpu_gb']:.2f} GB on the GPU" if "train/peak_gpu_gb" in rows[-1] else ""
        waiting = median(row["train/loading_share"] for row in rows[len(rows) // 2 :])
        print(
            f"{title}: {seconds:.3f} s a step ({waiting:.0%} between steps){on_gpu}; the whole command {usage}",
            flush=True,
        )
        shutil.rmtree("run")

    def step(self) -> None:
        self._train("gta2cs")

    def folders(self) -> None:
        root = inputs.folders(Path("own"), 4, 1000)
        data = [
            f"data.{key}={root}/{key.partition('.')[2]}" for key in ("source.images", "source.masks", "target.images")
        ]
        self._train("folders", "experiment=folders", "data.classes=cityscapes", "data.things=[]", *data)

    def fp32(self) -> None:
        self._train("gta2cs in fp32", "trainer.precision=32", steps=4)

    def checkpointing(self) -> None:
        self._train("gta2cs with activation checkpointing", "trainer.activation_checkpointing=true", steps=4)

    def compiled(self) -> None:
        for mode in ("true", "false") if GPU else ("true",):
            self._train(f"gta2cs with compile={mode}", f"trainer.compile={mode}")

    def hrda(self) -> None:
        self._train("gta2cs_mic_hrda", "experiment=gta2cs_mic_hrda", steps=2)

    def proda(self) -> None:
        start = inputs.model(Path("proda.safetensors"), Preprocessing(), encoder="resnet101_proda", decoder="proda")
        alone = f"init={start}", "loss.warm_up.length=0", "loss.distilling.stages=0"
        self._train("gta2cs_proda, denoising", "experiment=gta2cs_proda", *alone, steps=4)

    def corda(self) -> None:
        self._train("gta2cs_corda", "experiment=gta2cs_corda", steps=4)

    def networks(self) -> None:
        """One student pass, forward and backward, on two crops."""
        tune_allocator()
        device = default_device()
        pairs = [(encoder, "deeplabv2") for encoder in (*MIT_DEPTHS, *DILATED_CNNS, "vit_small_patch14_dinov2")]
        for encoder, decoder in pairs + [("mit_b0", decoder) for decoder in DECODERS]:
            network = build_segmentor(Architecture(encoder=encoder, decoder=decoder), weights=None).to(device)

            def student_pass(side: int, network: Segmentor = network) -> float:
                images = torch.rand(2, 3, side, side, device=device)
                with autocast("auto", device):
                    loss = pixel_losses(network.training_pass(images), View(images, images.max(1).indices))[0]
                loss.backward()
                return loss.item()

            small, large = (typical_seconds(lambda _, side=side: student_pass(side), 1) for side in (160, 512))
            print(f"{encoder} + {decoder}: {small:.2f} s at 160×160, {large:.2f} s at 512×512", flush=True)

    def saving(self) -> None:
        for encoder in ("mit_b0", "mit_b5"):
            network = build_segmentor(Architecture(encoder=encoder), weights=None)
            state = {str(copy): deepcopy(network.state_dict()) for copy in range(5)}  # student, teacher, FD, Adam
            save = AtomicCheckpointIO().save_checkpoint
            seconds = typical_seconds(lambda _, state=state, save=save: save(state, "last.ckpt"), 1)
            print(f"saving a checkpoint of {os.path.getsize('last.ckpt') / 1e9:.2f} GB: {seconds:.2f} s")

    def loader(self) -> None:
        cv2.setNumThreads(0)
        sets = ([ImageSet(dataset=name, split="train", root=self.streets)] for name in ("gta", "cityscapes"))
        source, target = sets
        for cache_gb, title in ((0, "without the cache"), (100, "after the first pass")):
            settings = {"rcs": PAPER_SAMPLING, "max_class_share": 0.75, "augment": ["HorizontalFlip"]}
            streams = DomainDataModule(CITYSCAPES, source, target, crop=512, cache_gb=cache_gb, **settings).streams()
            seconds = typical_seconds(
                lambda _, both=streams: [s.batch([i, 20 + i]) for s in both for i in range(20)], 1
            )
            print(f"one source and one target crop, {title}: {seconds / 40 * 1e3:.1f} ms")

    def predict(self) -> None:
        checkpoint = inputs.model(Path("b5.safetensors"), Preprocessing(resize=(1024, 512)))
        predictor, image = Predictor.load(checkpoint), inputs.scene(0, 1024, 512)[0]
        print(f"Predictor on 1024×512: {typical_seconds(lambda _: predictor(image), 5):.2f} s")
        for count in (2, 20):
            for index in range(count):
                inputs.save_picture(Path(f"in/{index}.png"), image)
            print(f"predict, {count} images:", command("predict", f"checkpoint={checkpoint}", "input=in", "output=out"))

    def startup(self) -> None:
        print("train --help:", command("train", "--help"))
        print("a misspelt override:", command("train", "experiment=gta2cs", "schedule.step=1", code=1))

    def tiles(self) -> None:
        checkpoint = inputs.model(Path("tiled.safetensors"), Preprocessing(tile=1024, overlap=128))
        for side in (1900, 6000):
            arguments = f"checkpoint={checkpoint}", f"input={inputs.tile(Path('tile.tif'), side)}", "output=out"
            print(f"predict, MiT-B5 on {side}×{side}:", command("predict", *arguments, "confidence=true"), flush=True)

    def files(self) -> None:
        """One step of a small network, so that the time is that of starting."""
        for count in (25_000, 250_000):
            root = inputs.folders(Path(f"files{count}"), count // 2, 64)
            arguments = [f"data.source.{kind}={root}/{kind}" for kind in ("images", "masks")]
            arguments += ["experiment=folders", "data.classes=cityscapes", "regime=source_only", "schedule.steps=1"]
            arguments += ["encoder=resnet18", "encoder.weights=null", "decoder=daformer_64"]
            for title, name in (("first start", "train"), ("second start", "train"), ("check", "check")):
                print(f"{count:,} files, {title}:", command(name, *arguments, "run_dir=run"), flush=True)
                shutil.rmtree("run")

    def commands(self) -> None:
        """With ResNet-18, so that the network does not hide the rest."""
        small = inputs.model(Path("small.safetensors"), Preprocessing(resize=(1024, 512)), **SMALL_NETWORK)
        for count in (5, 50):
            data = "data.val.dataset=cityscapes", f"data.root={inputs.streets(Path(f'val{count}'), count)}"
            print(f"evaluate, {count} images:", command("evaluate", f"checkpoint={small}", *data, "output=scored"))
        native = inputs.model(Path("native.safetensors"), Preprocessing(), **SMALL_NETWORK)
        for frames in (30, 300):
            clip = inputs.video(Path("clip.mp4"), frames)
            print(
                f"predict, {frames} frames:", command("predict", f"checkpoint={native}", f"input={clip}", "output=out")
            )
        command("train", "experiment=demo", "schedule.steps=20", "trainer.log_every=1", "run_dir=one")
        for count in (10, 100):
            for index in range(count):
                shutil.copytree("one", f"sweep{count}/{index}", ignore=shutil.ignore_patterns("*.ckpt"))
            print(f"report, {count} runs:", command("report", f"sweep{count}"))

    def export(self) -> None:
        for encoder in ("mit_b0", "mit_b5"):
            checkpoint = inputs.model(Path("export.safetensors"), Preprocessing(), encoder=encoder)
            print(f"export {encoder}:", command("export", f"checkpoint={checkpoint}", "output=model.onnx"), flush=True)


def main() -> None:
    cases = [name for name in vars(Benchmarks) if not name.startswith("_")]
    parser = argparse.ArgumentParser(usage=__doc__, epilog=f"Cases (default: all): {', '.join(cases)}")
    parser.add_argument("words", nargs="*", metavar="CASE")
    parser.add_argument("--data-root", type=lambda text: Path(text).resolve())
    arguments = parser.parse_intermixed_args()
    chosen = [word for word in arguments.words if "=" not in word] or cases
    if unknown := set(chosen) - set(cases):
        parser.error(f"unknown case {unknown.pop()}")
    print(torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU threads", "torch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["DAFORMER_CACHE"] = os.path.abspath("cache")
        benchmarks = Benchmarks(arguments.data_root, [word for word in arguments.words if "=" in word])
        for case in chosen:
            getattr(benchmarks, case)()


if __name__ == "__main__":
    main()
