# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: segformer

row: full_segformer
