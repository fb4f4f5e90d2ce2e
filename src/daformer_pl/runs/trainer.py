"""The Lightning Trainer for a config."""

import logging
import os
import warnings
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import CheckpointIO, LayerSync
from pytorch_lightning.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.runtime import default_device, resolve_precision
from daformer_pl.lightning.callbacks.acceleration import ActivationCheckpointing, Compilation
from daformer_pl.lightning.cuda_graphs import CudaGraphs
from daformer_pl.lightning.ranks import SyncBatchNorm
from daformer_pl.runs.launcher import is_first_process, require_processes, under_srun, under_torchrun
from daformer_pl.runs.settings import TrainerSettings

# Lightning's advice that does not apply here
_NOISE = (
    r".*(does not have many workers|module\(s\) in eval mode|isinstance\(treespec, LeafSpec\)|sync_dist=True"
    r"|resuming from a checkpoint that ended before|`srun` command is available|`broadcast_buffers` is deprecated"
    r"|Total length of `list`)"
)


def device_type(settings: TrainerSettings) -> str:
    return {"auto": default_device(), "gpu": "mps" if default_device() == "mps" else "cuda"}.get(
        settings.accelerator, settings.accelerator
    )


def hardware(settings: TrainerSettings) -> str:
    device = device_type(settings)
    name = torch.cuda.get_device_name() if device == "cuda" and torch.cuda.is_available() else device
    return f"{name}, {resolve_precision(settings.precision, device)}"


def accelerations(settings: TrainerSettings) -> list[pl.Callback]:
    callbacks: list[pl.Callback] = [ActivationCheckpointing()] if settings.activation_checkpointing else []
    compilation = Compilation(always=settings.compile is True)
    # Recomputing restores random states, which a graph cannot. Without graphs, compiling is not known to repay.
    if settings.compile and not settings.activation_checkpointing:
        callbacks.append(CudaGraphs(on_failure=compilation.undo))
    if settings.compile is True or (settings.compile == "auto" and not settings.activation_checkpointing):
        callbacks.append(compilation)
    return callbacks


class _SrunEnvironment(SLURMEnvironment):
    """Lightning's own wants --ntasks-per-node, and takes the job's tasks for the step's."""

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
        if nodes != num_nodes:
            raise UserError(f"srun uses {nodes} node(s). Pass trainer.num_nodes={nodes}, and trainer.devices per node.")


def _cluster() -> list[ClusterEnvironment]:
    """Lightning takes any job of SLURM's for a launch by srun. Its requeueing would save inside a signal handler."""
    if under_srun():
        return [_SrunEnvironment(auto_requeue=False)]
    return [LightningEnvironment()] if "SLURM_JOB_ID" in os.environ and not under_torchrun() else []


def build_trainer(settings: TrainerSettings, plugins: tuple[CheckpointIO, ...] = (), **arguments: Any) -> pl.Trainer:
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
    require_processes(devices, settings.num_nodes)
    syncing: list[LayerSync] = [SyncBatchNorm()] if settings.sync_batchnorm and several else []
    precision = resolve_precision(settings.precision, device)
    try:
        return pl.Trainer(
            accelerator=device,
            devices=settings.devices,
            num_nodes=settings.num_nodes,
            strategy=DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True) if several else "auto",
            precision=precision,  # type: ignore[arg-type]
            plugins=[*plugins, *_cluster(), *syncing],
            log_every_n_steps=settings.log_every,
            enable_model_summary=False,
            use_distributed_sampler=False,
            **arguments,
        )
    except (MisconfigurationException, TypeError) as error:
        raise UserError(
            f"trainer.accelerator={device} with trainer.devices={settings.devices}: {first_line(error)}"
        ) from error
