"""A run delivers the safer of its two models, and shows the target when it can only score the source."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_same_bits, load_json, tiny_overrides

from daformer_pl.inference.checkpoint import load_model
from daformer_pl.runs import safeguard, training


def weights(path):
    return load_model(path).network.state_dict()


def command(folders, trained, val=True):
    return "train", *tiny_overrides(folders, val, "folders"), "data.crop=48", f"init={trained}", "schedule.steps=8"


def test_a_harmed_model_is_set_aside_even_if_the_run_is_killed_meanwhile(run, folders, trained, monkeypatch):
    ruinous = *command(folders, trained), "loss.adapting_rate=5000", "data.match_scale=false"
    with monkeypatch.context() as patch:
        patch.setattr(training, "save_scores", lambda *_: sys.exit("Killed."))
        run(*ruinous, fails=True)
    harmed = weights("run/stages/adapt/last.ckpt")
    assert "delivers its source-trained model" in run(*ruinous)
    assert_same_bits(weights("run"), weights("run/stages/source/last.ckpt"))
    assert_same_bits(weights("run/stages/adapt/last.ckpt"), harmed)
    assert load_json("run/compare.json")["delivered"] == "source-trained"

    run("evaluate", "checkpoint=run", "output=delivered")
    run("evaluate", "checkpoint=run/stages/adapt/last.ckpt", "output=harmed")
    own, delivered, other = (load_json(f"{name}/metrics.json")["miou"] for name in ("run", "delivered", "harmed"))
    assert own == delivered > other + 10
    assert "delivers its source-trained model" in run("report", "run")


def test_a_holdout_score_does_not_pass_for_the_targets(run, folders, trained):
    assert "delivers its adapted model" in run(*command(folders, trained, val=False))
    assert Path("run/pictures/target_000008.jpg").exists() and not Path("run/stages/adapt/last.ckpt").exists()
    assert "SOURCE images, not on the target" in run("report", "run")
    assert "(target_000008.jpg), on the target" in Path("run/report.html").read_text()
    run("evaluate", "checkpoint=run", "output=again")
    assert load_json("again/metrics.json")["miou"] == load_json("run/metrics.json")["miou"]


@pytest.mark.parametrize(("lead", "delivered"), [(-1, "starting"), (0.5, "starting"), (2, "adapted")])
def test_a_model_in_the_field_is_replaced_only_on_evidence(lead, delivered):
    facts = {"names": ["starting", "adapted"], "shares": np.full((2, 2), 0.5)}
    assert safeguard.decide(SimpleNamespace(**facts, lead=lambda *_: lead, doubt=lambda *_: None))[0] == delivered


@pytest.mark.parametrize(
    ("lead", "share", "delivered"),
    [(-3, 0.1, "source-trained"), (0, 0.11, "adapted"), (2, 0.2, "source-trained"), (9, 0.2, "adapted")],
)
def test_a_large_change_of_shares_needs_evidence(lead, share, delivered):
    shares = np.array([[0.9, 0.1, 0], [1 - share, share, 0]])
    comparison = SimpleNamespace(
        names=["source-trained", "adapted"], lead=lambda *_: lead, shares=shares, doubt=lambda *_: None
    )
    assert safeguard.decide(comparison)[0] == delivered


@pytest.mark.parametrize("safe", ["source-trained", "starting"])
def test_only_serious_harm_overrules_labels_of_the_target(safe):
    def delivered(lead):
        facts = {"names": [safe, "adapted"], "shares": np.array([[0.9, 0.1], [0.7, 0.3]])}
        return safeguard.decide(SimpleNamespace(**facts, lead=lambda *_: lead), has_target_labels=True)[0]

    assert (delivered(-3), delivered(-7)) == ("adapted", safe)


def test_a_run_knows_that_it_has_labels_of_the_target(run, folders, trained):
    few = [f"data.labelled_target.{kind}={folders / 'val' / kind}" for kind in ("images", "masks")]
    assert "learnt from labels of the target" in run(*command(folders, trained, val=False), *few)
