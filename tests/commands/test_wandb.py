import json
import signal
from pathlib import Path

import pytest
from helpers import finish, load_json, start, tiny_overrides
from wandb.proto.wandb_internal_pb2 import Record

from daformer_pl.core.run_folder import RunFolder
from daformer_pl.lightning.callbacks.checkpointing import Checkpointing
from daformer_pl.runs.workspace import build_workspace


def records(path):
    """A .wandb file is a LevelDB log: 32 KB blocks of records or their fragments, each with a 7-byte header."""
    content, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (left := -position % 32768) and left < 7:
            position += left
        length, kind = int.from_bytes(content[position + 4 : position + 6], "little"), content[position + 6]
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def test_an_offline_run_holds_each_classs_iou_at_the_right_steps_across_a_resume(run, folders, monkeypatch):
    command = ["train", *tiny_overrides(folders, val=True), "logger=wandb", "logger.offline=true", "group=my-sweep"]
    command += ["schedule.steps=5", "trainer.validate_every=2", "trainer.log_every=1"]
    with monkeypatch.context() as patch:
        patch.setattr(
            Checkpointing,
            "on_train_batch_start",
            lambda self, trainer, *_: trainer.global_step == 2 and self._note(signal.SIGTERM, None),
        )
        run(*command, fails=True)
    run(*command)

    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert [file.stem for file in files] == [f"run-{load_json('run/run.json')['id']}"] * 2
    everything = [record for file in files for record in records(file)]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in each.history.item}
        for each in everything
    ]

    def curve(key):
        return {row["trainer/global_step"]: row[key] for row in rows if key in row}

    for name in ("ground", "box", "bar"):
        local = {row["step"]: row[f"val/iou/{name}"] for row in RunFolder(Path("run")).history() if "val/miou" in row}
        assert list(local) == [2, 4, 5] and curve(f"val/iou/{name}") == pytest.approx(local)
    for key in ("val/iou_table", "val/confusion_table", "val/examples"):
        assert list(curve(key)) == [2, 4, 5]
    for key in ("loss/source", "loss/mixed", "train/q", "train/rate", "train/crops_per_second"):
        assert list(curve(key)) == [1, 2, 3, 4, 5]
    assert list(Path("run/wandb").rglob("*.mask.png"))
    started = next(each.run for each in everything if each.HasField("run"))
    config = {item.key: json.loads(item.value_json) for item in started.config.update}
    assert (started.run_group, config["lambda_fd"], config["rcs_temperature"]) == ("my-sweep", 0.005, 0.1)


def test_a_missing_login_is_reported_before_training(folders, tmp_path, monkeypatch):
    for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_SERVICE"):
        monkeypatch.delenv(name, raising=False)
    nobody = {"HOME": str(tmp_path), "NETRC": str(tmp_path / "netrc"), "WANDB_BASE_URL": "http://127.0.0.1:9"}
    process = start("-m", "daformer_pl.train", *tiny_overrides(folders), "logger=wandb", env=nobody, stdin=-3)
    assert "Run `wandb login`" in finish(process, 1)
    assert not Path("run").exists()


def test_without_wandb_nothing_connects(folders):
    watch = """import runpy, sys
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("CONNECTS")
        sys.exit(3)
sys.addaudithook(refuse)
runpy.run_module("daformer_pl.train", run_name="__main__")"""
    assert "CONNECTS" not in finish(start("-c", watch, *tiny_overrides(folders), "data.augment=[HorizontalFlip]"))
    assert not Path("run/wandb").exists()


def test_the_dashboard_has_a_panel_for_every_class_on_logged_keys(trained):
    sections = {
        section.name: section.panels for section in build_workspace("team", "project", ["ground", "box"]).sections
    }
    assert [panel.title for panel in sections["IoU per class"]] == ["ground", "box"]
    wanted = {key for panels in sections.values() for panel in panels for key in getattr(panel, "y", [])}
    assert wanted - {key for row in RunFolder(trained).history() for key in row} <= {"pseudo_confidence/box"}
