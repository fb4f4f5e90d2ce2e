# @package _global_
defaults:
  - override /data: demo
  - override /encoder: mit_b0_scratch
  - override /decoder: daformer_64
  - override /schedule: short

name: demo
loss:
  self_training: {momentum: 0.99}
schedule: {steps: 600}
trainer: {validate_every: 200}
