# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnet101
  - override /decoder: danet

row: r101_danet
