# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: b5_segformer,rcs_uniform,rcs,fd_all,fd_things,rcs_fd,full_segformer,full_r101_deeplabv2
      regime: uda
      seed: 0,1,2

# For the report: each row's label and, by experiment, the paper's mIoU.
sweep:
  name: ablation
  title: Rare class sampling and feature distance
  rows:
    b5_segformer: {label: plain self-training, gta2cs: {uda: 58.2}}
    rcs_uniform: {label: RCS at T = ∞, gta2cs: {uda: 62.0}}
    rcs: {label: RCS, gta2cs: {uda: 64.0}}
    fd_all: {label: FD on all classes, gta2cs: {uda: 58.8}}
    fd_things: {label: FD on things, gta2cs: {uda: 61.7}}
    rcs_fd: {label: RCS + FD, gta2cs: {uda: 66.2}}
    full_segformer: {label: RCS + FD + Crop PL + α = 0.999, gta2cs: {uda: 67.0}}
    full_r101_deeplabv2: {label: the same on R101 + DeepLabV2, gta2cs: {uda: 56.0}}
