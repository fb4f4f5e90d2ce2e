# @package _global_
defaults:
  - /recipe/plain
  - override /encoder: mit_b4
  - override /decoder: segformer

row: b4_segformer
