"""A run knows its data by content, `evaluate` repeats its score, and damaged files are named."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_bits, load, load_json, make_folders, save, scene, tiny_overrides, training_state

from daformer_pl.lightning.callbacks.checkpointing import Checkpointing


@pytest.fixture
def stopped(run, folders, monkeypatch):
    """The command of a run that was stopped after the first of its two steps."""
    command, save_or_stop = ["train", *tiny_overrides(folders)], Checkpointing.on_train_batch_end

    def stop(self, *arguments):
        self.received = signal.SIGTERM
        save_or_stop(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpointing, "on_train_batch_end", stop)
        assert "Saved step 1" in run(*command, fails=True)
    return command


def test_a_run_continues_on_moved_and_zipped_files(run, folders, stopped):
    run(*stopped, "run_dir=straight")
    moved = Path(shutil.make_archive("moved", "zip", folders))
    shutil.rmtree(folders)
    assert "from step 1" in run("train", *tiny_overrides(moved))
    assert_same_bits(training_state("run"), training_state("straight"))
    assert "finished already" in run(*stopped, "run_dir=straight")  # which needs its files no more
    assert "finished already" in run("train", *tiny_overrides(moved), "run_dir=straight")
    assert "began on other files" in run("train", *tiny_overrides(make_folders(Path("other"), count=7)), fails=True)


def test_a_run_refuses_changed_files_by_name(run, folders, stopped):
    record = load_json("run/data.json")
    held, trained = record["validation"][0][0][0], record["source"][0][0][0]
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    save(folders / "target/images/new.png", scene(50)[0])
    save(folders / "source/masks" / trained, np.flipud(load(folders / "source/masks" / trained)))
    text = run(*stopped, fails=True)
    assert "target: new.png is new" in text and f"source: {trained} has another mask" in text and "data.json" in text
    for kind in ("images", "masks"):
        (folders / "source" / kind / held).unlink()
    text = run(*stopped, fails=True)
    assert f"validation: {held} is gone" in text and "data.json" not in text
    assert "held-out part is not known" in run("evaluate", "checkpoint=run", "output=scored", fails=True)
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before


def named(folder):
    return [f"data.val.{kind}={folder}/{kind}" for kind in ("images", "masks")]


def test_a_named_folder_is_read_as_training_would_read_it(run, folders):
    for path in (folders / "source/masks").iterdir():
        save(path, 2 - load(path))
    run(
        "train", *tiny_overrides(folders, val=True), "data.source.values={0:bar,1:box,2:ground}", "trainer.precision=32"
    )
    run("export", "checkpoint=run", "output=slim.safetensors")
    for checkpoint, folder in (
        ("run", folders / "val"),
        ("slim.safetensors", shutil.copytree(folders / "val", "copy")),
    ):
        precision = [] if checkpoint == "run" else ["trainer.precision=32"]
        run(
            "evaluate",
            f"checkpoint={checkpoint}",
            "output=scored",
            "trainer.accelerator=cpu",
            *named(folder),
            *precision,
        )
        assert load_json("scored/metrics.json")["iou"] == load_json("run/metrics.json")["iou"]


def test_an_oracle_is_scored_on_its_own_holdout(run, folders):
    shutil.copytree(folders / "source", "target")
    make_folders(folders, count=20, size=(32, 48))
    run(
        "train",
        *tiny_overrides(folders),
        "regime=oracle",
        "data.target.images=target/images",
        "data.target.masks=target/masks",
    )
    shutil.copy("run/checkpoints/last.ckpt", "alone.ckpt")
    run("evaluate", "checkpoint=alone.ckpt", "output=scored", "trainer.accelerator=cpu")
    assert load_json("scored/metrics.json") == load_json("run/metrics.json")


def test_the_held_out_slices_of_a_stack_are_scored_again(run, folders):
    images, masks = map(np.stack, zip(*map(scene, range(10)), strict=True))
    save("stack/images/a.tif", images, photometric="rgb")
    save("stack/masks/a.tif", masks, photometric="minisblack")
    run("train", *tiny_overrides(folders), "data.source.images=stack/images", "data.source.masks=stack/masks")
    run("evaluate", "checkpoint=run", "output=scored", "trainer.accelerator=cpu")
    assert load_json("scored/metrics.json") == load_json("run/metrics.json")
    assert load_json("run/metrics.json")["images"] == 1


def test_training_images_are_scored_only_as_such(run, trained):
    command = ["evaluate", f"checkpoint={trained}", "output=scored"]
    command += named(shutil.copytree(trained.parent / "data/source", "copy"))
    assert "was trained on 6 of the images" in run(*command, fails=True)
    run(*command, "data.val.split=train")
    assert load_json("scored/metrics.json")["split"] == "train"


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "metrics.json"])
def test_a_damaged_file_of_a_run_is_named(run, trained, name):
    path = Path(shutil.copytree(trained, "run"), name)
    whole = path.read_bytes()
    for content in (b"", whole[:60], bytes(99), b"{}", b"[1]", b"null", b"\xff\xfe\xfa", b"[" * 5000):
        path.write_bytes(content)
        assert f"{name} is empty or damaged" in run("report", "run", fails=True)
    assert f"{name} is empty or damaged" in run(
        "train", *load_json(trained / "run.json")["starts"][0]["overrides"], "run_dir=run", fails=True
    )


@pytest.mark.parametrize(
    "content",
    [
        "x: " + "[" * 40 + "]" * 40,
        "x: " + "{a: " * 900 + "}" * 900,
        "x: &x [*x]",
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 30}]\n" for n in range(8)),
    ],
    ids=["deep", "deeper than Python's stack", "endless", "aliases"],
)
def test_settings_that_are_nested_too_deeply(run, content):
    Path("my.yaml").write_text(content)
    assert "my.yaml is nested too deeply" in run("check", "file=my.yaml", fails=True)


def test_an_override_that_is_nested_too_deeply(run):
    assert "data.classes is nested too deeply" in run("check", "data.classes=" + "[" * 400 + "]" * 400, fails=True)
