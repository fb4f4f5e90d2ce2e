import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import LABELS, save

from daformer_pl import DomainDataModule, ImageSet, UserError
from daformer_pl.core.batch import PADDING, PROBABILITIES, Cropping, Needs, Stored
from daformer_pl.data import target_images
from daformer_pl.data.stored import LabelledStream, LabelStore

WARPING = ["HorizontalFlip", "RandomRotate90", {"Rotate": {"limit": (20, 40), "p": 0.5}}]
SIZES = (96, 120), (140, 100), (40, 50)


def stream(folders, stored, label, scale=1, rare=(), shape=(1, 1), **options):
    """Its images' red and green are x and y."""
    for number, (height, width) in enumerate(SIZES):
        save(
            folders / f"ramps/{number}.png",
            np.dstack([*np.meshgrid(range(width), range(height)), np.full((height, width), number)]).astype(np.uint8),
        )
    source = ImageSet(images=folders / "source/images", masks=folders / "source/masks")
    data = DomainDataModule(LABELS, [source], [ImageSet(images=folders / "ramps")], crop=48, **options)
    _, target = data.streams(Needs(target=True, cropping=Cropping(shape=shape, target_scales=(0.7, 1.5))))
    store, images, target.scale = LabelStore(folders / "stage"), data.target_images(stored), scale
    for number in range(len(images))[: stored.most_images]:
        store.write(number, label(images(number).pixels.numpy()))
    store.finish(images, {number: list(rare) for number in range(len(images))[: stored.most_images]})
    return LabelledStream(target, images, stored, store, 72)


@pytest.mark.parametrize(("shape", "augment"), [((1, 1), WARPING), ((1, 1.5), ["HorizontalFlip"])])
def test_hard_labels_follow_zooms_flips_and_warps(folders, shape, augment):
    crops = stream(folders, Stored(), lambda image: image[..., 0], shape=shape, augment=augment).batch(range(24))
    real = crops.regions != PADDING
    assert crops.images.shape[1:3] == (48, 48 * shape[1]) and not real.all() and (crops.labels[~real] == 255).all()
    errors = (crops.labels.int() - crops.images[..., 0].int()).abs()[real]
    assert errors.float().mean() < 0.6 and (errors > 2).float().mean() < 0.02  # a rotation blends its edge with black


@pytest.mark.parametrize("scale", [1, 0.75])
def test_soft_labels_and_surroundings_follow_too(folders, scale):
    def soft(image):
        return F.avg_pool2d(torch.tensor(image).movedim(2, 0).float(), 2).movedim(0, 2).half().numpy()

    stored = Stored(soft_strides=(2, 4), surroundings=True)
    crops = stream(folders, stored, soft, scale, augment=WARPING[:2]).batch(range(24))
    expected, followed = F.avg_pool2d(crops.images.movedim(3, 1).float(), 4), crops.maps[PROBABILITIES]
    real = F.avg_pool2d((crops.regions != PADDING)[:, None].float(), 4).expand_as(followed)
    counted = real == 1
    assert not followed[real == 0].any()
    images, _, places = crops.surroundings
    seen = F.grid_sample(images.movedim(3, 1).float(), places, align_corners=False)
    assert 0.5 < counted.float().mean() < 1 and images.shape[1:3] == (72, 72)
    assert (followed - expected)[counted].abs().max() < 1 and (seen - expected)[counted].abs().max() < 1


def test_crops_are_of_labelled_images_and_centred_on_a_rare_class(folders):
    def one_pixel(image):
        return ((image[..., 0] == 60) & (image[..., 1] == 50)).astype(np.uint8)

    crops = stream(folders, Stored(most_images=2, rare_chance=1), one_pixel, rare=[1]).batch(range(16))
    assert set(crops.images[:, 24, 24, 2].tolist()) == {0, 1}
    assert (crops.images[:, 24, 24, :2].int() - torch.tensor([60, 50])).abs().max() <= 2


def test_labels_of_another_maker_are_dropped_and_damaged_ones_named(tmp_path):
    store = LabelStore(tmp_path)
    store.begin("a")
    store.write(0, np.zeros((9, 9), np.uint8))
    store.begin("a")
    store.path(0).write_bytes(store.path(0).read_bytes()[:-5])
    with pytest.raises(UserError, match="Delete"):
        store.read(0)
    store.begin("b")
    assert not store.path(0).exists()


@pytest.mark.parametrize(("limit", "value"), [("ALWAYS_AFFORDABLE", 200_000), ("LARGEST_WHOLE", 50_000)])
def test_of_a_large_target_pieces_are_labelled_and_followed(folders, monkeypatch, limit, value):
    monkeypatch.setattr(target_images, limit, value)
    monkeypatch.setattr(target_images, "PIECE_SIDE", 100)
    for name, count, (height, width) in ("many", 30, (250, 240)), ("few", 1, (40, 220)):
        for number in range(count):
            ramps = np.dstack([*np.meshgrid(range(width), range(height)), np.full((height, width), number)])
            save(folders / f"{name}/{number}.png", ramps.astype(np.uint8))
    source = ImageSet(images=folders / "source/images", masks=folders / "source/masks")
    targets = [ImageSet(images=folders / name, weight=1) for name in ("many", "few")]
    data, stored = DomainDataModule(LABELS, [source], targets, crop=48, zoom=0.25), Stored((1, 1), most_batches=1)
    store, images = LabelStore(folders / "stage"), data.target_images(stored)
    for number in range(len(images)):
        store.write(number, images(number).pixels.numpy().astype(np.float16))
    store.finish(images, {number: [] for number in range(len(images))})
    assert max(map(max, images.sizes)) < 120 and {piece.which for piece in images.pieces} == {0, 1}
    if limit == "ALWAYS_AFFORDABLE":
        assert 0.9 * value < sum(map(np.prod, images.sizes)) < 1.1 * value
        assert len({piece[:2] for piece in images.pieces}) == len(images)
    assert images.identity == data.target_images(stored).identity
    crops = LabelledStream(data.streams()[1], images, stored, store, 0).batch(range(64))
    errors = (crops.maps[PROBABILITIES].movedim(1, 3) - crops.images)[crops.regions != PADDING]
    assert errors.abs().max() < 1.5
