"""python -m daformer_pl.predict checkpoint=FILE input=PATH output=DIR"""

from omegaconf import DictConfig

from daformer_pl.app.cli import plain, run_command


def _predict(config: DictConfig) -> None:
    values = plain(config)
    from daformer_pl.runs.deployment import predict

    predict(values)


if __name__ == "__main__":
    run_command("predict", _predict)
