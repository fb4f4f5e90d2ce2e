#!/usr/bin/env bash
# sbatch scripts/slurm.sbatch experiment=gta2cs data.root=/path/to/data
# Two minutes before the time limit the run saves and stops; submitting the same command continues it.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=8
#SBATCH --time=08:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
set -euo pipefail
srun --kill-on-bad-exit=1 .venv/bin/python -m daformer_pl.train \
  "trainer.num_nodes=$SLURM_JOB_NUM_NODES" "trainer.devices=$SLURM_NTASKS_PER_NODE" "$@"
