import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, finish, load_json, start, tiny_overrides

from daformer_pl import Architecture, Encoder, Supervised, UserError, build_segmentor, register_method
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.models.decoders import DECODERS
from daformer_pl.models.encoders import ENCODERS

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


class OneLevel(Encoder):
    channels, strides = (3,), (1,)

    def forward(self, images):
        return [images]


def test_a_plugins_encoder_may_have_one_level_but_parts_must_keep_their_contract(monkeypatch):
    def logits(encoder, decoder="daformer"):
        return build_segmentor(Architecture(encoder=encoder, decoder=decoder, width=8), None)(torch.rand(2, 3, 8, 8))

    monkeypatch.setattr(ENCODERS, "_parts", {"one": lambda *_: OneLevel(), "silent": lambda *_: Encoder()})
    monkeypatch.setitem(DECODERS._parts, "deaf", torch.nn.Identity)
    assert logits("one").shape == (2, 19, 8, 8)
    with pytest.raises(UserError, match="set `channels`"):
        logits("silent")
    with pytest.raises(UserError, match="one logit for each"):
        logits("one", "deaf")


def test_a_plugin_may_have_the_name_of_a_library(run):
    Path("json.py").write_text("raise SystemExit('it ran')")
    assert "it ran" in run("train", "experiment=demo", "plugins=[json.py]", fails=True)
    assert hasattr(sys.modules["json"], "loads")


def test_a_definition_may_be_run_again_but_not_replace_another():
    for _ in range(2):
        register_method("again")(type("Again", (Supervised,), {}))
    with pytest.raises(UserError, match="already a method"):
        register_method("again")(type("Other", (Supervised,), {}))
