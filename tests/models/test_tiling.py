import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from daformer_pl.core.tensors import resize, to_unit_range
from daformer_pl.models import tiling

sides = st.integers(32, 90)


def random_images(height, width):
    return torch.randint(256, (2, height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@given(sides, sides, st.integers(1, 200), st.integers(1, 200))
def test_strips_equal_resizing_the_whole(height, width, out_height, out_width):
    images, size = random_images(height, width), (out_height, out_width)
    expected = resize(resize(F.avg_pool2d(to_unit_range(images), 4) * 9, (height, width)), size).softmax(1)
    limit, tiling.STRIP_VALUES = tiling.STRIP_VALUES, 4000
    classes, confidence = tiling.segment(lambda x: F.avg_pool2d(x, 4) * 9, images, size, None, 0, confidence=True)
    tiling.STRIP_VALUES = limit
    torch.testing.assert_close(confidence, expected.amax(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(confidence, expected.gather(1, classes[:, None].long())[:, 0], atol=1e-4, rtol=0)


@given(sides, sides, st.integers(32, 50), st.integers(0, 28), st.integers(1, 4))
def test_tiles_cover_every_pixel_with_the_mean_of_their_logits(height, width, tile, overlap, grid):
    images = random_images(height, width)
    result = tiling.segment(lambda x: x, images, (height, width), tile, overlap, confidence=True, grid=grid)
    torch.testing.assert_close(result.confidence, to_unit_range(images).softmax(1).amax(1))


def test_only_windows_that_overlap_for_their_seams_are_trimmed():
    def windows(*arguments):
        return [(each.start, each.stop) for each, _ in tiling.Windows(*arguments).spans(1)]

    assert windows(512, 396, 49, 11) == [(0, 352), (160, 512)]
    assert windows(1000, 396, 49, 11) == [(0, 396), (347, 699), (648, 1000)]
    assert windows(1920, 1024, 512, 64) == [(0, 1024), (512, 1536), (896, 1920)]  # HRDA's


def test_averaging_over_a_flip_makes_a_network_symmetric():
    network, images = tiling.averaged(torch.nn.Conv2d(3, 4, 3, 2), flip=True, scales=(1, 1.5)), torch.rand(1, 3, 40, 50)
    torch.testing.assert_close(network(images.flip(-1)).flip(-1), network(images))
    torch.testing.assert_close(network(images).exp().sum(1).mean(), torch.tensor(1.0))


def test_a_6000_pixel_tile_never_exists_as_full_size_logits(monkeypatch):
    strip, largest = tiling._strip, [0]

    def watched(bands, *arguments):
        logits = strip(bands, *arguments)
        largest[0] = max(largest[0], logits.numel() + sum(each.numel() for _, row in bands for each in row))
        return logits

    monkeypatch.setattr(tiling, "_strip", watched)
    image = torch.tensor([0, 9], dtype=torch.uint8).expand(1, 6000, 6000, 2)
    assert tiling.segment(lambda x: x[..., ::4, ::4], image, (6000, 6000), 1024, 128).classes.all()
    assert largest[0] < 0.1 * image.numel()
