# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: daformer_isa

row: full_daformer_isa
