import numpy as np
import pytest
import scipy.io
from helpers import LABELS, save

from daformer_pl import DomainDataModule, ImageSet, UserError
from daformer_pl.core.batch import INVERSE_DEPTH, Needs

METRES = np.linspace(2, 38, 64 * 80, dtype=np.float32).reshape(64, 80).round(2)
METRES[0, :2] = 0, 700
WRITERS = {
    "npy": lambda path, metres: np.save(path, metres[..., None]),
    "mat": lambda path, metres: scipy.io.savemat(path, {"any_name": metres.astype(float), "focal": 2.0}),
    "tif": save,
    "png": lambda path, metres: save(path, (metres * 100).round().clip(0, 65535).astype(np.uint16)),
}


def write(folders, suffix, metres=METRES):
    (folders / "depth").mkdir(exist_ok=True)
    for index in range(6):
        WRITERS[suffix](folders / f"depth/{index}_depth.{suffix}", metres)


def inverse_depth(folders, **fields):
    source = ImageSet(
        images=folders / "source/images", masks=folders / "source/masks", depth=folders / "depth", **fields
    )
    stream, _ = DomainDataModule(LABELS, [source], crop=80).streams(Needs(maps=(INVERSE_DEPTH,)))
    return stream.sample(0)[3][:64]


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_and_unit_gives_the_authors_inverse_depth(folders, suffix):
    write(folders, suffix)
    expected = np.where((METRES > 0) & (METRES < 655), 655.36 / (METRES + 0.01), np.nan)
    np.testing.assert_allclose(inverse_depth(folders, depth_unit=0.01 if suffix == "png" else 1), expected, rtol=1e-5)
    np.testing.assert_allclose(inverse_depth(folders)[1:], expected[1:], rtol=1e-2)  # the median is 20 metres


def test_disparity(folders):
    write(folders, "tif")
    expected = np.where(METRES > 0, METRES / 256 + 1, np.nan)
    np.testing.assert_allclose(inverse_depth(folders, depth_kind="disparity", depth_unit=1 / 256), expected)
    assert np.nanmedian(inverse_depth(folders, depth_kind="disparity")) == pytest.approx(655.35 / 20, rel=0.01)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "one file of the same name"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "cannot be read"),
        (lambda path: np.save(path, METRES.T), "not the shape"),
        (lambda path: np.save(path, np.ones((64, 80, 3))), "height × width"),
        (lambda path: np.save(path, np.array([{}])), "cannot be read"),
    ],
)
def test_any_bad_file_is_named_before_training(folders, spoil, message):
    write(folders, "npy")
    inverse_depth(folders)
    spoil(folders / "depth/4_depth.npy")
    with pytest.raises(UserError, match=message) as raised:
        inverse_depth(folders)
    assert "/4" in str(raised.value)


def test_depth_that_holds_nothing_or_is_in_another_unit_is_refused(folders):
    write(folders, "png")
    with pytest.raises(UserError, match="depth_unit"):
        inverse_depth(folders, depth_unit=1)
    write(folders, "png", 0 * METRES)
    with pytest.raises(UserError, match="no value above 0"):
        inverse_depth(folders)
