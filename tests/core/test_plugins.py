import sys
from pathlib import Path

import pytest
from helpers import ROOT, finish, load_json, start, tiny_overrides

from daformer_pl import Supervised, UserError, register_method
from daformer_pl.core.run_folder import RunFolder

EXAMPLE = ROOT / "examples/plugin.py"


def test_every_kind_of_part_works_in_every_command(run, folders):
    plugins = f"plugins=[{ROOT / 'tests/runs/every_part.py'},{EXAMPLE}]"
    parts = [
        "encoder.name=two_layers",
        "decoder.name=tiny",
        "loss.self_training.policy=distrust",
        "loss.class_mix=false",
    ]
    data = ["data.val.dataset=boxes", f"data.root={folders.parent}", "trainer.log_every=1"]
    for command in ("check", "train"):
        run(command, *tiny_overrides(folders), plugins, *parts, *data)
    assert {row["loss/mixed"] for row in RunFolder(Path("run")).history()} == {0}
    run("evaluate", "checkpoint=run", "output=scored", plugins)
    assert load_json("scored/metrics.json") == load_json("run/metrics.json")
    assert load_json("run/metrics.json")["set"] == "boxes val"
    run("export", "checkpoint=run", "output=slim.safetensors", plugins)
    run("predict", "checkpoint=slim.safetensors", f"input={folders}/val/images", "output=out", plugins)
    run("report", "run", plugins)

    unaided = finish(start("-m", "daformer_pl.predict", "checkpoint=run", f"input={folders}", "output=none"), 1)
    assert "two_layers" in unaided and "pass plugins=" in unaided and "Traceback" not in unaided
    assert b"every_part" not in Path("run/checkpoints/last.ckpt").read_bytes()


def test_a_plugins_settings_are_checked(run, folders):
    command = "train", *tiny_overrides(folders), f"plugins=[{EXAMPLE}]", "method=entropy"
    assert "loss.entropy_wieght: there is no such" in run(*command, "loss.entropy_wieght=1", fails=True)
    assert "loss.entropy_weight: Input should be" in run(*command, "loss.entropy_weight=much", fails=True)
    assert "pass plugins=" in run(*command, "method=unheard", fails=True)


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("none.py", None, "there is no file"),
        ("no_such_module", None, "an installed module"),
        ("broken.py", "\n1 / 0", "at line 2: ZeroDivisionError"),
        ("typo.py", "def f(:", "SyntaxError"),
        ("clash.py", "import daformer_pl as dp\ndp.register_decoder('fine')(print)", "already a decoder named 'fine'"),
        ("bare.py", "import daformer_pl as dp\n@dp.register_method\nclass A: pass", "Give the method a name"),
    ],
)
def test_a_faulty_plugin_is_named(run, name, code, message):
    if code:
        Path(name).write_text(code)
    text = run("train", "experiment=demo", f"plugins=[{name}]", fails=True)
    assert name in text and message in text


def test_a_plugin_may_have_the_name_of_a_library(run):
    Path("json.py").write_text("raise SystemExit('it ran')")
    assert "it ran" in run("train", "experiment=demo", "plugins=[json.py]", fails=True)
    assert hasattr(sys.modules["json"], "loads")


def test_a_definition_may_be_run_again_but_not_replace_another():
    for _ in range(2):
        register_method("again")(type("Again", (Supervised,), {}))
    with pytest.raises(UserError, match="already a method"):
        register_method("again")(type("Other", (Supervised,), {}))
