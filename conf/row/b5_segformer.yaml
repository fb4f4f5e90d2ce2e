# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: mit_b5
  - override /decoder: segformer

row: b5_segformer
