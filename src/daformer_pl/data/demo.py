"""Two generated domains of street scenes: a clean rendering, and a camera in fog under orange lamps."""

from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from daformer_pl.core.drawing import save_picture
from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.files import cache_folder

VERSION = 2
HEIGHT, WIDTH = 96, 160
SPLITS = {"rendered": 300, "foggy_train": 300, "foggy_val": 100}
SKY, BUILDING, VEGETATION, SIDEWALK, ROAD, CAR, PERSON, SIGN = range(8)
CAMERA_DISTANCE = 4.0  # metres to the ground at the bottom of the image
BACKDROP, FARTHEST = 0.06, 65535  # the buildings' nearness; centimetres of the sky

Points = list[tuple[float, float]]


class Scene:
    """Paints colour, class and nearness (0 at the horizon, 1 at the camera) together, back to front."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.image = np.zeros((HEIGHT, WIDTH, 3), np.float32)
        self.mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        self.nearness, self.painting = np.zeros((HEIGHT, WIDTH), np.float32), BACKDROP
        self.horizon = rng.uniform(0.42, 0.58) * HEIGHT
        self.centre = rng.uniform(0.4, 0.8) * WIDTH
        self._backdrop()
        self._ground()
        self.nearness = np.maximum(self.nearness, self._ground_nearness())
        things = [self._car] * rng.integers(0, 4) + [self._tree] * rng.integers(0, 3)
        things += [self._person] * rng.choice([0, 1, 2], p=[0.75, 0.15, 0.1]) + [self._sign] * (rng.random() < 0.2)
        for nearness, index in zip(
            np.sort(rng.uniform(0.25, 0.9, len(things))), rng.permutation(len(things)), strict=True
        ):
            self.painting = nearness
            things[index](self.horizon + nearness * (HEIGHT - self.horizon), nearness)

    def _ground_nearness(self) -> np.ndarray:
        return ((np.arange(HEIGHT, dtype=np.float32) - self.horizon) / (HEIGHT - self.horizon)).clip(0, 1)[:, None]

    def _colour(self, base: tuple[float, float, float], spread: float = 0.05) -> list[float]:
        return (np.array(base) * self.rng.uniform(0.85, 1.15) + self.rng.normal(0, spread, 3)).clip(0, 1).tolist()

    def _polygon(self, points: Points, label: int, colour: list[float]) -> None:
        corners = [np.round(points).astype(np.int32)]
        cv2.fillPoly(self.image, corners, colour)
        cv2.fillPoly(self.mask, corners, [label])
        cv2.fillPoly(self.nearness, corners, [float(self.painting)])

    def _box(self, x: float, bottom: float, width: float, height: float, label: int, colour: list[float]) -> None:
        left, right, top = x - width / 2, x + width / 2, bottom - height
        self._polygon([(left, top), (right, top), (right, bottom), (left, bottom)], label, colour)

    def _disc(self, x: float, y: float, radius: float, label: int, colour: list[float]) -> None:
        turns = np.linspace(0, 2 * np.pi, 16)
        self._polygon(list(zip(x + radius * np.cos(turns), y + radius * np.sin(turns), strict=True)), label, colour)

    def _kerb(self, side: float, nearness: float) -> float:
        return self.centre + side * (6 + 62 * nearness)

    def _backdrop(self) -> None:
        self.image[:] = self._colour((0.45, 0.65, 0.92))
        for x in np.cumsum(self.rng.uniform(16, 40, 8)) - 20:
            width, height = self.rng.uniform(18, 36), self.rng.uniform(12, 42)
            self._box(x, self.horizon, width, height, BUILDING, self._colour((0.62, 0.48, 0.4), 0.07))
            glass = self._colour((0.2, 0.25, 0.32))
            for row in np.arange(5, height - 5, 8):
                for column in np.arange(5, width - 3, 7):
                    self._box(x - width / 2 + column, self.horizon - row, 2, 3, BUILDING, glass)

    def _ground(self) -> None:
        def band(half_width: float, label: int, colour: list[float]) -> None:
            edges = [(-half_width, 0), (half_width, 0), (half_width, 1), (-half_width, 1)]
            self._polygon(
                [(self._kerb(side, near), HEIGHT if near else self.horizon) for side, near in edges], label, colour
            )

        self._box(WIDTH / 2, HEIGHT, WIDTH, HEIGHT - self.horizon, VEGETATION, self._colour((0.3, 0.55, 0.22)))
        band(self.rng.uniform(1.5, 1.9), SIDEWALK, self._colour((0.72, 0.69, 0.64), 0.02))
        band(1, ROAD, self._colour((0.3, 0.3, 0.32), 0.015))
        for near in (0.1, 0.4, 0.8):
            self._box(self.centre, self.horizon + near * (HEIGHT - self.horizon), 2 * near, 8 * near, ROAD, [0.9] * 3)

    def _roadside(self, nearness: float, nearest: float, farthest: float) -> float:
        return self._kerb(self.rng.choice([-1, 1]) * self.rng.uniform(nearest, farthest), nearness)

    def _tree(self, ground: float, near: float) -> None:
        x, leaves = self._roadside(near, 1.7, 2.4), self._colour((0.16, 0.45, 0.16))
        self._box(x, ground, 4 * near, 26 * near, VEGETATION, self._colour((0.35, 0.24, 0.14)))
        for offset_x, offset_y in self.rng.normal(0, 6 * near, (5, 2)):
            self._disc(x + offset_x, ground - 34 * near + offset_y, 11 * near, VEGETATION, leaves)

    def _car(self, ground: float, near: float) -> None:
        x, paint = self._roadside(near, 0.1, 0.7), self._colour((0.45, 0.3, 0.55), 0.25)
        for side in (-1, 1):
            self._disc(x + side * 12 * near, ground - 3 * near, 5 * near, CAR, [0.05] * 3)
        self._box(x, ground - 4 * near, 40 * near, 13 * near, CAR, paint)
        self._box(x, ground - 16 * near, 28 * near, 11 * near, CAR, paint)
        self._box(x, ground - 17 * near, 22 * near, 7 * near, CAR, self._colour((0.65, 0.8, 0.88)))

    def _person(self, ground: float, near: float) -> None:
        x = self._roadside(near, 0.7, 1.4)
        self._box(x, ground, 8 * near, 18 * near, PERSON, self._colour((0.12, 0.14, 0.35)))
        self._box(x, ground - 17 * near, 12 * near, 17 * near, PERSON, self._colour((0.85, 0.2, 0.2), 0.1))
        self._disc(x, ground - 38 * near, 5 * near, PERSON, self._colour((0.85, 0.64, 0.5)))

    def _sign(self, ground: float, near: float) -> None:
        x = self._roadside(near, 1.0, 1.3)
        self._box(x, ground, 1.5 * near, 36 * near, SIGN, [0.5] * 3)
        self._disc(x, ground - 42 * near, 3 + 8 * near, SIGN, self._colour((0.95, 0.82, 0.1)))
        self._box(x, ground - 40 * near, 8 * near, 3 * near, SIGN, [0.1] * 3)


def _photographed(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """Rough surfaces, patchy lamp-lit fog that thickens with distance, a soft lens and sensor noise."""

    def noise(cell: int) -> np.ndarray:
        coarse = rng.standard_normal((HEIGHT // cell + 1, WIDTH // cell + 1), np.float32)
        return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)[..., None]

    roughness = np.array([0.02, 0.1, 0.25, 0.08, 0.16, 0.05, 0.05, 0.03])[scene.mask][..., None]
    image = scene.image * (1 + roughness * noise(2) + 0.08 * noise(12))
    nearness = ((np.arange(HEIGHT) - scene.horizon) / (HEIGHT - scene.horizon)).clip(0, 1)[:, None, None]
    fog = (rng.uniform(0.3, 0.7) * (1 - 0.4 * nearness) + 0.05 * noise(32)).clip(0, 0.85)
    image = image * (1 - fog) + fog * np.array([0.75, 0.55, 0.35]) * rng.uniform(0.8, 1.1)
    return cv2.GaussianBlur(image, (0, 0), 0.6) + rng.normal(0, 0.04, image.shape)


def _depth(scene: Scene, rng: np.random.Generator, is_measured: bool) -> np.ndarray:
    """In centimetres. A stereo camera's is blurred and noisy, and is 0 in the patches that it could not match."""
    nearness: np.ndarray = scene.nearness.astype(np.float32)
    if is_measured:
        nearness = cv2.GaussianBlur(nearness, (0, 0), 0.8) * rng.normal(1, 0.05, nearness.shape)
    depth = (100 * CAMERA_DISTANCE / nearness.clip(min=1e-6)).clip(0, FARTHEST).astype(np.uint16)
    holes = cv2.resize(rng.random((HEIGHT // 4, WIDTH // 4)), (WIDTH, HEIGHT)) > 0.85
    return depth * ~(holes & is_measured)


def _generate(folder: Path, depth: bool) -> None:
    """The images and masks, or their `depth`."""
    for number, (split, count) in enumerate(SPLITS.items()):
        for index in range(count):
            rng = np.random.default_rng([number, index])
            scene = Scene(rng)
            if depth:
                save_picture(folder / split / f"depth/{index:04}.png", _depth(scene, rng, split != "rendered"))
                continue
            image = scene.image if split == "rendered" else _photographed(scene, rng)
            save_picture(folder / split / f"images/{index:04}.png", (image.clip(0, 1) * 255).astype(np.uint8))
            save_picture(folder / split / f"masks/{index:04}.png", scene.mask)


def demo_folder(with_depth: bool = False) -> Path:
    """The folder of the demo's images and masks, which are generated on first use."""
    folder = cache_folder(f"demo-{VERSION}")
    try:
        for depth, mark in enumerate([folder / ".complete", folder / ".depth"][: 1 + with_depth]):
            if not mark.exists():
                with FileLock(folder / ".lock"):
                    if not mark.exists():  # another process may have been first
                        _generate(folder, bool(depth))
                        mark.touch()
    except OSError as error:
        raise UserError(
            f"Cannot write the demo's images to {folder} ({first_line(error)}). Set DAFORMER_CACHE to another folder."
        ) from error
    return folder
