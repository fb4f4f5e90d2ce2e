"""Writes a target domain for the demo whose class shares differ from the source's.

It has 19 times the people, 3 times the cars and no signs. Usage: python benchmarks/crowded.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from daformer_pl.core.drawing import save_picture
from daformer_pl.data.demo import HEIGHT, Scene, _photographed

SPLITS = {"train": 300, "val": 60}


class Crowded(Scene):
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng)
        for near in np.sort(rng.uniform(0.4, 0.95, 9)):
            paint = self._car if rng.random() < 0.5 else self._person
            paint(self.horizon + near * (HEIGHT - self.horizon), near)

    def _sign(self, ground: float, near: float) -> None:
        pass


def main(folder: Path) -> None:
    for number, (split, count) in enumerate(SPLITS.items(), start=9):  # seeds that the demo does not use
        for index in range(count):
            rng = np.random.default_rng([number, index])
            scene = Crowded(rng)
            image = (_photographed(scene, rng).clip(0, 1) * 255).astype(np.uint8)
            save_picture(folder / split / f"images/{index}.png", image)
            save_picture(folder / split / f"masks/{index}.png", scene.mask)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
