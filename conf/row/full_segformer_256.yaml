# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: segformer_256

row: full_segformer_256
