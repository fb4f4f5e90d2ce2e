"""python -m daformer_pl.suggest checkpoint=FILE input=PATH output=DIR [count=10]"""

from omegaconf import DictConfig

from daformer_pl.app.cli import plain, run_command


def _suggest(config: DictConfig) -> None:
    values = plain(config)
    from daformer_pl.runs.suggesting import suggest

    suggest(values)


if __name__ == "__main__":
    run_command("suggest", _suggest)
