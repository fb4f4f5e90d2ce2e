"""python -m daformer_pl.compare 'checkpoints=[A,B,…]' input=PATH output=DIR"""

from omegaconf import DictConfig

from daformer_pl.app.cli import plain, run_command


def _compare(config: DictConfig) -> None:
    values = plain(config)
    from daformer_pl.runs.comparing import compare

    compare(values)


if __name__ == "__main__":
    run_command("compare", _compare)
