from dataclasses import replace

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
    store, images, target.scale = LabelStore(folders / "stage"), data.target_images(Needs()), scale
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


def in_pieces(folders, monkeypatch, sets, pixels, needs=None, **options):
    """The images and the stream, whose labels are the pixels themselves."""
    monkeypatch.setattr(target_images, "ALWAYS_AFFORDABLE", pixels)
    monkeypatch.setattr(target_images, "PIECE_SIDE", 100)
    for name, images in sets.items():
        for number, image in enumerate(images):
            save(folders / f"{name}/{number}.png", image.astype(np.uint8))
    source = ImageSet(images=folders / "source/images", masks=folders / "source/masks")
    targets = [ImageSet(images=folders / name, weight=1) for name in sets]
    data = DomainDataModule(LABELS, [source], targets, crop=48, **options)
    needs = replace(needs or Needs(), target=True, stored=Stored((1, 1), most_batches=0.001))
    store, images = LabelStore(folders / "stage"), data.target_images(needs)
    assert images.identity == data.target_images(needs).identity
    for number in range(len(images)):
        store.write(number, images(number).pixels.numpy().astype(np.float16))
    store.finish(images, {number: [] for number in range(len(images))})
    return images, LabelledStream(data.streams(needs)[1], images, needs.stored, store, 0)


def ramps(count, height, width):
    return [np.dstack([*np.meshgrid(range(width), range(height)), np.full((height, width), n)]) for n in range(count)]


@pytest.mark.parametrize(("pixels", "scales"), [(200_000, (1, 1)), (200_000, (0.5, 0.5)), (1, (1, 1))])
def test_of_a_large_target_pieces_are_labelled_and_followed(folders, monkeypatch, pixels, scales):
    sets = {"many": ramps(30, 250, 240), "few": ramps(1, 40, 220)}
    needs = Needs(cropping=Cropping(target_scales=scales))
    images, labelled = in_pieces(folders, monkeypatch, sets, pixels, needs, zoom=0.25)
    assert {piece.which for piece in images.pieces} == {0, 1} and images.share < 0.15
    crops = labelled.batch(range(64))
    errors = (crops.maps[PROBABILITIES].movedim(1, 3) - crops.images)[crops.regions != PADDING]
    assert errors.abs().max() < 1.5


def test_pieces_follow_the_sets_weights_and_reach_the_borders(folders, monkeypatch):
    sets = {"large": ramps(5, 250, 250), "small": ramps(100, 60, 60), "tiny": ramps(1, 50, 50)}
    images, _ = in_pieces(folders, monkeypatch, sets, 402_500)
    areas = np.bincount([piece.which for piece in images.pieces], list(map(np.prod, images.sizes)))
    assert areas == pytest.approx([200_000, 200_000, 2500], rel=0.05)
    covered = np.zeros((5, 250, 250))
    for piece in (piece for piece in images.pieces if piece.which == 0):
        covered[piece.number][piece.box] += 1
    assert covered.max() == 1 and covered[:, [0, -1]].mean() > 0.7 * covered.mean()


def test_crops_of_pieces_have_data(folders, monkeypatch):
    is_real = abs(np.subtract(*np.indices((250, 250)))) < 12
    strips = [np.dstack([image, 255 * is_real]) for image in ramps(6, 250, 250)]
    images, labelled = in_pieces(folders, monkeypatch, {"strips": strips}, 100_000)
    regions = labelled.batch(range(64)).regions
    assert images.share < 0.5 and (regions == PADDING).any() and (regions != PADDING).flatten(1).any(1).all()
