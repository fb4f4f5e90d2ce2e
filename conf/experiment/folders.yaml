# @package _global_
defaults:
  - override /data: base
  - override /encoder: dinov2_s
  - override /decoder: fine
  - override /loss: aligned
  - override /schedule: dinov2

name: folders
encoder: {patch: 11}
schedule: {steps: 4000}
loss:
  self_training: {momentum: 0.99}
