# @package _global_
# Your own folders with DAFormer's single stage, whose teacher starts untrained. It suits street scenes, and can harm elsewhere.
defaults:
  - override /data: base
  - override /encoder: dinov2_s
  - override /decoder: fine
  - override /loss: aligned
  - override /schedule: dinov2

name: folders_daformer
encoder: {patch: 11}
schedule: {steps: 4000}
loss:
  self_training: {momentum: 0.99}
