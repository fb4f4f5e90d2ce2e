"""Short runs whose losses release 0.3.0 logged. Only a change that is meant to alter training may move them."""

from pathlib import Path

import pytest
from helpers import load_json, tiny_overrides

from daformer_pl.core.run_folder import RunFolder

STORED = Path(__file__).with_name("loss_curves.json")
COMMON = ["schedule.steps=6", "trainer.log_every=1", "trainer.precision=32", "trainer.accelerator=cpu", "run_dir=run"]
FROM_SCRATCH = ["encoder.weights=null", "schedule.warmup=2", "data.things=[box]", "loss.self_training.threshold=0.34"]


def overrides(name, folders):
    data = [each for each in tiny_overrides(folders, val=True) if each.startswith("data.")]
    mic_hrda = [
        "encoder=mit_b0",
        "decoder=daformer_64",
        "loss=mic",
        "hrda.detail=32",
        "loss.masked_consistency.block=16",
        "loss.feature_distance.classes=all",
    ]
    return (
        COMMON
        + {
            "demo": ["experiment=demo", "schedule.warmup=2", "data.val.dataset=null"],
            "folders": ["experiment=folders_daformer", *data, *FROM_SCRATCH],
            "source_only": [
                "experiment=folders_daformer",
                *data,
                *FROM_SCRATCH,
                "regime=source_only",
                "encoder.name=test_vit",
            ],
            "mic_hrda": ["experiment=folders_daformer", *data, *FROM_SCRATCH, *mic_hrda],
        }[name]
    )


def curves(folder):
    rows = RunFolder(Path(folder)).history()
    return {key: [row[key] for row in rows] for key in rows[0] if key.startswith("loss/")}


@pytest.mark.parametrize("name", ["demo", "folders", "source_only", "mic_hrda"])
def test_the_losses_are_those_of_the_release(run, folders, name):
    run("train", *overrides(name, folders))
    stored = load_json(STORED)[name]
    assert curves("run") == {key: pytest.approx(values, rel=0.01, abs=1e-5) for key, values in stored.items()}
