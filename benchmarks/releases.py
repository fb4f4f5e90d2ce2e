"""python benchmarks/releases.py CHECKOUT [steps] [predictions] [--shift DIR] [--run RUN --images FILE …]

Times `experiment=folders_daformer` in turn with another checkout, such as a release, and with this one. Steps use
pretrained weights on the data of DIR/shift.yaml, and predictions the model of RUN, which the other checkout must be
able to read. Without these, the data is generated and the weights are random.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import inputs
import numpy as np

from daformer_pl.core.run_folder import RunFolder

HERE = Path(__file__).resolve().parents[1]
STEPS = {
    "198-pixel crops, 4 frozen blocks": ["data.crop=198", "schedule.frozen_blocks=4", "schedule.steps=16"],
    "198-pixel crops": ["data.crop=198", "schedule.steps=16"],
    "the default 512-pixel crops": ["schedule.steps=4"],
}
PREDICT = """
import sys, time, numpy
from daformer_pl import Predictor
from daformer_pl.runtime import tune_allocator
tune_allocator()
predictor, times = Predictor.load(sys.argv[1], tile=int(sys.argv[3])), []
for _ in range(3):
    start, mask = time.perf_counter(), predictor(sys.argv[2])
    times.append(time.perf_counter() - start)
numpy.save("mask.npy", mask)
print(min(times[1:]))
"""


def python(checkout: Path, *arguments: object, folder: Path | None = None) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, cwd=folder, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def step_seconds(checkout: Path, overrides: list[str], shift: Path | None = None) -> float:
    """The median of the run's second half, loading included."""
    shutil.rmtree("run", ignore_errors=True)
    data = ["data.source.images=data/images", "data.source.masks=data/masks", "data.target.images=data/images"]
    data += ["data.classes=cityscapes", "data.things=[]", "encoder.weights=null"]
    chosen = ["file=shift.yaml", f"data.val.match={min((shift / 'test/images').iterdir()).name}"] if shift else data
    is_renamed = (checkout / "conf/experiment/folders_daformer.yaml").exists()
    chosen.append("experiment=folders_daformer" if is_renamed else "experiment=folders")
    command = "-m", "daformer_pl.train", *chosen, f"run_dir={Path('run').resolve()}", "trainer.log_every=1"
    python(checkout, *command, *overrides, folder=shift)
    seconds = [row["train/seconds_per_step"] for row in RunFolder(Path("run")).history()]
    return median(seconds[len(seconds) // 2 :])


def prediction(checkout: Path, run: Path, image: Path, tile: int) -> tuple[float, np.ndarray]:
    return float(python(checkout, "-c", PREDICT, run, image, tile)), np.load("mask.npy")


def show(title: str, other: float, ours: float, more: str = "") -> None:
    print(f"{title}: {other:.2f} s → {ours:.2f} s, {other / ours:.2f}×{more}", flush=True)


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("other", type=path)
    parser.add_argument("cases", nargs="*", default=["steps", "predictions"])
    parser.add_argument("--shift", type=path)
    parser.add_argument("--run", type=path)
    parser.add_argument("--images", type=path, nargs="+")
    arguments = parser.parse_args()
    both = arguments.other, HERE
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["DAFORMER_CACHE"] = os.path.abspath("cache")
        inputs.folders(Path("data"), 4, 512)
        for title, overrides in STEPS.items() if "steps" in arguments.cases else ():
            show(f"step, {title}", *(step_seconds(checkout, overrides, arguments.shift) for checkout in both))
        if "predictions" not in arguments.cases:
            return
        if not arguments.run:
            step_seconds(arguments.other, ["data.crop=198", "schedule.steps=1"])
        for image in arguments.images or [inputs.tile(Path(f"{side}.tif"), side) for side in (512, 1000)]:
            for tile in (396, 1024):
                (before, theirs), (now, ours) = (prediction(c, arguments.run or Path("run"), image, tile) for c in both)
                show(f"predicting {ours.shape}, tile={tile}", before, now, f", {np.mean(theirs == ours):.1%} alike")


if __name__ == "__main__":
    main()
