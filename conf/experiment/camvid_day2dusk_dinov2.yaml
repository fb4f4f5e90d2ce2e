# @package _global_
defaults:
  - override /data: camvid_day2dusk
  - override /encoder: dinov2_s
  - override /decoder: vfm
  - override /loss: vfm
  - override /schedule: short

name: camvid_day2dusk_dinov2
loss:
  self_training: {momentum: 0.99}
schedule: {rate: 2.0e-5, decoder_factor: 200.0}
