# @package _global_
# A small network that is fast in int8 on a CPU. Give it teacher=MODEL to learn from.
defaults:
  - override /encoder: mobilenetv4_s
  - override /decoder: light

data:
  crop: 128
  tile: null # twice the crop: in much larger windows the network scores less
  overlap: null
  batch_size: 4
  zoom: 0.25
  symmetries: true
loss:
  dice: {weight: 1.0}
schedule: {steps: 4000, rate: 1.0e-3, decoder_factor: 4.0, warmup: 30, layer_decay: 1.0, frozen_blocks: 0}
trainer: {validate_every: "${schedule.steps}"}
