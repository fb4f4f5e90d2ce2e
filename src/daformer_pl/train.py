"""python -m daformer_pl.train experiment=NAME [overrides]"""

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from daformer_pl.app import sweep
from daformer_pl.app.cli import run_command
from daformer_pl.app.naming import run_config
from daformer_pl.app.user_file import user_settings


def _train(config: DictConfig) -> None:
    values = run_config(config)
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        sweep.run_job()
        return
    from daformer_pl.runs.claim import Command
    from daformer_pl.runs.training import train

    train(values, Command(list(HydraConfig.get().overrides.task), user_settings()))


if __name__ == "__main__":
    run_command("train", _train)
