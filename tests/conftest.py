import logging
import os
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import make_folders, tiny_overrides
from hypothesis import settings

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DAFORMER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("daformer_pl")  # an earlier command may have pointed it at a closed stream
    logger.handlers.clear()
    logger.propagate = True


@pytest.fixture
def real_data():
    if not os.environ.get("DAFORMER_TEST_DATA"):
        pytest.skip("DAFORMER_TEST_DATA is not set")
    return Path(os.environ["DAFORMER_TEST_DATA"])


class Outcome(NamedTuple):
    code: int
    text: str


def _call(command, *arguments):
    previous, sys.argv = sys.argv, [command, *map(str, arguments)]
    try:
        runpy.run_module(f"daformer_pl.{command}", run_name="__main__")
    except SystemExit as stop:
        return Outcome(1, stop.code) if isinstance(stop.code, str) else Outcome(stop.code or 0, "")
    finally:
        sys.argv = previous
        logging.getLogger("daformer_pl").handlers.clear()
    return Outcome(0, "")


@pytest.fixture
def run(capsys):
    """Runs a command in this process and returns what it printed. With `fails`, it must end in a short error."""

    def run(command, *arguments, fails=False):
        code, message = _call(command, *arguments)
        text = "".join(capsys.readouterr()) + message
        assert bool(code) == fails, text
        assert "Traceback" not in text
        return text

    return run


@pytest.fixture
def folders(tmp_path):
    return make_folders(tmp_path / "my data")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a short run that has learnt the three classes of `make_folders`."""
    root = tmp_path_factory.mktemp("trained")
    overrides = tiny_overrides(make_folders(root / "data"), val=True)
    outcome = _call("train", *overrides, "schedule.steps=60", "schedule.rate=3e-3", f"run_dir={root / 'run'}")
    assert outcome.code == 0, outcome.text
    return root / "run"
