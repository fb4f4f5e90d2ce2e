# @package _global_
defaults:
  - /recipe/full
  - override /encoder: mit_b5
  - override /decoder: daformer_context_f4

row: full_daformer_context_f4
