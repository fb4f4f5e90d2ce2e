# @package _global_
defaults:
  - override /data: gta2cs_hr
  - override /encoder: dinov2_b
  - override /decoder: vfm
  - override /loss: vfm
  - override /schedule: vfm

name: gta2cs_dinov2
data:
  batch_size: 8
  rcs: {temperature: 0.05}
