import csv
import json
import shutil
from pathlib import Path

import pytest
from helpers import finish, load_json, start, tiny_overrides
from omegaconf import OmegaConf

from daformer_pl.core.run_folder import RunFolder
from daformer_pl.reporting.runs import find_runs, group_runs
from daformer_pl.reporting.summaries import heat_maps, regime_table


def sweep(folders, *overrides, code=0):
    return finish(start("-m", "daformer_pl.train", *tiny_overrides(folders), "-m", *overrides), code)


def run_folders():
    return sorted(path for path in Path("run").iterdir() if path.is_dir() and not path.name.startswith("."))


@pytest.mark.ci
def test_two_by_two_on_two_ranks_gives_four_runs_and_one_report(folders):
    grid = ["loss.feature_distance.weight=0,0.005", "data.rcs.temperature=0.01,1"]
    sweep(folders, *grid, "data.things=[box]", "trainer.devices=2")
    assert len(run_folders()) == len(list(Path().rglob("metrics.json"))) == 4
    assert list(Path().rglob("report.html")) == [Path("run/report.html")]
    (heat_map,) = heat_maps(group_runs(find_runs([Path("run")])))
    assert (list(heat_map.rows), heat_map.temperatures) == (["0", "0.005"], ["0.01", "1"])


@pytest.mark.ci
def test_one_failed_job_loses_no_other_and_a_second_start_finishes_it(folders):
    choice = f"data.target.images=late,'{folders}/target/images'"
    assert "failed with exit code 1" in sweep(folders, choice, code=1)
    (done,) = Path("run").glob("*/checkpoints/last.ckpt")
    written = done.stat().st_mtime_ns
    assert Path("run/report.html").exists()
    shutil.copytree(folders / "target/images", "late")
    sweep(folders, choice)
    assert len(list(Path("run").glob("*/metrics.json"))) == 2 and done.stat().st_mtime_ns == written


def test_the_submitit_launcher_runs_jobs(folders):
    sweep(folders, "seed=3", "hydra/launcher=submitit_local")
    (folder,) = run_folders()
    assert load_json(folder / "run.json")["seed"] == 3 and (folder / "metrics.json").exists()


def test_sweeps_that_would_go_wrong_are_refused(run, monkeypatch):
    assert "share a folder" in run("train", "-m", "experiment=demo", "data.root=a,b", fails=True)
    assert "run_dir=DIR" in run("train", "-m", "experiment=demo,gta2cs", fails=True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "under torchrun" in run("train", "-m", "experiment=demo", "seed=0,1", fails=True)
    assert not Path("runs").exists()


def copy_run(trained, name, miou, **changes):
    folder = Path(shutil.copytree(trained, f"all/{name}", ignore=shutil.ignore_patterns("*.ckpt")))
    config = OmegaConf.load(folder / "config.yaml")
    for key, value in changes.items():
        OmegaConf.update(config, key, value)
    OmegaConf.save(config, folder / "config.yaml")
    (folder / "metrics.json").write_text(json.dumps(load_json(folder / "metrics.json") | {"miou": miou}))
    return folder


@pytest.mark.parametrize(("experiment", "overrides"), [("gta2cs", []), ("demo", []), ("gta2cs", ["data.val.images=a"])])
def test_a_paper_table_has_the_papers_figures_only_on_its_data(trained, experiment, overrides):
    layout = {"name": "t", "title": "T", "rows": {"r": {"label": "Net", "gta2cs": {"uda": 58.2, "oracle": 76.4}}}}
    for regime, mious in {"source_only": [30, 32], "uda": [50, 54], "oracle": [80, 80]}.items():
        for seed, miou in enumerate(mious):
            settings = {"regime": {"name": regime, "adapt": regime == "uda"}, "sweep": layout, "row": "r"}
            copy_run(trained, f"{regime}{seed}", miou, seed=seed, **settings)
    for config in Path("all").glob("*/config.yaml"):
        config.write_text(config.read_text().replace("name: folders_daformer", f"name: {experiment}"))
        RunFolder(config.parent).update_record(starts=[{"overrides": overrides}])
    table = regime_table(group_runs(find_runs([Path("all")])))
    ours = {"setting": "Net", "source only": "31.0 ± 1.4", "UDA": "52.0 ± 2.8", "oracle": "80.0 ± 0.0", "Rel.": "65.0%"}
    papers = (
        {"UDA (paper)": "58.2", "oracle (paper)": "76.4", "Rel. (paper)": "76.2%"}
        if experiment == "gta2cs" and not overrides
        else {}
    )
    assert [dict(zip(table.header, row, strict=True)) for row in table.rows] == [ours | papers]


def test_the_page_is_self_contained_and_keeps_users_text_as_text(run, trained):
    folder = copy_run(trained, "=SUM(A1)", 50)
    for name in ("run.json", "metrics.json", "history.jsonl"):
        (folder / name).write_text((folder / name).read_text().replace('box"', '<script>[/b]"'))
    assert "50.0" in run("report", "all")
    page = Path("all/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "http" not in page.partition("base64")[0]
    assert "<polyline" in page and "data:image/jpeg" in page
    (row,) = csv.DictReader(Path("all/report.csv").read_text("utf-8-sig").splitlines())
    assert (row["run"], row["miou"]) == ("'=SUM(A1)", "50")
