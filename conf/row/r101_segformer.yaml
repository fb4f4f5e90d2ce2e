# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: resnet101
  - override /decoder: segformer

row: r101_segformer
