# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: mit_b3
  - override /decoder: segformer

row: b3_segformer
