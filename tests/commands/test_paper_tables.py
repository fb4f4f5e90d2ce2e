"""Every row of the paper's tables, and every experiment."""

import itertools
import math
import shutil

import pytest
from helpers import ROOT, load_json
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from daformer_pl import DAFormer, Schedule
from daformer_pl.app.cli import plain
from daformer_pl.app.user_file import load_user_file
from daformer_pl.data.sampling import PAPER_SAMPLING
from daformer_pl.runs.settings import Settings

PLAIN, FULL = (0.99, None, None, (0, 0)), (0.999, 0.01, "things", (15, 120))  # α, T, FD, ignored rows
DECODERS = "segformer segformer_256 upernet upernet_256 daformer_isa daformer_context_f4 daformer_no_dsc daformer"
ROWS = {
    **{
        f"r101_{name}": ("resnet101", name, PLAIN)
        for name in ("deeplabv2", "danet", "isanet", "deeplabv3plus", "segformer")
    },
    **{f"b{size}_segformer": (f"mit_b{size}", "segformer", PLAIN) for size in (3, 4, 5)},
    **{f"s{depth}_deeplabv2": (f"resnest{depth}", "deeplabv2", PLAIN) for depth in (50, 101, 200)},
    **{f"full_{name}": ("mit_b5", name, FULL) for name in DECODERS.split()},
    "r50_deeplabv2": ("resnet50", "deeplabv2", PLAIN),
    "b5_deeplabv3plus": ("mit_b5", "deeplabv3plus", PLAIN),
    "r101_deeplabv2_cold": ("resnet101", "deeplabv2", PLAIN),
    "b5_segformer_cold": ("mit_b5", "segformer", PLAIN),
    "rcs_uniform": ("mit_b5", "segformer", (0.99, math.inf, None, (0, 0))),
    "rcs": ("mit_b5", "segformer", (0.99, 0.01, None, (0, 0))),
    "fd_all": ("mit_b5", "segformer", (0.99, None, "all", (0, 0))),
    "fd_things": ("mit_b5", "segformer", (0.99, None, "things", (0, 0))),
    "rcs_fd": ("mit_b5", "segformer", (0.99, 0.01, "things", (0, 0))),
    "full_r101_deeplabv2": ("resnet101", "deeplabv2", FULL),
}
BASELINES = "cbst", "proda", "corda"
SWEEPS = [OmegaConf.load(path) for path in sorted((ROOT / "conf/sweep").glob("*.yaml"))]
CELLS = sorted(
    {
        cell
        for sweep in SWEEPS
        if "row" in (params := sweep.hydra.sweeper.params)
        for cell in itertools.product(params.row.split(","), params.regime.split(","))
    }
)


def settings(*overrides):
    load_user_file([], ROOT / "conf")  # or an earlier test's file still applies
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        return Settings.parse(plain(compose("train", list(overrides))))


def summary(found):
    loss = found.chosen.settings
    rcs, distance, teacher = found.datamodule().rcs, loss.feature_distance, loss.self_training
    recipe = (
        teacher.momentum,
        rcs and rcs.temperature,
        distance.classes if distance.weight else None,
        teacher.ignored_rows,
    )
    return found.encoder.name, found.decoder.name, recipe


def test_gta2cs_is_the_papers_recipe():
    found = settings("experiment=gta2cs")
    data = found.datamodule()
    assert summary(found) == ("mit_b5", "daformer", FULL)
    assert found.chosen == DAFormer.configured(self_training={"ignored_rows": (15, 120)})
    assert found.schedule == Schedule(steps=40_000, rate=6e-5, warmup=1500, decoder_factor=10, weight_decay=0.01)
    assert (data.rcs, data.crop, data.batch_size, data.max_class_share) == (PAPER_SAMPLING, 512, 2, 0.75)
    assert [sets[0].box for sets in data.sets] == [(1280, 720), (1024, 512), (1024, 512)]


@pytest.mark.parametrize("row", ROWS)
def test_a_row_has_the_papers_settings(row):
    found = settings("experiment=gta2cs", f"row={row}")
    assert summary(found) == ROWS[row]
    assert found.schedule.warmup == (0 if row.endswith("cold") else 1500)
    assert found.chosen.settings.feature_distance.weight in (0, 0.005)


def test_the_sweeps_use_exactly_these_rows_and_label_each():
    assert {row for row, _ in CELLS} == {*ROWS, *BASELINES}
    for sweep in SWEEPS:
        assert ",".join(sweep.sweep.get("rows", [])) == sweep.hydra.sweeper.params.get("row", "")


def test_dacs_and_the_baselines():
    assert summary(settings("experiment=gta2cs_dacs")) == ("resnet101", "deeplabv2", PLAIN)
    for regime, dataset in {"source_only": "gta", "oracle": "cityscapes"}.items():
        data = settings("experiment=gta2cs", "row=rcs", f"regime={regime}").datamodule()
        assert (data.rcs, data.sets[0][0].dataset, data.sets[0][0].split) == (None, dataset, "train")


def test_street_settings_do_not_follow_a_row_to_other_data():
    found = settings("experiment=loveda_rural2urban", "row=full_daformer", "sweep=final")
    assert summary(found)[2] == (0.999, 0.1, "things", (0, 0))


@pytest.mark.parametrize("path", sorted((ROOT / "conf/experiment").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_experiment_composes(path):
    assert settings(f"experiment={path.stem}").name == path.stem


@pytest.mark.parametrize(
    ("row", "regime"),
    [
        ("b3_segformer", "uda"),
        *(pytest.param(*cell, marks=pytest.mark.slow) for cell in CELLS if cell != ("b3_segformer", "uda")),
    ],
)
def test_a_cell_trains(run, row, regime):
    steps = 4 if row in BASELINES else 3
    short = [f"schedule.steps={steps}", "encoder.weights=null", "data.batch_size=2", "data.val.match=000[01].png"]
    short.append("data.target.match=000[01].png")
    run("train", "experiment=demo", f"row={row}", f"regime={regime}", *short, "trainer.accelerator=cpu", "run_dir=run")
    assert load_json("run/metrics.json")["step"] == steps
    shutil.rmtree("run")
