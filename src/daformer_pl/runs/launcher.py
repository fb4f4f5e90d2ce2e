"""Who started the processes of a run: the run itself, torchrun or srun. Nothing here imports torch."""

import os

from daformer_pl.core.errors import UserError


def _number(name: str) -> int:
    return int(os.environ.get(name) or 0)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def under_srun() -> bool:
    """As one of several tasks. A batch script has most of SLURM's variables too, but not those of a step."""
    return _number("SLURM_STEP_NUM_TASKS") > 1 and not under_torchrun()


def launched_processes() -> int:
    """0 if the run is to start its own."""
    return _number("SLURM_STEP_NUM_TASKS" if under_srun() else "WORLD_SIZE")


def is_first_process() -> bool:
    """Known before the ranks connect."""
    if under_srun():
        return not _number("SLURM_PROCID")
    return not any(map(_number, ["RANK"] if under_torchrun() else ["RANK", "LOCAL_RANK", "NODE_RANK"]))


def require_processes(devices: int, nodes: int) -> None:
    launched = launched_processes()
    if launched and launched != devices * nodes:
        raise UserError(
            f"The launcher started {launched} processes, but trainer.devices × trainer.num_nodes is "
            f"{devices * nodes}. Set trainer.devices to the processes per node."
        )
    if not launched and nodes > 1 and "NODE_RANK" not in os.environ:
        raise UserError(
            f"trainer.num_nodes={nodes} needs a process on each node. Start the command with srun or torchrun."
        )
