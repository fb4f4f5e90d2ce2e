"""Files of released formats must open in every later release. Never regenerate one of these archives."""

import zipfile
from pathlib import Path

import torch
from helpers import load_json, make_folders, quiet_trainer, tiny_data, tiny_module

from daformer_pl import DAFormerModule, Method
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.inference.checkpoint import load_model


def test_format_1(run):
    """A run stopped at step 2 of 4, and its slim export. The weights are one constant, so that they pack small."""
    zipfile.ZipFile(Path(__file__).with_name("format_1.zip")).extractall()
    make_folders(Path("data"))
    for path in ("run", "slim.safetensors"):
        network, card, _ = load_model(path)
        assert (card.labels.names, card.step) == (("ground", "box", "bar"), 2)
        assert (network.decoder.classifier.weight == 2**-7).all()
        assert (DAFormerModule.load_from_checkpoint(path).network.decoder.classifier.weight == 2**-7).all()
    assert "its log reaches step 2" in run("report", "run")
    overrides = load_json("run/run.json")["starts"][0]["overrides"]
    assert "seed: 0 → 1" in run("train", *overrides, "seed=1", fails=True)
    text = run("train", *overrides, "checkpoint.every=7")
    assert "from step 2" in text and "keeps the settings of release 0.1.0" in text
    config = RunFolder(Path("run")).config()
    assert (config["loss"]["self_training"]["policy"], config["checkpoint"]["every"]) == ("paper", 7)
    assert load_json("run/metrics.json")["step"] == 4


def test_a_released_run_tells_its_files_settings_from_the_presets(run):
    zipfile.ZipFile(Path(__file__).with_name("format_1.zip")).extractall()
    make_folders(Path("data"))
    config = RunFolder(Path("run")).config_file
    config.write_text(config.read_text().replace("file: null", "file: my.yaml"))
    command = ["train", "file=my.yaml", *load_json("run/run.json")["starts"][0]["overrides"]]
    Path("my.yaml").write_text("seed: 1")
    assert "seed: 0 → 1" in run(*command, fails=True)
    Path("my.yaml").write_text("seed: 0\ndata: {workers: 0}")
    assert "from step 2" in run(*command)


def test_an_aligned_run_of_release_0_2_resumes_without_the_later_statistics(folders):
    def fit(checkpoint=None, **options):
        data, trainer = tiny_data(folders), quiet_trainer(**options)
        trainer.fit(tiny_module(data, Method(self_training={"policy": "aligned"})), data, ckpt_path=checkpoint)
        return trainer

    fit(max_steps=2).save_checkpoint("old.ckpt")
    checkpoint = torch.load("old.ckpt")
    del checkpoint["state_dict"]["method.labeller.policy.certain"], checkpoint["pseudo_label_health"]["began_trained"]
    torch.save(checkpoint, "old.ckpt")
    resumed, whole = (trainer.lightning_module.method.labeller.policy for trainer in (fit("old.ckpt"), fit()))
    assert torch.equal(resumed.expected, whole.expected)


def test_format_2(run):
    """A run stopped in the second of its stages, at step 4 of 6, with its data and its slim export."""
    zipfile.ZipFile(Path(__file__).with_name("format_2.zip")).extractall()
    assert load_model("slim.safetensors").card.step == 4
    assert (
        DAFormerModule.load_from_checkpoint("run").method.labeller.teacher.network.decoder.classifier.weight == 2**-7
    ).all()
    assert "its log reaches step 4" in run("report", "run")
    text = run("train", *load_json("run/run.json")["starts"][0]["overrides"])
    assert "from step 4" in text and "Stage source" not in text
    assert load_json("run/metrics.json")["step"] == 6
