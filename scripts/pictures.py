"""Draws the README's picture from two runs of the demo.

python -m daformer_pl.train experiment=demo seed=10 regime=source_only run_dir=runs/baseline
python -m daformer_pl.train experiment=demo seed=10 run_dir=runs/adapted
python scripts/pictures.py runs/baseline runs/adapted
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from daformer_pl import Predictor
from daformer_pl.core.drawing import colourise, sheet
from daformer_pl.data.demo import WIDTH, demo_folder

OUTPUT = Path(__file__).resolve().parents[1] / "docs/pictures/demo.png"
ROWS = 3


def read(split: str, kind: str, name: str) -> np.ndarray:
    return np.asarray(Image.open(demo_folder() / split / kind / name))


def main(baseline_run: str, adapted_run: str) -> None:
    baseline, adapted = Predictor.load(baseline_run), Predictor.load(adapted_run)
    # The scenes are chosen by their labels alone: the first that lack at most one class.
    names = sorted(path.name for path in (demo_folder() / "foggy_val/masks").glob("*.png"))
    full = [name for name in names if len(np.unique(read("foggy_val", "masks", name))) >= len(adapted.labels) - 1]
    rows = []
    for name in full[:ROWS]:
        target = read("foggy_val", "images", name)
        cells = {
            "source (labelled)": read("rendered", "images", name),
            "target (unlabelled)": target,
            "source only": colourise(baseline(target), baseline.labels),
            "adapted": colourise(adapted(target), adapted.labels),
            "truth": colourise(read("foggy_val", "masks", name), adapted.labels),
        }
        rows.append([("" if rows else title, cell) for title, cell in cells.items()])
    OUTPUT.parent.mkdir(exist_ok=True)
    Image.fromarray(sheet(rows, WIDTH)).save(OUTPUT, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
