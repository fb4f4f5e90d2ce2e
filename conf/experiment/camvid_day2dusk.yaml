# @package _global_
defaults:
  - override /data: camvid_day2dusk
  - override /encoder: resnet18
  - override /decoder: daformer_64
  - override /schedule: short

name: camvid_day2dusk
loss:
  self_training: {momentum: 0.99}
