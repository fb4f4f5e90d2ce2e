# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: daformer

row: full_daformer
