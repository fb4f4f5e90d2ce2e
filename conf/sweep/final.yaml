# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: full_daformer
      regime: uda
      seed: 0,1,2

# For the report: each row's label and, by experiment, the paper's mIoU.
sweep:
  name: final
  title: DAFormer
  rows:
    full_daformer: {label: DAFormer, gta2cs: {uda: 68.3}, synthia2cs: {uda: 60.9}}
