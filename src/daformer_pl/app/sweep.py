"""Sweeps. Each job is a fresh single-run process, which keeps DDP, CUDA and W&B state apart."""

import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from daformer_pl.app.cli import quoted
from daformer_pl.app.naming import RUNS, run_name
from daformer_pl.signals import STOP_SIGNALS


def _sweep_folder(run_dir: object, name: str, sweep: str | None) -> str:
    return str(Path(str(run_dir)).expanduser() if run_dir else RUNS / f"{name}-{sweep or 'sweep'}")


OmegaConf.register_new_resolver("sweep_folder", _sweep_folder, replace=True)


class JobFailed(CompactHydraException):
    """Hydra runs the remaining jobs, then prints this and exits with 1."""


def run_job() -> None:
    hydra = HydraConfig.get()
    sweep_folder = Path(hydra.sweep.dir)
    overrides = [override for override in hydra.overrides.task if not override.startswith("run_dir=")]
    folder = sweep_folder / run_name(overrides)
    command = [sys.executable, "-m", "daformer_pl.train", f"--config-name={hydra.job.config_name}"]
    command += [
        f"--config-dir={source.path}" for source in hydra.runtime.config_sources if source.provider == "command-line"
    ]
    command += [
        f"group={quoted(sweep_folder.resolve().name)}",
        *overrides,
        f"run_dir={quoted(folder)}",
        "hydra.mode=RUN",
    ]
    print(f"\nJob {hydra.job.num + 1}: {' '.join(overrides)}", file=sys.stderr, flush=True)

    received = []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        job.send_signal(number)

    job = subprocess.Popen(command)
    previous = {number: signal.signal(number, forward) for number in STOP_SIGNALS}
    code = job.wait()
    for number, handler in previous.items():
        signal.signal(number, handler)
    if received:
        sys.exit(128 + received[0])
    _report(sweep_folder, show=False)  # after every job: Hydra calls nothing at the end of a sweep with a failure
    if code:
        raise JobFailed(
            f"The job in {folder} failed with exit code {code}. The same command retries all unfinished jobs."
        )


def _report(sweep_folder: Path, show: bool) -> None:
    from daformer_pl.reporting.report import write_report
    from daformer_pl.reporting.runs import find_runs

    if runs := find_runs([sweep_folder]):
        write_report(runs, sweep_folder, show)


class ShowReport(Callback):
    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        _report(Path(config.hydra.sweep.dir), show=True)
