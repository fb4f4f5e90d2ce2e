"""The Lightning Trainer for a config."""

import logging
import os
import warnings
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from daformer_pl.app.settings import TrainerSettings
from daformer_pl.errors import UserError, first_line
from daformer_pl.lightning.acceleration import ActivationCheckpointing, Compilation
from daformer_pl.lightning.cuda_graphs import CudaGraphs
from daformer_pl.lightning.ranks import SyncBatchNorm
from daformer_pl.runtime import default_device, resolve_precision

# Lightning's advice that does not apply here
_NOISE = (
    r".*(does not have many workers|module\(s\) in eval mode|isinstance\(treespec, LeafSpec\)|sync_dist=True"
    r"|resuming from a checkpoint that ended before|`srun` command is available|Total length of `list`)"
)


def is_first_process() -> bool:
    """Known before the ranks connect, under Lightning's own launcher, torchrun or SLURM."""
    names = ["RANK"] if "TORCHELASTIC_RUN_ID" in os.environ else ["RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return not any(int(os.environ.get(name, 0)) for name in names)


def device_type(settings: TrainerSettings) -> str:
    return {"auto": default_device(), "gpu": "mps" if default_device() == "mps" else "cuda"}.get(
        settings.accelerator, settings.accelerator
    )


def hardware(settings: TrainerSettings) -> str:
    device = device_type(settings)
    name = torch.cuda.get_device_name() if device == "cuda" and torch.cuda.is_available() else device
    return f"{name}, {resolve_precision(settings.precision, device)}"


def accelerations(settings: TrainerSettings) -> list[pl.Callback]:
    callbacks: list[pl.Callback] = []
    if settings.activation_checkpointing:
        callbacks.append(ActivationCheckpointing())
    elif settings.compile:  # recomputing restores random states, which a graph cannot
        callbacks.append(CudaGraphs())
    if settings.compile is True:
        callbacks.append(Compilation())
    return callbacks


def build_trainer(settings: TrainerSettings, plugins: tuple[Any, ...] = (), **arguments: Any) -> pl.Trainer:
    warnings.filterwarnings("ignore", _NOISE)
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if not is_first_process():
        logging.getLogger("daformer_pl").setLevel(logging.ERROR)

    device = device_type(settings)
    devices = settings.device_count
    several = devices * settings.num_nodes > 1
    if settings.sync_batchnorm and several and device != "cuda":
        raise UserError("trainer.sync_batchnorm needs CUDA GPUs. Leave it off.")
    launched = int(os.environ.get("WORLD_SIZE") or (os.environ["SLURM_NTASKS"] if SLURMEnvironment.detect() else 0))
    if launched and launched != devices * settings.num_nodes:
        raise UserError(
            f"The launcher started {launched} processes, but trainer.devices × trainer.num_nodes is "
            f"{devices * settings.num_nodes}. Set trainer.devices to the processes per node."
        )
    if SLURMEnvironment.detect() and "TORCHELASTIC_RUN_ID" not in os.environ:
        plugins = (*plugins, SLURMEnvironment(auto_requeue=False))  # which would save inside a signal handler
    if settings.sync_batchnorm and several:
        plugins = (*plugins, SyncBatchNorm())
    precision: Any = resolve_precision(settings.precision, device)
    try:
        return pl.Trainer(
            accelerator=device,
            devices=settings.devices,
            num_nodes=settings.num_nodes,
            strategy=DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True) if several else "auto",
            precision=precision,
            plugins=list(plugins),
            log_every_n_steps=settings.log_every,
            enable_model_summary=False,
            use_distributed_sampler=False,
            **arguments,
        )
    except (MisconfigurationException, TypeError) as error:
        raise UserError(
            f"trainer.accelerator={device} with trainer.devices={settings.devices}: {first_line(error)}"
        ) from error
