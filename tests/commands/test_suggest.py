"""`suggest`: its choice, and its drafts."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import rasterio.features
from helpers import load, load_json, save, scene, tiny_overrides
from PIL import Image

from daformer_pl import ImageSet, LabelSet, Predictor
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.inventory import take_inventory
from daformer_pl.data.reading import Reader
from daformer_pl.inference.checkpoint import load_model, save_slim
from daformer_pl.inference.drafts import polygons
from daformer_pl.inference.selection import Candidate, choose, shortlist


def candidates(*groups):
    """Each group is a name, a number of images that look nearly alike, and their doubt."""
    rng = np.random.default_rng(0)
    for axis, (name, count, doubt) in enumerate(groups):
        for _ in range(count):
            yield Candidate(name, None, doubt, np.eye(64)[axis] + rng.normal(0, 0.002, 64))


def test_the_choice_is_doubtful_and_varied():
    found = list(candidates(("easy", 30, 0.001), ("common", 50, 0.3), ("rare", 3, 0.25), ("other", 5, 0.2)))
    assert sorted(each.name for each in choose(found, 3)) == ["common", "other", "rare"]
    assert len({id(each) for each in choose(found, 999)}) == len(found)


def test_the_shortlist_does_not_grow_and_keeps_the_variety():
    tracemalloc.start()
    kept = shortlist(candidates(("scene", 5000, 0.3), ("usual", 5000, 0.1), ("odd", 1, 0.5)), size=50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(kept) <= 100 and peak < 1e6 and {each.name for each in kept} == {"scene", "usual", "odd"}


def test_polygons_keep_holes_and_the_islands_in_them():
    mask = np.zeros((40, 60), bool)
    mask[2:38, 0:55] = True
    mask[6:30, 5:25] = mask[10:20, 35:45] = mask[25:33, 30:50] = False
    mask[12:20, 10:18] = True
    shapes = [{"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()]]} for ring in polygons(mask)]
    assert len(shapes) == 2 and np.array_equal(rasterio.features.rasterize(shapes, mask.shape), mask)


@pytest.fixture
def pool():
    for index, name in enumerate(["a.png", "é b/a.png", "é b/c.jpg"]):
        save(f"pool/{name}", scene(700 + index)[0])
    save("pool/stack.tif", np.stack([scene(710 + page)[0] for page in range(2)]), photometric="rgb")
    return "input=pool", "output=out", "precision=32"


def test_what_is_written(run, trained, pool):
    Path("pool/known.png").write_bytes((trained.parent / "data/source/images/0.png").read_bytes())
    Path("pool/broken.png").write_text("no image")
    text = run("suggest", f"checkpoint={trained}", *pool, fails=True)
    assert "broken.png" in text and "Left out 1" in text and "Suggested 5" in text
    lines = Path("out/suggested.txt").read_text().splitlines()
    listed = {Path(line).relative_to(Path("pool").absolute()).as_posix() for line in lines}
    assert listed == {"a.png", "é b/a.png", "é b/c.jpg", "stack.tif/000000", "stack.tif/000001"}
    for path in Path("out/labelme").rglob("*.json"):
        draft = load_json(path)
        assert draft["flags"] == {"model-labelled": True} and (path.parent / draft["imagePath"]).is_file()
        assert bool(draft["imageData"]) == ("stack" in str(path))
    assert "model-labelled" in load_json("out/coco.json")["info"]["description"] and load("out/suggested.jpg").size
    assert "may have been corrected" in run("suggest", f"checkpoint={trained}", *pool, fails=True)
    assert "outside" in run("suggest", f"checkpoint={trained}", "input=pool", "output=pool/out", fails=True)


@pytest.mark.parametrize("first", ["background", "ground"])
def test_the_drafts_are_read_back_as_they_were_predicted(run, trained, pool, folders, first):
    model, labels = load_model(trained), LabelSet(names=(first, "box", "bar"))
    save_slim(model._replace(card=model.card.model_copy(update={"labels": labels})), Path("model.safetensors"))
    turned = Image.Exif()
    turned[0x0112] = 6
    save("pool/turned.jpg", scene(720)[0], exif=turned)
    run("suggest", "checkpoint=model.safetensors", *pool)
    predictor = Predictor.load("model.safetensors", precision="32")
    for drafts, least in (("labelme", 0.97), ("coco.json", 0.995)):
        problems = []
        inventory = take_inventory(ImageSet(images="out/images", masks=f"out/{drafts}"), labels, True, problems)
        assert not problems and len(inventory) == 6
        reader = Reader(inventory, labels, predictor.preprocessing, ArrayCache(0))
        for index, pair in enumerate(inventory.pairs):
            assert (reader.native_mask(index) == predictor(str(pair.image))).mean() > least
    second_round = "data.labelled_target.images=out/images", "data.labelled_target.masks=out/labelme"
    run("train", *tiny_overrides(folders), f"data.classes=[{first},box,bar]", *second_round)
    assert len(load_json("run/data.json")["source"][1]) == 6
