# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnet101
  - override /decoder: deeplabv3plus

row: r101_deeplabv3plus
