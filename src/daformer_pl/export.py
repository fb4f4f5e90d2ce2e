"""python -m daformer_pl.export checkpoint=FILE output=model.onnx"""

from omegaconf import DictConfig

from daformer_pl.app.cli import plain, run_command


def _export(config: DictConfig) -> None:
    values = plain(config)
    from daformer_pl.runs.deployment import export

    export(values)


if __name__ == "__main__":
    run_command("export", _export)
