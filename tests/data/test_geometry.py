import numpy as np
import pytest
from helpers import LABELS, save

from daformer_pl import DomainDataModule, ImageSet


def squares(root, place, **options):
    """Images that equal their masks, each with one square of 16 pixels a side."""
    rng = np.random.default_rng(0)
    for index in range(20):
        mask, (top, left) = np.zeros((96, 96), np.uint8), place(rng)
        mask[top : top + 16, left : left + 16] = 1
        save(root / f"images/{index}.png", mask * 200)
        save(root / f"masks/{index}.png", mask)
    return DomainDataModule(LABELS, [ImageSet(images=root / "images", masks=root / "masks")], **options)


@pytest.mark.parametrize(
    ("lowest", "rightmost", "allowed"),
    [
        (80, 80, ["HorizontalFlip", "RandomRotate90"]),
        (20, 80, ["HorizontalFlip"]),
        (80, 20, ["VerticalFlip"]),
        (20, 20, []),
    ],
)
def test_no_flip_moves_a_class_from_the_side_where_it_keeps(tmp_path, lowest, rightmost, allowed):
    assert squares(tmp_path, lambda rng: rng.integers([lowest, rightmost]), symmetries=True).symmetries == allowed


def test_zoom_scales_image_and_labels_together_by_up_to_its_octaves(tmp_path):
    source, _ = squares(tmp_path, lambda rng: rng.integers(38, 42, 2), zoom=1, crop=160).streams()
    images, labels, *_ = source.batch(range(60))
    sides = (labels == 1).sum((1, 2)).sqrt()
    assert 7.5 < sides.min() < 10 and 27 < sides.max() < 33
    assert ((images[..., 0] > 100) != (labels == 1)).sum() < 0.06 * (labels == 1).sum()
