"""python -m daformer_pl.check (the same overrides as train)"""

from omegaconf import DictConfig

from daformer_pl.app.cli import run_command
from daformer_pl.app.naming import run_config


def _check(config: DictConfig) -> None:
    values = run_config(config)
    from daformer_pl.runs.checking import check

    check(values)


if __name__ == "__main__":
    run_command("train", _check)
