import numpy as np
import pytest
from helpers import LABELS, load, save

from daformer_pl import DomainDataModule, ImageSet, UserError
from daformer_pl.core.batch import PADDING, Needs


def crops(folders, change=lambda red: red.astype(np.uint16) * 100, **options):
    for image in (folders / "source/images").iterdir():
        save(folders / "depth" / image.name, change(load(image)[..., 0]))
    source = ImageSet(
        images=folders / "source/images", masks=folders / "source/masks", maps={"depth": folders / "depth"}
    )
    return DomainDataModule(LABELS, [source], **options).streams(Needs(maps=("depth",)))[0].batch(range(8))


def test_a_map_keeps_its_values_and_follows_the_crop_through_padding_and_transforms(folders):
    images, _, regions, maps, _ = crops(folders, crop=72, augment=["HorizontalFlip", "RandomRotate90"])
    real = regions != PADDING
    assert not real.all() and maps["depth"][~real].isnan().all()
    assert (maps["depth"][real] == images[..., 0][real].float() * 100).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda red: red.T.copy(), "not the shape"), (lambda red: np.dstack([red, ~red, red]), "bands")],
)
def test_a_map_that_does_not_fit_is_named(folders, change, message):
    with pytest.raises(UserError, match=message):
        crops(folders, change)
