# @package _global_
defaults:
  - /recipe/full
  - override /encoder: resnet101
  - override /decoder: deeplabv2

row: full_r101_deeplabv2
