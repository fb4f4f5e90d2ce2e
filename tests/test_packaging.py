import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, finish, load_json, make_folders, start, tiny_overrides

from daformer_pl import Predictor
from daformer_pl.app.cli import quoted
from daformer_pl.reporting.runs import find_runs


def test_the_readme_example_trains_without_hydra():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(example.splitlines()) < 25
    make_folders(Path())
    shortened = example.replace("steps=1000", "steps=3").replace("(architecture)", "(architecture, weights=None)")
    finish(start("-c", "import sys; sys.modules['hydra'] = None\n" + shortened))
    assert Predictor.load("model.ckpt")("target/images/0.png").shape == (64, 80)


@pytest.mark.parametrize(
    "source", [pytest.param("wheel", marks=pytest.mark.ci), pytest.param("git", marks=pytest.mark.slow)]
)
def test_installed_outside_the_checkout_it_runs_the_demo_and_a_plugin(source, tmp_path):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
        )
        (package,) = tmp_path.glob("*.whl")
    finish(start("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target=site", package))
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in finish(start("-c", "import daformer_pl; print(daformer_pl.__file__)", env=installed))
    finish(start("-m", "daformer_pl.train", "experiment=demo", "schedule.steps=2", "run_dir=run", env=installed))
    finish(start("-m", "daformer_pl.report", "run", env=installed))
    assert load_json("run/metrics.json")["step"] == 2
    shutil.rmtree("run")

    plugin = Path(shutil.copy(ROOT / "examples/plugin.py", "mine.py"))
    assert len(plugin.read_text().splitlines()) < 60
    parts = ["plugins=[mine.py]", "method=entropy", "decoder.name=tiny", "trainer.devices=2", "loss.entropy_weight=0,1"]
    finish(start("-m", "daformer_pl.train", "-m", *tiny_overrides(make_folders(Path("data"))), *parts, env=installed))
    runs = find_runs([Path("run")])
    assert [each.curve("loss/entropy")[2] > 0 for each in runs] == [False, True]
    predict = f"checkpoint={quoted(runs[1].folder.path)}", "input=data/target/images", "output=out", parts[0]
    finish(start("-m", "daformer_pl.predict", *predict, env=installed))
    assert len(list(Path("out/masks").glob("*.png"))) == 3
