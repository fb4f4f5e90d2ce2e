# @package _global_
defaults:
  - override /data: base
  - override /encoder: dinov2_s
  - override /decoder: vfm

name: folders
schedule: {steps: 4000, rate: 2.0e-5, decoder_factor: 200.0, warmup: 100}
loss:
  self_training: {momentum: 0.99}
