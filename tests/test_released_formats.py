"""Files of released formats must open in every later release. Never regenerate one of these archives."""

import zipfile
from pathlib import Path

from helpers import load_json, make_folders

from daformer_pl.inference.checkpoint import load_model


def test_format_1(run):
    """A run stopped at step 2 of 4, and its slim export. The weights are one constant, so that they pack small."""
    zipfile.ZipFile(Path(__file__).with_name("format_1.zip")).extractall()
    make_folders(Path("data"))
    for path in ("run", "slim.safetensors"):
        network, card, _ = load_model(path)
        assert (card.labels.names, card.step) == (("ground", "box", "bar"), 2)
        assert (network.decoder.classifier.weight == 2**-7).all()
    assert "its log reaches step 2" in run("report", "run")
    assert "from step 2" in run("train", *load_json("run/run.json")["starts"][0]["overrides"])
    assert load_json("run/metrics.json")["step"] == 4
