# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnet101
  - override /decoder: deeplabv2

row: r101_deeplabv2_cold
schedule: {warmup: 0}
