"""python -m daformer_pl.evaluate checkpoint=FILE [data overrides] output=DIR"""

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from daformer_pl.app.cli import plain, run_command


def _evaluate(config: DictConfig) -> None:
    values = plain(config)
    from daformer_pl.runs.evaluation import evaluate

    evaluate(values, [override.partition("=")[0].lstrip("+") for override in HydraConfig.get().overrides.task])


if __name__ == "__main__":
    run_command("evaluate", _evaluate)
