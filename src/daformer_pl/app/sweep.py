"""Sweeps. Each job is a fresh single-run process, which keeps DDP, CUDA and W&B state apart."""

import signal
import subprocess
import sys
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from daformer_pl.app.cli import quoted
from daformer_pl.app.naming import RUNS, run_name
from daformer_pl.core.errors import UserError, short_errors
from daformer_pl.core.keys import is_free
from daformer_pl.core.signals import STOP_SIGNALS
from daformer_pl.runs.launcher import launched_processes

REQUEUES = 100
REQUEUE_PATIENCE = 60  # seconds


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
        received.append(signal.Signals(number))
        job.send_signal(number)

    job = subprocess.Popen(command)
    previous = {number: signal.signal(number, forward) for number in STOP_SIGNALS}
    code = job.wait()
    for number, handler in previous.items():
        signal.signal(number, handler)
    if received:
        # submitit's sign of a time limit or a preemption. Its own handler requeues the job, now that the run is saved.
        if any(each.name == "SIGUSR2" for each in received):
            signal.raise_signal(signal.SIGUSR2)
            signal.alarm(REQUEUE_PATIENCE)  # only the first task requeues, and SLURM may end it if another one fails
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pause()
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


def _require_sound(config: DictConfig) -> None:
    if launched_processes() > 1:
        raise UserError(
            "A sweep starts its own processes, so it cannot run under torchrun or srun. Start it once, with "
            "trainer.devices=N, or with hydra/launcher=submitit_slurm."
        )
    for override in OverridesParser.create().parse_overrides(list(config.hydra.overrides.task)):
        key = override.key_or_group
        if override.is_sweep_override() and is_free(key):
            raise UserError(
                f"{key} does not define a run, so its jobs would share a folder. Give each its own run_dir."
            )
        if override.is_sweep_override() and key == "experiment" and not config.run_dir:
            raise UserError("Name the folder for a sweep over experiments, with run_dir=DIR.")


def _requeue_at_time_limits(config: DictConfig) -> None:
    """submitit's default is to give a job up at its first."""
    if "max_num_timeout" in config.hydra.launcher and not any(
        override.startswith("hydra.launcher.max_num_timeout=") for override in config.hydra.overrides.hydra
    ):
        with read_write(config.hydra.launcher):
            config.hydra.launcher.max_num_timeout = config.hydra.launcher.max_num_timeout or REQUEUES


class SweepCallback(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: object) -> None:
        with short_errors():
            _require_sound(config)
        _requeue_at_time_limits(config)

    def on_multirun_end(self, config: DictConfig, **kwargs: object) -> None:
        _report(Path(config.hydra.sweep.dir), show=True)
