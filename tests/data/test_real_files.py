import numpy as np
import pytest
from PIL import Image

from daformer_pl import DomainDataModule, ImageSet, LabelSet
from daformer_pl.core.labels import CITYSCAPES, LABEL_SETS
from daformer_pl.data.inventory import take_inventory
from daformer_pl.data.masks import MaskReader
from daformer_pl.data.public import PUBLIC_SETS
from daformer_pl.data.storage import File


def inventory(root, dataset, split, labelled=True):
    problems, labels = [], LABEL_SETS.get(dataset, CITYSCAPES)
    found = take_inventory(ImageSet(dataset=dataset, split=split, root=root), labels, labelled, problems, thorough=True)
    assert problems == []
    return found


def test_gta(real_data):
    data = DomainDataModule(CITYSCAPES, [ImageSet(dataset="gta", split="train", root=real_data)])
    counts = "65375 628104 550714 0 0 54280 11192 0 347916 7498 171455 69523 243 23958 6931 0 0 313 0"
    assert data.survey.source[0].class_pixels[0].tolist() == [int(count) for count in counts.split()]
    reader = data.streams()[0].readers[0]
    assert (reader.image(0).shape, reader.mask(0).shape) == ((704, 1280, 3), (704, 1280))


@pytest.mark.parametrize(("split", "count"), [("day", 305), ("dusk_train", 62), ("dusk_test", 62)])
def test_camvid(real_data, split, count):
    assert len(inventory(real_data, "camvid", split, labelled=split != "dusk_train")) == count


def test_loveda(real_data):
    raw = np.array(Image.open(real_data / "loveda/Train/Rural/masks_png/0.png"))
    expected = np.bincount(raw.ravel(), minlength=8)[1:]
    assert inventory(real_data, "loveda", "train_rural").class_pixels[0].tolist() == expected.tolist()


def test_nuclei_share_a_folder_and_use_their_own_range(real_data):
    nuclei = ImageSet(images=real_data / "nuclei", masks=real_data / "nuclei", values={0: 0, "other": 1})
    data = DomainDataModule(LabelSet(names=("background", "nucleus")), [nuclei])
    raw = np.array(Image.open(real_data / "nuclei/mask2d.tif"))
    assert data.survey.class_pixels.tolist() == [(raw == 0).sum(), (raw > 0).sum()]
    assert 150 < data.preprocessing.value_range[0][1] <= 235


def test_mask_containers(real_data):
    def values(name, reader):
        return np.unique(reader(File(str(real_data / "masks" / name)))).tolist()

    assert values("synthia_sequence_16bit.png", MaskReader(CITYSCAPES, None, True)) == [0, 1, 2, 3, 5, 6, 7, 8, 9, 12]
    assert values("palette_4bit.png", MaskReader(CITYSCAPES, None)) == [0, 1]
    raw = np.array(Image.open(real_data / "masks/mapillary_v1.2.png"))
    ids = MaskReader(CITYSCAPES, PUBLIC_SETS["mapillary"].values)(File(str(real_data / "masks/mapillary_v1.2.png")))
    assert (ids == 0).any() and np.array_equal(ids == 0, np.isin(raw, (13, 24, 41)))
