"""The cache is never stale and never fatal."""

import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import save, scene, tiny_data

from daformer_pl import UserError
from daformer_pl.data.demo import demo_folder


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DAFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("daformer_pl.data.cache.KEEP_FREE", 0)
    return tmp_path / "cache"


def first_mask(folders):
    data = tiny_data(folders)
    data.prepare_data()
    mask = np.array(data.streams()[0].readers[0].mask(0))
    assert data.survey.source[0].class_pixels[0].tolist() == np.bincount(mask.ravel(), minlength=3).tolist()
    return mask


@pytest.mark.parametrize("replace", [os.replace, shutil.copy2])
def test_other_content_of_the_same_name_size_and_time_is_noticed(folders, replace):
    (folders / "source/masks/0.png").unlink()
    old, new = save(folders / "source/masks/0.bmp", scene(0)[1]), save("new.bmp", 2 - scene(0)[1])
    for path in (old, new):
        os.utime(path, (1.7e9, 1.7e9))
    assert np.array_equal(first_mask(folders), scene(0)[1])
    replace(new, old)
    assert np.array_equal(first_mask(folders), 2 - scene(0)[1])


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda old: old[: len(old) // 2], lambda old: old[:20] + b"(" * 9 + old[29:]]
)
def test_damaged_cache_files_are_made_anew(folders, cache, damage):
    first_mask(folders)
    assert list(cache.glob("images/*.npy")) and list(cache.glob("statistics/*"))
    for path in cache.glob("*/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(first_mask(folders), scene(0)[1])


def test_a_cache_that_cannot_be_made(folders, cache, caplog):
    cache.write_text("a file is in the way")
    assert np.array_equal(first_mask(folders), scene(0)[1])
    assert caplog.text.count("Set DAFORMER_CACHE") == 1
    with pytest.raises(UserError, match="Set DAFORMER_CACHE"):
        demo_folder()


def test_a_full_cache(folders, cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        mask = first_mask(folders)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert np.array_equal(mask, scene(0)[1]) and not list(Path(cache).rglob("*.partial"))
